// The host's own accesses to memory that the device uses. `host NAME MEMORY` runs one of these programs.
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>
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

__global__ void set_volatile(volatile int * to, int value = 7) { *to = value; }
__global__ void add_for_host(int * to) { atomicAdd_system(to, 1); }

__global__ void copy_later(volatile int * go, int * to, const int * from) {
    while (!*go) {}
    *to = *from;
}

__global__ void copy_volatile_later(volatile int * go, volatile int * to, volatile int * from) {
    while (!*go) {}
    *to = *from + 1;
}

__global__ void serve(volatile int * request, volatile int * answer, int * data) {
    for (int round = 1; round < 9; ++round) {
        while (*request != round) {}
        *data *= 2, __threadfence_system(), *answer = round;
    }
}

static void set_and_wait() { set<<<1, 1, 0, a>>>(x), cudaStreamSynchronize(a); }

// The second runs in a thread that was there all along, and an atomic tells it when.
template <class Second> static void in_turn(void first(), Second second) {
    std::atomic<bool> is_done = false;
    std::thread other([&] {
        while (!is_done) usleep(100);
        second();
    });
    first(), is_done = true, other.join();
}

PROGRAM(race_of_a_read) { set<<<1, 1, 0, a>>>(x + 5), WANT(true, seen[5] < 8); }
PROGRAM(race_of_a_write) { copy<<<1, 1, 0, a>>>(on_device, x), seen[0] = 1; }
PROGRAM(race_with_an_atomic) { add<<<1, 32, 0, a>>>(x), WANT(true, seen[0] < 33); }
PROGRAM(race_with_a_copy_from_it) {
    cudaMemcpyAsync(on_device, x, 8 * page, cudaMemcpyDefault, a), seen[page + 9] = 1;
}
PROGRAM(race_with_a_copy_to_it) { cudaMemcpyAsync(x, on_device, 4, cudaMemcpyDefault, a), WANT(0, seen[0]); }
PROGRAM(race_after_the_wrong_stream) { set<<<1, 1, 0, a>>>(x), cudaStreamSynchronize(b), seen[0] = 1; }
PROGRAM(race_after_ignored_queries) {
    set<<<1, 1, 0, a>>>(x), cudaStreamQuery(a), cudaStreamQuery(a), cudaStreamQuery(a), seen[0] = 1;
}

PROGRAM(race_of_a_free_that_does_not_wait) {
    int * pooled;
    cudaMallocAsync(&pooled, 4, a), cudaStreamSynchronize(a), set<<<1, 1, 0, a>>>(pooled), cudaFree(pooled);
}

PROGRAM(race_in_a_handler_at_exit) {
    set_and_wait(), atexit([] { cudaMallocHost(&x, 4), set<<<1, 1, 0, a>>>(x), *(volatile int *) x = 1; });
}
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

PROGRAM(race_of_a_read_after_go) {
    copy_later<<<1, 1, 0, a>>>(x, x + page, on_device), seen[0] = 1, WANT(0, seen[page]);
}
PROGRAM(race_of_a_write_after_go) {
    copy_later<<<1, 1, 0, a>>>(x, on_device, x + page), seen[0] = 1, seen[page] = 1;
}
PROGRAM(race_with_volatile_data_after_go) {
    copy_volatile_later<<<1, 1, 0, a>>>(x, on_device, x + 1), seen[0] = 1, seen[1] = 1;
}
PROGRAM(race_with_a_copy_behind_a_kernel_that_waits) {
    copy_later<<<1, 1, 0, a>>>(x, on_device, on_device + 1),
        cudaMemcpyAsync(x + 9, on_device, 4, cudaMemcpyDefault, a);
    seen[0] = 1, WANT(0, seen[9]);
}
PROGRAM(race_when_a_flag_is_cleared_too_late) { set_volatile<<<1, 1, 0, a>>>(x), seen[0] = 0; }

PROGRAM(unknown_for_one_read_of_volatile_data) { set_volatile<<<1, 1, 0, a>>>(x), WANT(0, seen[0]); }
PROGRAM(unknown_for_one_read_of_a_counter) { add_for_host<<<9, 32, 0, a>>>(x), WANT(true, seen[0] < 9 * 32); }
PROGRAM(unknown_for_two_reads_in_a_row) {
    set_volatile<<<1, 1, 0, a>>>(x), WANT(0, seen[0]), WANT(0, seen[0]);
}
PROGRAM(unknown_for_one_read_after_go) {
    copy_volatile_later<<<1, 1, 0, a>>>(x, x + 1, on_device), seen[0] = 1, WANT(true, seen[1] < 2);
}
PROGRAM(unknown_for_volatile_data_in_a_system_call) {
    set_volatile<<<1, 1, 0, a>>>(x + 9), WANT(40, write(open("/dev/null", O_WRONLY), x, 40));
}
PROGRAM(unknown_for_volatile_data_with_no_fence) {
    set_volatile<<<1, 1, 0, a>>>(x + 2), set_volatile<<<1, 1, 0, b>>>(x);
    while (!seen[0]) {}
    WANT(0, seen[2]);
}

