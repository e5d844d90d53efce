// The host's threads. Each knows the work that it has waited for, and what it has heard from the others.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <set>

#include "ordering.h"

namespace emulator {

struct HostThread {
    Clock known, asked;
    u64 key = new_key();
    u32 queries = 0;  // since it last asked about new work
    std::chrono::steady_clock::time_point first_query;
    bool is_asleep = false, has_trapped = false, has_called = false;
};

// It guards all clocks and shadows. A thread may take it again, but never waits for the program's own locks.
struct CheckerLock {
    void lock() { depth++ ? void() : mutex.lock(); }
    void unlock() { (depth > 1 ? void() : mutex.unlock()), --depth; }

    static inline thread_local int depth = 0;
    std::mutex mutex;
};

inline CheckerLock checker_lock;
inline std::atomic<bool> has_called_cuda = false;
inline thread_local bool is_in_host_function = false;

HostThread & host_thread();
std::set<HostThread *> & host_threads();  // that have not ended
void hear(const Clock &, HostThread & = host_thread());
bool all_know(const Clock &, bool unless_asleep = false);
void check_threads();                      // as the device is given work, or waited for
void check_pageable(const Clock & known);  // for work on memory that cannot be protected
void run_host_function(const Task &, const std::function<void()> &);

}  // namespace emulator

// Stands in front of a function of the C library's.
#define CALL_NEXT(name, ...)                                              \
    static const auto next = (decltype(&::name)) dlsym(RTLD_NEXT, #name); \
    return next(__VA_ARGS__)
