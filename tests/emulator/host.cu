// The host's own accesses to memory that the device uses. `host NAME MEMORY` runs one of these programs.
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "programs.h"

constexpr int page = 1024;  // of ints
static int *x, *on_device;
static volatile int * seen;  // the same as x
static cudaStream_t a, b;
static cudaEvent_t event;

__global__ void set(int * to) { *to = 7; }
__global__ void add(int * to) { atomicAdd(to, 1); }
__global__ void copy(int * to, const int * from) { *to = *from; }

__global__ void publish(int * data, volatile int * go, volatile int * flag, bool to_host) {
    while (!*go) {}
    *data = 7;
    to_host ? __threadfence_system() : __threadfence();
    *flag = 1;
}

static void poll(bool to_host) {
    publish<<<1, 1, 0, a>>>(x + page, x, x + 1, to_host);
    for (seen[0] = 1; !seen[1];) {}
    WANT(7, seen[page]);
}

PROGRAM(race_of_a_read) { set<<<1, 1, 0, a>>>(x + 5), WANT(true, seen[5] < 8); }
PROGRAM(race_of_a_write) { copy<<<1, 1, 0, a>>>(on_device, x), seen[0] = 1; }
PROGRAM(race_with_an_atomic) { add<<<1, 32, 0, a>>>(x), WANT(true, seen[0] < 33); }
PROGRAM(race_with_a_copy_from_it) {
    cudaMemcpyAsync(on_device, x, 8 * page, cudaMemcpyDefault, a), seen[page + 9] = 1;
}
PROGRAM(race_with_a_copy_to_it) { cudaMemcpyAsync(x, on_device, 4, cudaMemcpyDefault, a), WANT(0, seen[0]); }
PROGRAM(race_after_the_wrong_stream) { set<<<1, 1, 0, a>>>(x), cudaStreamSynchronize(b), seen[0] = 1; }
PROGRAM(race_after_an_ignored_query) { set<<<1, 1, 0, a>>>(x), cudaStreamQuery(a), seen[0] = 1; }
PROGRAM(race_after_a_neighbour) { set<<<1, 1, 0, a>>>(x + 1), seen[0] = seen[2], seen[1] = 1; }
PROGRAM(race_in_another_thread) {
    set<<<1, 1, 0, a>>>(x), std::thread([] { seen[0] = 1; }).join();
}
PROGRAM(race_at_the_end_of_a_wide_read) { set<<<1, 1, 0, a>>>(x + 1), WANT(0, *(volatile long *) x & 1); }
PROGRAM(race_after_a_fence_for_the_device) { poll(false); }

PROGRAM(race_after_an_event_that_came_too_soon) {
    cudaEventRecord(event, a), set<<<1, 1, 0, a>>>(x), cudaEventSynchronize(event), seen[0] = 1;
}

PROGRAM(race_in_memcpy) {
    static int to[16];
    static volatile size_t size = sizeof to;
    set<<<1, 1, 0, a>>>(x + 3), memcpy(to, x, size), WANT(0, to[0]);
}

PROGRAM(race_in_a_system_call) {
    set<<<1, 1, 0, a>>>(x + 9), WANT(40, write(open("/dev/null", O_WRONLY), x, 40));
}

PROGRAM(race_in_a_host_function_of_another_stream) {
    set<<<1, 1, 0, a>>>(x), cudaLaunchHostFunc(
                                b, [](void *) { seen[0] = 1; }, nullptr);
}

PROGRAM(race_under_the_programs_own_handler) {
    set<<<1, 1, 0, a>>>(x), cudaStreamSynchronize(a), signal(SIGSEGV, _exit);
    set<<<1, 1, 0, a>>>(x), seen[0] = 1;
}

PROGRAM(unknown_after_a_host_function) {
    static std::atomic<bool> is_done;
    set<<<1, 1, 0, a>>>(x), cudaLaunchHostFunc(
                                a, [](void *) { is_done = true; }, nullptr);
    while (!is_done) {}
    WANT(7, seen[0]);
}

PROGRAM(unknown_when_a_graph_copies_pageable_memory) {
    static int own;
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal),
        cudaMemcpyAsync(&own, on_device, 4, cudaMemcpyDefault, a);
    cudaStreamEndCapture(a, &graph), cudaGraphInstantiate(&instance, graph), cudaGraphLaunch(instance, a);
}

PROGRAM(unknown_for_a_rare_instruction) {
    set<<<1, 1, 0, a>>>(x + 1), WANT(true, *(volatile long double *) x < 1);
}

PROGRAM(unknown_on_a_part_of_a_page) {
    static int own[3];
    cudaHostRegister(own, sizeof own, 0), cudaMemcpyAsync(own, on_device, 4, cudaMemcpyDefault, a);
}

PROGRAM(correct_on_a_part_of_a_page_with_a_copy_that_waits) {
    static int own[3] = {1};
    cudaHostRegister(own, sizeof own, 0), cudaMemcpy(own, on_device, 4, cudaMemcpyDefault), WANT(0, own[0]);
}

PROGRAM(correct_after_a_wait) { set<<<1, 1, 0, a>>>(x), cudaStreamSynchronize(a), WANT(7, seen[0]++); }
PROGRAM(correct_when_both_read) { copy<<<1, 1, 0, a>>>(on_device, x), WANT(0, seen[0]); }
PROGRAM(correct_after_a_flag) { poll(true); }

PROGRAM(correct_after_a_query) {
    for (set<<<1, 1, 0, a>>>(x); cudaStreamQuery(a);) {}
    WANT(7, seen[0]);
}

PROGRAM(correct_on_the_rest_of_a_page) {
    set<<<1, 1, 0, a>>>(x + 8);
    for (int i = 0; i < 2 * page; ++i)
        if (i != 8) x[i] += i;
    WANT(32, read(open("/dev/zero", O_RDONLY), x, 32));
    cudaStreamSynchronize(a), WANT(0 + 7 + 9, x[7] + x[8] + x[9]);
}

PROGRAM(correct_in_a_host_function) {
    set<<<1, 1, 0, a>>>(x), cudaLaunchHostFunc(
                                a, [](void *) { WANT(7, seen[0]++); }, nullptr);
}

PROGRAM(correct_when_a_bad_pointer_reaches_the_programs_own_handler) {
    signal(SIGSEGV, [](int) { _exit(0); }), set<<<1, 1, 0, a>>>(x);
    failed = true, *(volatile int *) size_t(seen[1]) = 1;
}

int main(int, char ** words) {
    const std::string memory = words[2];
    if (memory == "pinned") cudaMallocHost(&x, 8 * page);
    if (memory == "managed") cudaMallocManaged(&x, 8 * page);
    if (memory == "registered") cudaHostRegister(x = (int *) aligned_alloc(4 * page, 8 * page), 8 * page, 0);
    seen = (int *) memset(x, 0, 8 * page);
    cudaMalloc(&on_device, 8 * page), cudaMemset(on_device, 0, 8 * page), cudaDeviceSynchronize();
    cudaStreamCreate(&a), cudaStreamCreate(&b), cudaEventCreate(&event);
    programs.at(words[1])();
    WANT(cudaSuccess, cudaDeviceSynchronize());
    const int last = x[2 * page - 1];
    if (memory == "registered") cudaHostUnregister(x), WANT(last, seen[2 * page - 1]), free(x);
    return failed;
}