PROGRAM(unknown_when_another_thread_has_waited) {
    in_turn(set_and_wait, [] { WANT(7, seen[0]); });
}
PROGRAM(unknown_when_another_thread_has_waited_and_read) {
    in_turn([] { set_and_wait(), WANT(7, seen[0]); }, [] { seen[0] = 1; });
}
PROGRAM(unknown_for_a_launch_when_another_thread_has_waited) {
    in_turn(
        [] {
            set<<<1, 1, 0, a>>>(on_device), cudaStreamSynchronize(a), copy<<<1, 1, 0, a>>>(x, on_device + 1);
        },
        [] { copy<<<1, 1, 0, b>>>(on_device + 2, on_device); });
}

static void launch_reader() { copy<<<1, 1, 0, a>>>(on_device, x + 5); }
static void store() { seen[5] = 1; }

// After so many accesses, the emulator goes by pages.
static void use_up_the_steps() {
    for (int i = 0; i < 1 << 19; ++i) seen[page] = i;
}

PROGRAM(unknown_for_a_launch_after_another_threads_store) { in_turn(store, launch_reader); }
PROGRAM(unknown_for_a_copy_after_another_threads_store) {
    in_turn(store, [] { cudaMemcpy(on_device, x, 4 * page, cudaMemcpyDefault); });
}
PROGRAM(unknown_for_a_launch_after_another_threads_read) {
    in_turn([] { WANT(0, seen[5]); }, [] { set<<<1, 1, 0, a>>>(x + 5); });
}
PROGRAM(unknown_for_a_launch_after_another_threads_memset) {
    static volatile size_t size = 8 * page;
    in_turn([] { memset(x, 1, size); }, launch_reader);
}
PROGRAM(unknown_for_a_launch_after_another_threads_system_call) {
    in_turn([] { WANT(32, pread64(open("/dev/zero", O_RDONLY), x, 32, 0)); }, launch_reader);
}
PROGRAM(unknown_for_a_launch_after_a_store_by_a_thread_that_has_ended) {
    static std::atomic<bool> is_done;
    std::thread other([] { store(), is_done = true; });
    while (!is_done) {}
    usleep(10000), launch_reader(), other.join();
}
PROGRAM(unknown_for_a_launch_after_a_store_by_a_host_function) {
    cudaLaunchHostFunc(b, [](void *) { store(); }, nullptr), launch_reader();
}
PROGRAM(unknown_for_a_store_while_the_launcher_is_busy_on_that_page) {
    static std::atomic<int> step;
    std::thread other([] {
        while (!step) {}
        store(), step = 2;
    });
    for (int i = 0; step < 2; ++i) seen[9] = i, i == 99 ? step = 1 : 0;
    launch_reader(), other.join();
}
PROGRAM(unknown_for_a_store_to_a_page_that_is_open) {
    static std::atomic<int> step;
    std::thread other([] {
        for (WANT(0, seen[0]); !step;) {}
        store(), step = 2;
    });
    for (use_up_the_steps(), seen[9] = 1, step = 1; step < 2;) {}
    launch_reader(), other.join();
}
PROGRAM(unknown_for_a_store_to_an_open_page_after_an_unlock) {
    static std::mutex mutex;
    in_turn([] { use_up_the_steps(), mutex.lock(), store(), mutex.unlock(), store(); },
            [] { mutex.lock(), launch_reader(), mutex.unlock(); });
}

PROGRAM(correct_for_a_launch_after_another_threads_store_under_a_lock) {
    static std::mutex mutex;
    in_turn([] { use_up_the_steps(), mutex.lock(), store(), mutex.unlock(); },
            [] { mutex.lock(), launch_reader(), mutex.unlock(); });
}
PROGRAM(correct_for_a_launch_after_another_threads_store_beside_it) {
    in_turn([] { seen[4] = seen[6] = seen[5]; }, launch_reader);
}
PROGRAM(correct_for_a_launch_after_a_thread_was_joined) { std::thread(store).join(), launch_reader(); }
PROGRAM(correct_in_a_thread_that_blocks_every_signal) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, nullptr), std::thread(store).join(), launch_reader();
}
PROGRAM(correct_for_a_launch_behind_a_host_function) {
    cudaLaunchHostFunc(a, [](void *) { store(); }, nullptr), launch_reader();
}
PROGRAM(correct_when_a_kernel_polls_another_threads_flag) {
    in_turn([] { store(), seen[0] = 1; }, [] { copy_later<<<1, 1, 0, a>>>(x, on_device, x + 5); });
}

