// What the process that started this one put into the environment. See runtime.py.
#pragma once

#include <string>

namespace emulator {

struct Settings {
    std::string cache, translator, report, device_name, blas;
    bool reports_coverage, reports_counts;
    int threads;
    int architecture, multiprocessors, resident_threads, resident_blocks, shared_bytes, reserved_shared;
};

const Settings & settings();

}  // namespace emulator
