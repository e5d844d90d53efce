#include "report.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>

#include "settings.h"

namespace emulator::report {
namespace {

constexpr int stopped = 70;  // EX_SOFTWARE

std::string quoted(const std::string & text) {
    std::string json = "\"";
    for (const unsigned char c : text) {
        char escape[8];
        snprintf(escape, sizeof escape, "\\u%04x", c);
        json += c < ' ' || c == '"' || c == '\\' ? escape : std::string(1, c);
    }
    return json + '"';
}

// Null outside `emulate`. A program may clear its environment later.
const char * outer_report() {
    static const char * const given = getenv("PATCHKIT_EMULATOR_OUTER_REPORT");
    static const char * const kept = given && getenv("PATCHKIT_EMULATOR_CACHE") ? strdup(given) : nullptr;
    return kept;
}

void write_event(const std::string & event, const std::string & fields = "", const char * path = nullptr) {
    const std::string line = "{\"event\": \"" + event + '"' + fields + "}\n";
    const int file = open(path ?: settings().report.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0 && path && errno == ENOENT) return;  // a daemon has outlived `emulate`
    if (write(file, line.data(), line.size()) != ssize_t(line.size())) {
        perror("the emulator cannot write its report");
        kill(getpid(), SIGKILL);  // as from outside, so that nobody takes it for a crash of the program
    }
    close(file);
}

[[noreturn]] void stop(const char * why, const std::string & message) {
    fprintf(stderr, "%s %s\n", why, message.c_str());
    fflush(nullptr);
    _Exit(stopped);
}

}  // namespace

void fault(const std::string & kind, const std::string & message, const std::string & location,
           const std::string & other) {
    const std::string places = ", \"location\": " + location + ", \"other\": " + other;
    write_event("fault", ", \"kind\": " + quoted(kind) + ", \"message\": " + quoted(message) + places);
}

void failed(const std::string & kind, const std::string & message, const std::string & location) {
    const std::string more = ", \"location\": " + location + ", \"thread\": " + std::to_string(gettid());
    write_event("failed", ", \"kind\": " + quoted(kind) + ", \"message\": " + quoted(message) + more);
}

void refused(const std::string & call) {
    write_event("refused", ", \"name\": " + quoted(call) + ", \"thread\": " + std::to_string(gettid()));
}

void noticed() { write_event("noticed", ", \"thread\": " + std::to_string(gettid())); }

void launched(const std::string & kernel) {
    write_event("launched", ", \"kernel\": " + quoted(kernel)), note_program(Deed::launched);
}

void invented_time() { [[maybe_unused]] static const bool once = (write_event("times"), true); }

void in_doubt(bool is_so) { write_event(is_so ? "doubted" : "settled"); }

void note_program(Deed deed) {
    static const char * const deeds[] = {"called", "registered", "asked", "worked", "launched"};
    static std::atomic<bool> is_noted[std::size(deeds)];
    // CMake's own programs look for a device in order to compile for it, and may come after its last nvcc.
    const char * name = program_invocation_short_name;
    if (is_noted[int(deed)].exchange(true) || strstr(name, "cmTC_") || strstr(name, "CMake")) return;
    // A fork goes on as the same program. A process id alone may be used again.
    static const auto start = std::chrono::steady_clock::now().time_since_epoch().count();
    static const auto & id = *new std::string(std::to_string(getpid()) + "-" + std::to_string(start));
    if (outer_report())
        write_event("program", ", \"id\": " + quoted(id) + ", \"name\": " + quoted(program_invocation_name) +
                                   ", \"deed\": " + quoted(deeds[int(deed)]));
}

void process(const char * event, int id, const char * program) {
    const int error = errno;
    if (const char * path = outer_report())
        write_event(event, ", \"id\": " + std::to_string(id) + ", \"name\": " + quoted(program ?: ""), path);
    errno = error;
}

__attribute__((constructor)) static void note_start() {
    // Go starts programs without the C library, even if it is linked to that.
    if (!dlsym(RTLD_DEFAULT, "_cgo_topofstack")) process("loaded", getpid());
    dlerror();
    if (!strcmp(program_invocation_short_name, "nvcc") && getenv("PATCHKIT_EMULATOR_CACHE"))
        write_event("compiled");
}

void executed(const std::string & kernel, const std::string & texts) {
    write_event("executed", ", \"kernel\": " + quoted(kernel) + ", \"texts\": " + texts);
}

void counts(const Counts & it) {
    std::string numbers;
    for (u64 number : {it.instructions, it.sectors, it.bank_conflicts, it.barriers})
        numbers += (numbers.empty() ? "" : ", ") + std::to_string(number);
    write_event("counts", ", \"counts\": [" + numbers + "]");
}

void cannot_tell(const std::string & lacking) {
    static auto & said = *new std::set<std::string>;
    if (said.insert(lacking).second)
        write_event("lacks", ", \"kind\": \"undecided\", \"message\": " + quoted(lacking));
}

void unchecked(const std::string & lacking, const std::string & location) {
    static auto & said = *new std::set<std::string>;
    if (said.insert(lacking + location).second)
        write_event(settings().allows_unchecked ? "accepted" : "unchecked",
                    ", \"message\": " + quoted(lacking) + ", \"location\": " + location);
}

void unchecked_threads(const std::string & lacking) { outer_report() ? unchecked(lacking) : void(); }

void lacks(const std::string & what, const std::string & location) {
    write_event("lacks", ", \"message\": " + quoted(what) + ", \"location\": " + location);
    stop("the emulator lacks", what);
}

// For the stubs that runtime.py writes.
void lacks_function(const char * what) {
    // CMake looks for a GPU with a program of its own, and does well without one.
    if (strstr(program_invocation_short_name, "CMakeDetermineCompilerABI")) _Exit(EXIT_FAILURE);
    lacks(what);
}

void defect(const std::string & message) {
    write_event("defect", ", \"message\": " + quoted(message));
    stop("the emulator failed:", message);
}

Busy::Busy() { write_event("enter"); }
Busy::~Busy() { write_event("leave"); }

}  // namespace emulator::report