PROGRAM(correct_when_each_thread_launches_on_its_own_part_of_a_page) {
#pragma omp parallel for num_threads(4)
    for (int i = 0; i < 64; ++i) {
        for (int turn = 0; turn < 99; ++turn) seen[i] += 1;
        add<<<1, 1, 0, b>>>(x + i), cudaStreamSynchronize(b), WANT(100, seen[i]);
    }
}

PROGRAM(correct_when_a_logger_wakes_after_the_steps_are_used_up) {
    static std::atomic<int> step;
    in_turn([] {
        use_up_the_steps();
        std::thread logger([] {
            while (!step) {}
        });
        store(), launch_reader(), step = 1, logger.join();
    }, [] {});
}

PROGRAM(correct_when_a_team_works_long_between_launches) {
    for (int round = 1; round < 4; ++round) {
#pragma omp parallel for num_threads(3)
        for (int i = 0; i < 2 * page; ++i)
            for (int turn = 0; turn < 999; ++turn) seen[i] += 1;
        add<<<1, 1, 0, a>>>(x + 5), cudaStreamSynchronize(a), WANT(1000 * round, seen[5]);
    }
}

PROGRAM(correct_with_strings_and_sockets_beside_an_idle_thread) {
    in_turn([] {
        static char own[8 * page];
        static volatile size_t size = sizeof own;
        memset(x, 3, size), memcpy(own, x, size), own[99] = 4, memcpy(x, own, size);
        memmove(x + 1, x, size - 4), WANT(4, ((char *) x)[103]), WANT(0x03030303, seen[2 * page - 1]);
        int ends[2];
        const iovec part = {x + 1, 4};
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends), WANT(8, send(ends[0], x + 24, 8, 0));
        WANT(4, recv(ends[1], x, 4, 0)), WANT(4, readv(ends[1], &part, 1)), WANT(0x04030303, seen[1]);
    }, [] {});
}

PROGRAM(unknown_within_a_team_of_openmp) {
    std::atomic<int> arrived = 0, is_done = false;
#pragma omp parallel num_threads(2)
    if (arrived++) {
        set_and_wait(), is_done = true;
    } else {
        while (!is_done) {}
        WANT(7, seen[0]);
    }
}

PROGRAM(correct_in_threads_that_start_after_and_end_before) {
    std::thread(set_and_wait).join(),
        std::thread([] { copy<<<1, 1, 0, b>>>(on_device, x), WANT(7, seen[0]); }).join();
}

PROGRAM(correct_with_a_condition_variable) {
    std::mutex mutex;
    std::condition_variable changed;
    bool is_done = false;
    std::thread other([&] {
        std::unique_lock hold(mutex);
        changed.wait(hold, [&] { return is_done; }), WANT(7, seen[0]++);
    });
    set_and_wait(), mutex.lock(), is_done = true, mutex.unlock(), changed.notify_one(), other.join();
}

PROGRAM(correct_in_teams_of_openmp) {
    for (int round = 0; round < 3; ++round) {
        set_and_wait();
#pragma omp parallel for num_threads(3) schedule(dynamic)
        for (int i = 1; i < 9; ++i) WANT(7, seen[0]), add<<<1, 1, 0, b>>>(x + i), cudaStreamSynchronize(b);
#pragma omp parallel for num_threads(3)
        for (int i = 1; i < 9; ++i) WANT(round + 1, seen[i]);
    }
}

PROGRAM(correct_when_a_host_function_needs_a_lock_that_another_thread_holds) {
    static std::mutex mutex;
    static std::atomic<int> step;
    std::thread other([] {
        for (mutex.lock(), step = 1; step < 2;) usleep(100);
        mutex.unlock();
    });
    while (!step) {}
    cudaLaunchHostFunc(
        a, [](void *) { step = 2, mutex.lock(), mutex.unlock(); }, nullptr),
        other.join();
}

__global__ void add_after_a_fence(int * to) { __threadfence(), atomicAdd(to, 1); }

PROGRAM(correct_count_from_a_kernel_that_runs_in_two_orders) {
    add_after_a_fence<<<2, 3, 0, a>>>(x), cudaStreamSynchronize(a), WANT(6, seen[0]);
}

PROGRAM(correct_when_a_handler_of_forks_joins_a_thread) {  // as OpenBLAS's does
    static std::atomic<bool> is_over;
    static std::thread other([] {
        while (!is_over) usleep(100);
    });
    static const auto stop = [] { is_over.exchange(true) ? void() : other.join(); };
    pthread_atfork(stop, nullptr, nullptr), add_after_a_fence<<<2, 3, 0, a>>>(on_device), stop();
}

