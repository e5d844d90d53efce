// What every entry point of the CUDA runtime has in common.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

#include "host_pages.h"
#include "report.h"

namespace emulator {

inline thread_local cudaError_t last_error = cudaSuccess;
inline thread_local bool has_used_runtime = false;  // which gives the thread a context
inline cudaError_t kernel_failure = cudaSuccess;    // it spoils the context for good

// A host function runs with only the outer lock, so that other threads can let go of what it needs.
struct ApiLock {
    void lock() { calls.lock(), checker_lock.lock(); }
    void unlock() { calls.unlock(), checker_lock.unlock(); }

    std::recursive_mutex calls;
};

inline ApiLock api_lock;

inline cudaError_t refuse(cudaError_t error) {
    // A correct program may get these as answers.
    if (error != cudaErrorMemoryAllocation && error != cudaErrorGraphExecUpdateFailure && !kernel_failure)
        report::refused(std::string("a call that gave ") + cudaGetErrorName(error));
    return last_error = error;
}

// Calls take turns.
template <class Body> cudaError_t call(Body body) {
    const std::lock_guard hold(api_lock);
    has_called_cuda = true, host_thread().has_called = true, report::note_program(report::Deed::called);
    const cudaError_t error = is_in_host_function ? cudaErrorNotPermitted : kernel_failure ?: body();
    HostPages::check_return(), has_used_runtime = true;
    return error && error != cudaErrorNotReady ? refuse(error) : error;
}

inline cudaError_t nothing_to_do() {
    return call([] { return cudaSuccess; });
}

template <class T, class Value> cudaError_t answer(T * to, Value value) {
    return call([&] { return to ? (*to = T(value), cudaSuccess) : cudaErrorInvalidValue; });
}

}  // namespace emulator
