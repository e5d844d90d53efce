// Under `emulate`, a program that is started with a new environment gets the emulator's part of the old one.
// Outside the emulator it would find no device, and might skip its tests.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "host_threads.h"
#include "report.h"

namespace {

using Words = char * const *;

const auto * const inherited = [] {
    auto * ours = new std::vector<std::string>;
    for (Words it = environ; getenv("PATCHKIT_EMULATOR_OUTER_REPORT") && *it; ++it)
        for (const char * start : {"PATCHKIT_EMULATOR_", "LD_PRELOAD=", "LD_LIBRARY_PATH="})
            if (strstr(*it, start) == *it) ours->push_back(*it);
    return ours;
}();

template <class Start> auto with_emulator(Words given, Start start) {
    if (!inherited) return start(given);  // in another library's constructor
    std::vector<const char *> entries;
    while (given && *given) entries.push_back(*given++);
    for (const std::string & ours : *inherited) {
        const size_t name = ours.find('=') + 1;
        const auto it = std::find_if(entries.begin(), entries.end(),
                                     [&](auto it) { return !strncmp(it, &ours[0], name); });
        if (it == entries.end())
            entries.push_back(&ours[0]);
        else if (ours[0] == 'L' && !strstr(*it, &ours[name]))  // a list, which gets ours at its end
            *it = strdup((*it + std::string((*it)[name] ? ":" : "") + &ours[name]).c_str());
    }
    return entries.push_back(nullptr), start(Words(entries.data()));
}

// For the functions that take no environment. It is swapped only if the program has dropped our part.
template <class Start> auto with_environ(Start start) {
    const Words own = environ;
    return with_emulator(own, [&](Words env) {
        size_t same = 0;
        while (own && env && own[same] && own[same] == env[same]) ++same;
        if (!env || (own && own[same] == env[same])) return start();
        environ = const_cast<char **>(env);
        const auto result = start();
        return environ = const_cast<char **>(own), result;
    });
}

// It returns only if it fails, and this process has the emulator.
template <class Start> int replaced_by(const char * path, Start start) {
    emulator::report::process("starting", getpid(), path);
    const int result = start();
    return emulator::report::process("loaded", getpid()), result;
}

}  // namespace

#define LISTS(name, start, env)                                     \
    int name(const char * path, const char * first, ...) {          \
        va_list rest;                                               \
        va_start(rest, first);                                      \
        std::vector<const char *> words = {first};                  \
        while (words.back()) words.push_back(va_arg(rest, char *)); \
        const int result = start(path, Words(words.data()), env);   \
        return va_end(rest), result;                                \
    }
#define WITH_EMULATOR(name, ...) with_emulator(given, [&](Words env) { CALL_NEXT(name, __VA_ARGS__, env); })
#define EXECS(path, start) replaced_by(path, [&] { return start; })
#define SPAWNS(name)                                                                    \
    int name(pid_t * id, const char * path, const posix_spawn_file_actions_t * actions, \
             const posix_spawnattr_t * options, Words words, Words given) {             \
        pid_t child;                                                                    \
        const int error = WITH_EMULATOR(name, &child, path, actions, options, words);   \
        if (!error) emulator::report::process("spawned", child, path);                  \
        return id && !error ? (*id = child, 0) : error;                                 \
    }

extern "C" {
int execve(const char * path, Words words, Words given) {
    return EXECS(path, WITH_EMULATOR(execve, path, words));
}
int execvpe(const char * path, Words words, Words given) {
    return EXECS(path, WITH_EMULATOR(execvpe, path, words));
}
int execv(const char * path, Words words) { return execve(path, words, environ); }
int execvp(const char * path, Words words) { return execvpe(path, words, environ); }
int fexecve(int file, Words words, Words given) { return EXECS(*words, WITH_EMULATOR(fexecve, file, words)); }
int execveat(int folder, const char * path, Words words, Words given, int flags) noexcept {
    const auto start = [&](Words env) { return int(syscall(SYS_execveat, folder, path, words, env, flags)); };
    return EXECS(*words, with_emulator(given, start));
}
int system(const char * command) {
    return with_environ([&] { CALL_NEXT(system, command); });
}
FILE * popen(const char * command, const char * mode) {
    return with_environ([&] { CALL_NEXT(popen, command, mode); });
}
LISTS(execl, execve, environ)
LISTS(execlp, execvpe, environ)
LISTS(execle, execve, va_arg(rest, Words))
SPAWNS(posix_spawn)
SPAWNS(posix_spawnp)
}