PROGRAM(correct_with_data_before_go) {
    copy_later<<<1, 1, 0, a>>>(x, x + 2, x + page), seen[page] = 5, seen[0] = 1;
    cudaStreamSynchronize(a), WANT(5, seen[2]);
}

PROGRAM(correct_when_the_host_waits_for_other_work_before_go) {
    copy_later<<<1, 1, 0, a>>>(x, x + 2, on_device), set<<<1, 1, 0, b>>>(on_device), cudaStreamSynchronize(b);
    seen[0] = 1, cudaStreamSynchronize(a), WANT(7, seen[2]);
}

PROGRAM(correct_with_a_kernel_that_serves) {
    serve<<<1, 1, 0, a>>>(x, x + 1, x + 2);
    for (int round = 1; round < 9; ++round) {
        for (seen[2] = round, seen[0] = round; seen[1] != round;) {}
        WANT(2 * round, seen[2]);
    }
}

PROGRAM(correct_when_it_polls_a_counter_and_then_an_earlier_flag) {
    set_volatile<<<1, 1, 0, a>>>(x + 1), add_for_host<<<99, 32, 0, b>>>(x);
    while (seen[0] < 99 * 32) {}
    while (!seen[1]) {}
    seen[1] = 0;
}

PROGRAM(correct_when_the_old_value_is_one_that_the_host_waited_for) {
    set_volatile<<<1, 1, 0, a>>>(x, 1), cudaEventRecord(event, a), set_volatile<<<1, 1, 0, a>>>(x, 2);
    cudaEventSynchronize(event);
    for (int value = 1; value == 1;) value = seen[0], WANT(true, value > 0);
}

PROGRAM(correct_with_atomics_on_both_sides) {
    add_for_host<<<9, 32, 0, a>>>(x);
    for (int old = seen[0]; !__atomic_compare_exchange_n(x, &old, old + 1, false, 0, 0);) {}
    cudaStreamSynchronize(a), WANT(9 * 32 + 1, seen[0]);
}

PROGRAM(unchecked_race_of_a_thread_with_a_pageable_copy) {
    static int pageable;
    std::thread other([] { pageable = 1; });
    cudaMemcpy(on_device, &pageable, 4, cudaMemcpyDefault), other.join();
}

PROGRAM(unchecked_race_of_a_team_with_a_pageable_copy) {
    static int pageable;
#pragma omp parallel sections num_threads(2)
    {
        pageable = 1;
#pragma omp section
        cudaMemcpy(&pageable, on_device, 4, cudaMemcpyDefault);
    }
}

PROGRAM(unchecked_race_of_a_host_function_with_a_pageable_copy) {
    static int pageable;
    cudaLaunchHostFunc(a, [](void *) { pageable = 1; }, nullptr);
    cudaMemcpyAsync(on_device, &pageable, 4, cudaMemcpyDefault, a), cudaStreamSynchronize(a);
}

PROGRAM(correct_with_a_pageable_copy_after_a_thread_and_a_team) {
    static std::atomic<int> pageable;
    std::thread([] { ++pageable; }).join();
#pragma omp parallel num_threads(2)
    ++pageable;
    cudaMemcpy(on_device, &pageable, 4, cudaMemcpyDefault);
}

PROGRAM(unchecked_race_that_a_mutex_happens_to_order) {
    static std::mutex for_the_log;
    static std::atomic<bool> has_logged;
    std::thread other([] { set_and_wait(), for_the_log.lock(), for_the_log.unlock(), has_logged = true; });
    while (!has_logged) {}
    for_the_log.lock(), for_the_log.unlock(), WANT(7, seen[0]), other.join();
}

PROGRAM(unchecked_for_a_rare_instruction_beside_another_thread) {
    static std::atomic<bool> is_done;
    std::thread other([] { while (!is_done) {} });
    *(volatile long double *) x = 1, is_done = true, other.join();
}

__global__ void publish_twice(int * data, volatile int * flag) {
    __threadfence_system(), *flag = 1, *data = 7, __threadfence_system(), *flag = 2;
}

PROGRAM(unchecked_race_when_the_host_awaits_too_little_progress) {
    publish_twice<<<1, 1, 0, a>>>(x + page, x);
    while (!seen[0]) {}
    WANT(7, seen[page]);
}

__global__ void publish_on_device(int * data, int * flag) { *data = 7, __threadfence(), atomicExch(flag, 1); }
__global__ void glance(int * data, int * flag) { data[2] = atomicAdd(flag, 0), data[3] = *data; }

PROGRAM(unchecked_race_that_a_flag_between_launches_happens_to_order) {
    publish_on_device<<<1, 1, 0, a>>>(x, x + 1), glance<<<1, 1, 0, b>>>(x, x + 1);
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
