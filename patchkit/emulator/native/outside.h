// Under `emulate`, nvcc puts this into each program. A statically linked launcher may start one without the
// emulator, where it would find no device and might skip its tests. It then says so in the report, and stops.
#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
#pragma GCC system_header
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// <sys/resource.h> would take names that the program may use.
extern "C" int patchkit_get_limit(int, unsigned long *) __asm__("getrlimit");

__attribute__((constructor)) static void patchkit_stop_if_outside() {
    unsigned long limits[2];  // RLIMIT_LOCKS, as runtime.py sets it
    if (patchkit_get_limit(10, limits) || limits[0] >> 48 != 0x706b) return;
    char line[4096];
    bool is_loaded = false;
    FILE * file = fopen("/proc/self/maps", "r");
    while (file && !is_loaded && fgets(line, sizeof line, file))
        is_loaded = strstr(line, "/libpatchkit-emulator.so") != NULL;
    if (file) fclose(file);
    if (is_loaded && getenv("PATCHKIT_EMULATOR_REPORT")) return;
    snprintf(line, sizeof line, "/proc/%lu/fd/%lu", limits[0] >> 24 & 0xffffff, limits[0] & 0xffffff);
    if ((file = fopen(line, "a"))) fputs("{\"event\": \"outside\"}\n", file), fclose(file);
    fputs("this program was started without the emulator's environment\n", stderr);
    _Exit(70);
}
#endif
