// The host's accesses to protected pages. Each is checked, and its instruction then runs as a single step.
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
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

#ifdef __x86_64__
constexpr greg_t single_step = 1 << 8, by_a_write = 1 << 1;
thread_local u64 opened[32], opened_count;  // for one instruction, which may be a gather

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

void on_signal(int number, siginfo_t * info, void * context) {
    greg_t * registers = ((ucontext_t *) context)->uc_mcontext.gregs;
    const int error = errno;
    const u64 address = u64(info->si_addr), page = address - address % getpagesize();
    if (!opened_count) checker_lock.lock();  // until the step is over
    if (number == SIGTRAP && opened_count) {
        while (opened_count--) pages_at(opened[opened_count])->protect_again(opened[opened_count]);
        opened_count = 0, registers[REG_EFL] &= ~single_step;
    } else if (HostPages * pages = number == SIGSEGV && info->si_code > 0 ? pages_at(address) : nullptr) {
        const bool may_start_earlier = address == page && address != memory::find(address).start;
        const u8 * code = (const u8 *) registers[REG_RIP];
        const size_t size = size_of_access(code);
        pages->access(address, may_start_earlier || !size ? 1 : size, size ?: 64,
                      registers[REG_ERR] & by_a_write ? manner_of_write(code) : plain, u64(code));
        if (mprotect((void *) page, 1, PROT_READ | PROT_WRITE))
            report::lacks("a way to open a page of pinned memory");
        opened[opened_count++] = page, registers[REG_EFL] |= single_step;
    } else {  // it is the program's own
        sigaction(number, &programs_actions[number], nullptr);
        if (number == SIGTRAP || info->si_code <= 0) raise(number);
    }
    if (!opened_count) checker_lock.unlock();
    errno = error;
}
#else
void on_signal(int number, siginfo_t * info, void *) {
    if (!pages_at(u64(info->si_addr))) return void(sigaction(number, &programs_actions[number], nullptr));
    report::lacks("a way, on this processor, to check the host's access to a page that the device is using");
}
#endif

// A system call gets no signal from a protected page. It fails.
template <class T> T * checked(T * buffer, size_t size, bool writes) {
    if (!protected_allocations) return buffer;
    const std::lock_guard hold(checker_lock);
    const Region region = memory::find(u64(buffer));
    if (!region.pages || !region.holds(u64(buffer), size)) return buffer;
    return (T *) region.pages->access(u64(buffer), size, size, writes ? writing : plain);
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

ssize_t read(int file, void * to, size_t size) { CALL_NEXT(read, file, checked(to, size, true), size); }
ssize_t write(int file, const void * from, size_t size) {
    CALL_NEXT(write, file, checked(from, size, false), size);
}

ssize_t pread(int file, void * to, size_t size, off_t at) {
    CALL_NEXT(pread, file, checked(to, size, true), size, at);
}

ssize_t pwrite(int file, const void * from, size_t size, off_t at) {
    CALL_NEXT(pwrite, file, checked(from, size, false), size, at);
}

size_t fread(void * to, size_t size, size_t count, FILE * file) {
    CALL_NEXT(fread, checked(to, size * count, true), size, count, file);
}

size_t fwrite(const void * from, size_t size, size_t count, FILE * file) {
    CALL_NEXT(fwrite, checked(from, size * count, false), size, count, file);
}

ssize_t writev(int file, const iovec * given, int count) {
    std::vector<iovec> parts(given, given + (protected_allocations ? max(count, 0) : 0));
    for (iovec & part : parts) part.iov_base = checked(part.iov_base, part.iov_len, false);
    CALL_NEXT(writev, file, parts.empty() ? given : parts.data(), count);
}
}

}  // namespace emulator
