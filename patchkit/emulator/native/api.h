// What every entry point of the CUDA runtime has in common.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

#include "numbers.h"

namespace emulator {

inline thread_local cudaError_t last_error = cudaSuccess;
inline cudaError_t kernel_failure = cudaSuccess;  // it spoils the context for good
inline std::mutex api_lock;

// Calls take turns.
template <class Body> cudaError_t call(Body body) {
    const std::lock_guard<std::mutex> hold(api_lock);
    const cudaError_t error = kernel_failure ? kernel_failure : body();
    return error && error != cudaErrorNotReady ? last_error = error : error;
}

inline cudaError_t nothing_to_do() {
    return call([] { return cudaSuccess; });
}

template <class T, class Value> cudaError_t answer(T * to, Value value) {
    return call([&] { return to ? (*to = T(value), cudaSuccess) : cudaErrorInvalidValue; });
}

}  // namespace emulator
