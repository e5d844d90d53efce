// What the process that started this one put into the environment. See runtime.py.
#pragma once

#include <string>

namespace emulator {

struct Settings {
    std::string cache, translator, report, device_name, blas;
    bool reports_coverage, reports_counts, allows_unchecked, reuses_addresses;
    int architecture, multiprocessors, resident_threads, resident_blocks, shared_bytes, reserved_shared;
    int l2_bytes, bus_bits, megahertz, memory_megahertz;
};

const Settings & settings();

}  // namespace emulator
