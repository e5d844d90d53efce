// The host's accesses to protected pages. Each is checked, and its instruction then runs as a single step.
#include <dlfcn.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "host_pages.h"
#include "report.h"

namespace emulator {
namespace {

struct sigaction programs_actions[NSIG];

// Null unless the address is on a page of pinned or managed memory.
HostPages * pages_at(u64 address) {
    const Region region = memory::find(address);
    return address - address % getpagesize() < region.start + region.size ? region.pages : nullptr;
}

// A system call gets no signal from a protected page. It fails.
template <class T> T * checked(T * buffer, size_t size, bool writes) {
    if (!protected_allocations) return buffer;
    const std::lock_guard hold(checker_lock);
    const Region region = memory::find(u64(buffer));
    if (!region.pages || !region.holds(u64(buffer), size)) return buffer;
    return (T *) region.pages->access(u64(buffer), size, size, writes ? writing : plain);
}

#ifdef __x86_64__
constexpr greg_t single_step = 1 << 8, backwards = 1 << 10, by_a_write = 1 << 1;
thread_local u64 opened[32], opened_count;  // for one instruction, which may be a gather
thread_local const u8 * original;           // of an instruction whose copy is running
u8 * copy;

// Steps are slow, so a program gets only so many before its pages are opened. That blames all threads that
// are awake. It gets more if those are unlikely to be joined before a launch: they launch too, or have never
// used such memory.
bool has_had_its_steps() {
    enum { alone, helpers, independent };
    static s64 left[] = {1 << 16, 1 << 18, 1 << 21};
    HostThread & own = host_thread();
    auto others = alone;
    for (const HostThread * it : host_threads())
        if (!it->is_asleep && it != &own)
            others = max(others,
                         !it->has_trapped || (it->has_called && own.has_called) ? independent : helpers);
    return own.has_trapped = true, --left[others] < 0;
}

// The processor tells where an access starts, and not its size. For a rare instruction this gives 0.
size_t size_of_access(const u8 * code) {
    u32 word = 4, vector = 16, kind = 0, table = 1;  // `kind` stands for no prefix, 66, F3 or F2
    for (; *code && strchr("\x66\xf3\xf2\xf0\x2e\x3e\x67", *code); ++code)
        if (*code == 0x66)
            word = 2, kind = 1;
        else if (*code >= 0xf2)
            kind = *code == 0xf3 ? 2 : 3;
    if (*code >> 4 == 4 && *code++ & 8) word = 8;
    if (*code == 0xc5) {
        kind = code[1] & 3, vector <<= code[1] >> 2 & 1, code += 2;
    } else if (*code == 0xc4 || *code == 0x62) {
        const bool is_evex = *code == 0x62;
        if (is_evex && code[3] & 0x17) return 0;  // it has a mask, or is a broadcast
        table = code[1] & 7, kind = code[2] & 3, word = code[2] & 128 ? 8 : 4;
        vector <<= is_evex ? code[3] >> 5 & 3 : code[2] >> 2 & 1, code += 3 + is_evex;
    } else if (*code++ != 0x0f) {
        const bool is_x87 = code[-1] >> 3 == 0x1b;
        return is_x87 ? 0 : code[-1] == 0x63 ? 4 : code[-1] & 1 ? word : 1;
    }
    const auto is_in = [op = *code](const char * opcodes) { return op && strchr(opcodes, op); };
    if (table != 1) return 0;
    if (is_in("\xb0\xb6\xbe\xc0")) return 1;
    if (is_in("\xb7\xbf")) return 2;
    if (is_in("\xaf\xb1\xc1") || *code >> 4 == 4) return word;
    if (is_in("\x6e\x7e")) return kind == 2 ? 8 : max(word, 4u);
    if (is_in("\x12\x13\x16\x17\xd6")) return 8;
    if (is_in("\x2a\x2c\x2d\x2e\x2f\x5a")) return 4;
    if (is_in("\x10\x11\x51\x58\x59\x5c\x5d\x5e\x5f\xc2") && kind > 1) return kind == 2 ? 4 : 8;
    const bool is_move = is_in("\x10\x11\x28\x29\x2b\x6f\x7f\xe7");
    return is_move || is_in("\x51\x58\x59\x5b\x5c\x5d\x5e\x5f\x74\x76\xc2\xfa\xfe") ? vector : 0;
}

// It is atomic if it has the prefix `lock`, or is `xchg`.
Manner manner_of_write(const u8 * code) {
    while (*code == 0x66 || *code >> 4 == 4) ++code;
    return *code == 0xf0 || *code >> 1 == 0x43 ? writing | updating : writing;
}

// Whether it goes on to the next instruction, and has one address, which registers give.
bool is_movable(const u8 * code) {
    while (*code && strchr("\x66\xf0\xf2\xf3", *code)) ++code;
    const u8 op = *(code += *code >> 4 == 4);
    const bool is_short = (op < 0x40 && op % 8 < 4) || (op >= 0x80 && op < 0x8c) ||
                          strchr("\x63\x69\x6b\xc0\xc1\xc6\xc7\xd0\xd1\xd2\xd3\xf6\xf7\xfe", op) ||
                          (op == 0xff && !(code[1] & 0x30));
    const int operand = is_short ? 1 : op == 0x0f ? 2 : op == 0xc5 ? 3 : op == 0xc4 ? 4 : op == 0x62 ? 5 : 0;
    return operand && (code[operand] & 0xc7) != 5;
}

// To open the page for a step would let other threads by unseen. So a copy of the instruction runs, with the
// prefix of a segment that starts as far away as the unprotected address is.
bool run_copy(greg_t * registers, u64 distance) {
    constexpr u8 in_gs = 0x65, longest = 15, can_set_gs = 1 << 1;
    const u8 * code = (const u8 *) registers[REG_RIP];
    if (!copy) copy = (u8 *) mmap(nullptr, 1, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED || !(getauxval(AT_HWCAP2) & can_set_gs) || !is_movable(code)) return false;
    asm volatile("wrgsbase %0" ::"r"(distance));
    *copy = in_gs, memcpy(copy + 1, original = code, longest), registers[REG_RIP] = greg_t(copy);
    return true;
}

// memcpy and memset use `rep movsb` and `rep stosb`, which would take a step for each byte.
bool run_repeated(greg_t * registers) {
    const u8 * code = (const u8 *) registers[REG_RIP];
    const u64 to = registers[REG_RDI], from = registers[REG_RSI], size = registers[REG_RCX];
    const auto is_reachable = [=](u64 at) {
        return !pages_at(at) ? !pages_at(at + size - 1) : memory::find(at).holds(at, size);
    };
    if (*code != 0xf3 || registers[REG_EFL] & backwards || !is_reachable(to)) return false;
    if (code[1] == 0xaa) {
        memset(checked((char *) to, size, true), registers[REG_RAX], size);
    } else if (code[1] == 0xa4 && to - from >= size && is_reachable(from)) {
        const char * source = checked((char *) from, size, false);
        memmove(checked((char *) to, size, true), source, size), registers[REG_RSI] += size;
    } else {
        return false;
    }
    return registers[REG_RDI] += size, registers[REG_RCX] = 0, registers[REG_RIP] += 2, true;
}

void start_step(HostPages & pages, u64 address, greg_t * registers) {
    const Region region = memory::find(address);
    const u64 page = address - address % getpagesize();
    const bool writes = registers[REG_ERR] & by_a_write;
    if (!opened_count && (run_repeated(registers) || (has_had_its_steps() && pages.open(address, writes))))
        return;
    const bool may_start_earlier = address == page && address != region.start;
    const u8 * code = (const u8 *) registers[REG_RIP];
    const size_t size = size_of_access(code);
    const char * unprotected = pages.access(address, may_start_earlier || !size ? 1 : size, size ?: 64,
                                            writes ? manner_of_write(code) : plain, u64(code));
    registers[REG_EFL] |= single_step;
    // Registered memory has neighbours, which an access may reach too.
    const bool is_inside = size && region.holds(address, size) && (pages.is_ours || address != region.start);
    if (is_inside && !opened_count && run_copy(registers, u64(unprotected) - address)) return;
    for (const HostThread * it : host_threads())
        if (!it->is_asleep && it != &host_thread())
            report::unchecked_threads("a way to keep other threads off a pinned page for a rare instruction");
    if (mprotect((void *) page, 1, writes ? PROT_READ | PROT_WRITE : PROT_READ))
        report::lacks("a way to open a page of pinned memory");
    opened[opened_count++] = page;
}

void end_step(greg_t * registers) {
    HostPages::show_new_values(), registers[REG_EFL] &= ~single_step;
    if (original) registers[REG_RIP] += std::exchange(original, nullptr) - (copy + 1);
    for (; opened_count; --opened_count)
        pages_at(opened[opened_count - 1])->protect_again(opened[opened_count - 1]);
}

void on_signal(int number, siginfo_t * info, void * context) {
    greg_t * registers = ((ucontext_t *) context)->uc_mcontext.gregs;
    const int error = errno;
    const u64 address = u64(info->si_addr);
    const auto is_stepping = [] { return opened_count || original; };
    if (!is_stepping()) checker_lock.lock();  // until the step is over
    if (number == SIGTRAP && is_stepping()) {
        end_step(registers);
    } else if (HostPages * pages = number == SIGSEGV && info->si_code > 0 ? pages_at(address) : nullptr) {
        start_step(*pages, address, registers);
    } else {  // it is the program's own
        sigaction(number, &programs_actions[number], nullptr);
        if (number == SIGTRAP || info->si_code <= 0) raise(number);
    }
    if (!is_stepping()) checker_lock.unlock();
    errno = error;
}
#else
void on_signal(int number, siginfo_t * info, void *) {
    const std::lock_guard hold(checker_lock);
    HostPages * pages = pages_at(u64(info->si_addr));
    if (!pages) return void(sigaction(number, &programs_actions[number], nullptr));
    if (pages->open(u64(info->si_addr), true)) return;
    report::lacks("a way, on this processor, to check the host's access to a page that the device is using");
}
#endif

std::vector<iovec> checked(const iovec * given, int count, bool writes) {
    std::vector<iovec> parts(given, given + (protected_allocations ? max(count, 0) : 0));
    for (iovec & part : parts) part.iov_base = checked(part.iov_base, part.iov_len, writes);
    return parts;
}

}  // namespace

// A test framework may have put its own handler there since the last time.
void install_traps() {
    struct sigaction ours = {}, found;
    ours.sa_sigaction = on_signal, ours.sa_flags = SA_SIGINFO;
    sigfillset(&ours.sa_mask);
    for (const int number : {SIGSEGV, SIGTRAP})
        if (!sigaction(number, &ours, &found) && found.sa_sigaction != on_signal)
            programs_actions[number] = found;
}

extern "C" {

// A pool's threads often block every signal, and a protected page would then end the process.
int pthread_sigmask(int how, const sigset_t * given, sigset_t * old) noexcept {
    sigset_t rest;
    if (given && how != SIG_UNBLOCK)
        rest = *given, sigdelset(&rest, SIGSEGV), sigdelset(&rest, SIGTRAP), given = &rest;
    CALL_NEXT(pthread_sigmask, how, given, old);
}

// The buffer and its size come second and third, and the others are pointers or integers.
#define CHECKS(name, writes)                                                               \
    long in_front_of_##name(long, char *, size_t, long, long, long) asm(#name);            \
    long in_front_of_##name(long file, char * buffer, size_t size, long a, long b, long c) { \
        static const auto next = (decltype(&in_front_of_##name)) dlsym(RTLD_NEXT, #name);  \
        return next(file, checked(buffer, size, writes), size, a, b, c);                   \
    }

// clang-format off
CHECKS(read, true) CHECKS(pread, true) CHECKS(pread64, true) CHECKS(recv, true) CHECKS(recvfrom, true)
CHECKS(write, false) CHECKS(pwrite, false) CHECKS(pwrite64, false) CHECKS(send, false) CHECKS(sendto, false)
// clang-format on

size_t fread(void * to, size_t size, size_t count, FILE * file) {
    CALL_NEXT(fread, checked(to, size * count, true), size, count, file);
}

size_t fwrite(const void * from, size_t size, size_t count, FILE * file) {
    CALL_NEXT(fwrite, checked(from, size * count, false), size, count, file);
}

ssize_t writev(int file, const iovec * given, int count) {
    const std::vector<iovec> parts = checked(given, count, false);
    CALL_NEXT(writev, file, parts.empty() ? given : parts.data(), count);
}

ssize_t readv(int file, const iovec * given, int count) {
    const std::vector<iovec> parts = checked(given, count, true);
    CALL_NEXT(readv, file, parts.empty() ? given : parts.data(), count);
}
}

}  // namespace emulator
