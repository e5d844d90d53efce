// What every entry point of the CUDA runtime has in common.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>

#include "numbers.h"

namespace emulator {

inline thread_local cudaError_t last_error = cudaSuccess;
inline cudaError_t kernel_failure = cudaSuccess;  // it spoils the context for good
inline std::mutex api_lock;

// Calls take turns, and each is done when it returns. That is one of the orders that streams allow.
template <class Body> cudaError_t call(Body body) {
    const std::lock_guard<std::mutex> hold(api_lock);
    const cudaError_t error = kernel_failure ? kernel_failure : body();
    return error ? last_error = error : error;
}

using Work = std::function<void()>;
cudaError_t enqueue(cudaStream_t, Work);  // within `call`

cudaError_t unless_capturing(bool is_allowed_if_relaxed);  // for a call that cannot be part of a graph

inline cudaError_t nothing_to_do() {
    return call([] { return cudaSuccess; });
}

template <class T, class Value> cudaError_t answer(T * to, Value value) {
    return call([&] { return to ? (*to = T(value), cudaSuccess) : cudaErrorInvalidValue; });
}

}  // namespace emulator
