// Small kernels, of which `faults NAME` runs one. A comment marks each line that a fault must name.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cstdio>
#include <cstring>
#include <cuda/atomic>

#define KERNEL(name)                              \
    __global__ void name(float * x, int n);       \
    static const Entry name##_entry(#name, name); \
    __global__ void name(float * x, int n)

struct Entry {
    const char * name;
    void (*kernel)(float *, int);
    const Entry * next;
    static inline const Entry * first;
    Entry(const char * name, void (*kernel)(float *, int)) : name(name), kernel(kernel), next(first) { first = this; }
};

// There are 4 blocks of 64 threads, `x` has 256 floats, `n` is 64, and there are 256 bytes of dynamic shared memory.
#define T threadIdx.x
#define RESULT(value) x[blockIdx.x * n + T] = blockIdx.x * n + (value)
extern __shared__ float tile[];

// A warp loads 32 words, and each lane gets the one of its own number.
#define load_matrix(words)                                                \
    [&] {                                                                 \
        unsigned word;                                                    \
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];"      \
                     : "=r"(word) : "l"((words) + T % 8 * 4) : "memory"); \
        return __uint_as_float(word);                                     \
    }()

KERNEL(reads_before_a_write_lands) {
    tile[T] = x[blockIdx.x * n + T];  // race
    x[blockIdx.x * n + T] = tile[n - 1 - T];  // other
}

KERNEL(overwrites_what_is_still_read) {
    tile[T] = T;
    __syncthreads();
    const float kept = tile[(T + 32) % n];  // other
    tile[T] = kept + 1;  // race
    __syncthreads();
    x[blockIdx.x * n + T] = tile[n - 1 - T];
}

KERNEL(lanes_write_one_place) {
    tile[T / 2] = T;  // race, other
}

KERNEL(lanes_exchange_without_a_barrier) {
    tile[T] = T;  // race
    x[blockIdx.x * n + T] = tile[T ^ (n / 64)];  // other
}

KERNEL(half_a_warp_has_a_barrier) {
    tile[T] = T;  // race
    __syncwarp(T & 16 ? 0xffff0000 : 0xffff);
    x[blockIdx.x * n + T] = tile[T ^ (n / 4)];  // other
}

KERNEL(a_byte_of_a_word_is_written) {
    if (T == 0) ((char *) tile)[n / 32] = 1;  // race
    if (T == 40) x[blockIdx.x] = tile[n / 128];  // other
}

KERNEL(an_atomic_meets_a_plain_read) {
    atomicAdd((int *) tile, T);  // race
    x[blockIdx.x * n + T] = tile[n / 128];  // other
}

KERNEL(a_counter_is_cleared_with_no_barrier) {
    if (T == 0) *(int *) tile = 0;  // race
    atomicAdd((int *) tile + n / 128, T);  // other
}

KERNEL(a_flag_is_set_before_the_data) {
    volatile int * flag = (volatile int *) tile;
    if (T == 0) *flag = 0;
    __syncthreads();
    if (T == 0) *flag = 1, __threadfence_block();
    if (T == 0) tile[n / 64] = 1;  // race
    if (T == 32) while (!*flag) {}
    __threadfence_block();
    if (T == 32) x[blockIdx.x] = tile[n / 64];  // other
}

KERNEL(two_warps_clear_a_flag_and_one_sets_it) {
    if (T % 32 == 0) tile[n / 128] = 0;  // race
    __syncwarp();
    if (T == 32) tile[n / 256] = 1;  // other
}

KERNEL(one_value_is_stored_while_the_old_one_is_read) {
    if (T == 0) x[blockIdx.x] = tile[n / 128];  // other
    __syncwarp();
    if (T % 32 == 0) tile[n / 256] = 1;  // race
}

KERNEL(a_speculated_load_that_is_kept) {
    __shared__ float common;
    float value = 0;
    if (T == 0) common = n;
    __syncthreads();
    if (T == n - 64) common = n + 1;  // race
    __syncwarp();
    if (T == n - 24) value = common * 2;  // other
    x[blockIdx.x * n + T] = value;
}

KERNEL(loads_the_matrix_of_another_warp) {
    tile[T] = T;  // race
    x[blockIdx.x * n + T] = load_matrix(tile + (~T & 32));  // other
}

KERNEL(takes_a_matrix_load_for_a_barrier) {
    const float kept = tile[T ^ (n / 64)];  // other
    x[blockIdx.x * n + T] = kept + load_matrix(tile + (T & 32));
    tile[T] = T;  // race
}

KERNEL(another_thread_has_the_fence) {
    int * flag = (int *) tile;
    if (T == 0) *flag = 0, __threadfence();
    __syncthreads();
    if (T == 1) tile[n / 64] = 1;  // race
    if (T == 1) atomicExch(flag, 1);
    if (T == 32) while (!atomicAdd(flag, 0)) {}
    if (T == 32) x[blockIdx.x] = tile[n / 64];  // other
}

__device__ void count_under_a_lock() {
    static __device__ int lock, count;
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence(), ++count, __threadfence();
    atomicExch(&lock, 0);
}

KERNEL(a_lock_happens_to_order_two_blocks) {
    if (T == 0 && blockIdx.x == 0) x[0] = 1;  // race
    if (T == 0) count_under_a_lock();
    if (T == 0 && blockIdx.x == 3) x[1] = x[n / 128];  // other
}

KERNEL(a_lock_happens_to_order_two_warps) {
    if (T == 0) tile[0] = 1;  // race
    if (T % 32 == 0) count_under_a_lock();
    if (T == 32) x[blockIdx.x] = tile[n / 128];  // other
}

KERNEL(a_lock_happens_to_order_two_lanes) {
    if (T == 0) tile[0] = 1;  // race
    if (T < 2) count_under_a_lock();
    if (T == 1) x[blockIdx.x] = tile[n / 128];  // other
}

KERNEL(a_ticket_happens_to_order_two_blocks) {
    static __device__ int tickets;
    if (T) return;
    x[blockIdx.x] = 1;  // race
    __threadfence(), x[n + blockIdx.x] = atomicAdd(&tickets, 1), __threadfence();
    if (blockIdx.x == 3) x[4] = x[n / 128];  // other
}

KERNEL(a_counter_happens_to_be_read_by_the_last_block) {
    static __device__ int counter;
    if (T) return;
    x[blockIdx.x] = atomicAdd(&counter, 1);  // race
    if (blockIdx.x == 3) x[4] = (&counter)[n / 128];  // other
}

KERNEL(two_barriers_across_the_grid_have_none_between) {
    cooperative_groups::this_grid().sync();
    if (blockIdx.x == 3 && !T) x[0] = 1;  // race
    if (blockIdx.x == 0 && !T) x[1] = x[n / 128];  // other
    cooperative_groups::this_grid().sync();
}

// Each of these has a race that neither order shows.
KERNEL(unchecked_race_in_a_third_order) {
    static __device__ int lock, last = -1;
    if (T || blockIdx.x == 3) return;
    if (blockIdx.x == 0) x[0] = 1;
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence();
    const int before = last;
    last = blockIdx.x, __threadfence(), atomicExch(&lock, 0);
    if (blockIdx.x == 2 && before == 1) x[1] = x[n / 128];
}

KERNEL(unchecked_race_when_a_counter_is_awaited_too_briefly) {
    static __device__ int done;
    if (T) return;
    if (blockIdx.x < 3) x[blockIdx.x] = 1, __threadfence(), atomicAdd(&done, 1);
    if (blockIdx.x < 3) return;
    while (atomicAdd(&done, 0) < 2) {}
    __threadfence(), x[3] = x[0] + x[1] + x[2];
}

KERNEL(unchecked_race_when_progress_is_awaited_too_briefly) {
    static __device__ volatile int progress;
    if (T || blockIdx.x > 1) return;
    if (blockIdx.x == 0) x[0] = 1, __threadfence(), progress = 1, x[1] = 2, __threadfence(), progress = 2;
    if (blockIdx.x == 0) return;
    while (!progress) {}
    __threadfence(), x[2] = x[n / 64];
}

KERNEL(unchecked_race_when_nobody_waits_for_the_last_ticket) {
    static __device__ int tickets, is_done[4];
    if (T) return;
    const int own = atomicAdd(&tickets, 1);
    const float before = own ? atomicAdd(is_done + own - 1, 0) + x[own - 1] : 0;
    x[own] = before, __threadfence(), atomicExch(is_done + own, 1);
}

KERNEL(unchecked_race_under_a_lock_that_excludes_nobody) {
    static __device__ int lock;
    if (T || blockIdx.x > 1) return;
    while (atomicExch(&lock, 0)) {}
    __threadfence(), ++x[0], __threadfence(), atomicExch(&lock, 0);
}

KERNEL(unchecked_race_on_volatile_data_under_such_a_lock) {
    static __device__ int lock;
    if (T || blockIdx.x > 1) return;
    while (atomicExch(&lock, 0)) {}
    __threadfence(), *(volatile float *) x = blockIdx.x, __threadfence(), atomicExch(&lock, 0);
}

KERNEL(unchecked_race_between_barriers_of_the_library) {
    static __device__ cuda::atomic<int, cuda::thread_scope_device> arrived;
    if (T || blockIdx.x > 1) return;
    for (++arrived; arrived < 2;) {}
    x[blockIdx.x + 2] = blockIdx.x ? x[0] = 1 : x[n / 128];
    for (++arrived; arrived < 4;) {}
}

KERNEL(unchecked_barrier_for_fewer_warps_than_use_it) { asm volatile("bar.sync 1, 32;"); }

KERNEL(unchecked_race_on_volatile_data_that_is_tested) {
    volatile int * cells = (volatile int *) tile;
    cells[T] = T & 1;
    RESULT(cells[n - 1 - T] == 1 ? 7 : 9);
}

KERNEL(unchecked_race_on_the_volatile_bound_of_a_loop) {
    volatile int * bound = (volatile int *) tile;
    if (T == 0) *bound = 4;
    int sum = 0;
    for (int i = 0; i < *bound; ++i) sum += i * n;
    RESULT(sum);
}

KERNEL(unchecked_race_between_a_volatile_test_and_a_count) {
    if (T == 0) *(int *) tile = 0;
    __syncthreads();
    atomicAdd((int *) tile, 1);
    RESULT(*(volatile int *) tile == 64);
}

KERNEL(unchecked_race_between_a_volatile_reset_and_a_ticket) {
    static __device__ int tickets;
    if (T == 0 && blockIdx.x == 0) *(volatile int *) &tickets = 0;
    if (T == 0 && atomicAdd(&tickets, 1) == 3) x[0] = 1;
}

KERNEL(unchecked_race_between_lanes_on_volatile_counts) {
    volatile int * counts = (volatile int *) tile;
    counts[T] = 0, __syncthreads();
    if (T < 32) counts[T % 4] = counts[T % 4] + 1;
}

KERNEL(unchecked_shuffle_from_lanes_that_skip_it) {
    float largest = T;
    if (T < n - 12) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 16));
    RESULT(largest);
}

KERNEL(unchecked_barrier_in_a_loop_with_fewer_turns_for_some) {
    for (int i = T; i < 2 * n - 8; i += n) tile[T] = i, __syncthreads(), atomicAdd(x, tile[0]), __syncthreads();
}

KERNEL(unchecked_vote_that_some_lanes_go_round) {
    int votes = 0;
    for (int i = T; i < n + 40; i += n) votes += __popc(__ballot_sync(~0u, i & 1));
    RESULT(votes);
}

KERNEL(unchecked_barrier_that_some_threads_go_round_or_return_before) {
    float value = 1;
    if (T < n - 4) tile[T ^ 1] = T, __syncthreads(), value = tile[T];
    RESULT(value);
}

KERNEL(never_looks_whether_its_swap_succeeded) {
    int * largest = (int *) tile;
    if (T == 0) *largest = 0;
    __syncthreads();
    const int old = *largest;  // other
    if (old < int(T)) atomicCAS(largest, old, T);  // race
}

KERNEL(copies_twice_to_one_place) {
    x[blockIdx.x * n + T] = T, __syncthreads();
    __pipeline_memcpy_async(tile + T, x + blockIdx.x * n + T, 4);  // race
    __pipeline_memcpy_async(tile + T, x + blockIdx.x * n + (T ^ 1), 4);  // other
    __pipeline_commit(), __pipeline_wait_prior(0);
}

KERNEL(loads_as_read_only_what_it_wrote) {
    x[blockIdx.x * n + T] = T;  // race
    __syncthreads();
    tile[T] = __ldg(x + blockIdx.x * n + (T ^ 1));  // other
}

KERNEL(writes_a_constant) {
    static __constant__ float constants[64];
    float * to = constants;
    asm volatile("" : "+l"(to));
    to[T] = 1;  // out-of-bounds
}

KERNEL(multiplies_matrices_with_part_of_a_warp) {
    if (T >= 20) return;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(n));  // barrier
}

KERNEL(lanes_store_a_matrix_at_different_places) {
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
    if (T >= 32 || blockIdx.x) return;
    nvcuda::wmma::fill_fragment(sums, 0);
    store_matrix_sync(x - (T == 31) * 8, sums, 16, nvcuda::wmma::mem_row_major);  // misaligned
}

KERNEL(blocks_read_what_their_neighbours_write) {
    const float next = x[(blockIdx.x + 1) % 4 * n + T];  // other
    RESULT(next);  // race
}

KERNEL(volatile_data_has_no_flag) {
    if (T == 0) *(volatile float *) x = blockIdx.x;  // race, other
}

KERNEL(volatile_data_is_compared) {
    volatile float * shared = tile;
    shared[T] = -1.0f * T;
    __syncthreads();
    if (T >= 32) shared[T] = -1;  // race
    if (T < 32 && shared[T + n / 2] > shared[T]) x[T] = 0;  // other
}

KERNEL(reads_what_is_still_being_copied) {
    __pipeline_memcpy_async(tile + T, x + blockIdx.x * n + T, 4), __pipeline_commit();  // race
    __pipeline_wait_prior(1), __syncthreads();
    if (tile[n - 1 - T] == 5) __trap();  // other
}

KERNEL(changes_what_is_still_being_copied) {
    __pipeline_memcpy_async(tile + T, x + blockIdx.x * n + T, 4), __pipeline_commit();  // race
    RESULT(T + 1), __pipeline_wait_prior(0);
}

KERNEL(gives_wmma_odd_rows) {
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
    load_matrix_sync(sums, x, n / 64, nvcuda::wmma::mem_row_major);  // misaligned
    tile[T] = sums.x[0];
}

KERNEL(blocks_share_an_atomic_of_block_scope) {
    if (T == 0) atomicAdd_block(x, 1);  // race, other
}

KERNEL(the_first_owner_of_a_lock_has_no_fence) {
    static __device__ int lock;
    if (T) return;
    while (atomicCAS(&lock, 0, 1)) {}
    if (blockIdx.x) __threadfence();
    *x = blockIdx.x;  // race, other
    __threadfence();
    atomicExch(&lock, 0);
}

KERNEL(a_swap_checks_another_address_than_was_loaded) {
    int * word = (int *) x + T;
    if (blockIdx.x == 0) atomicCAS(word + 64, __ldcg(word), 1);  // other
    if (blockIdx.x == 1) x[T] = 1;  // race
}

KERNEL(a_swap_checks_an_address_with_another_stride) {
    int * words = (int *) x;
    if (blockIdx.x == 0 && T == 1) atomicCAS(words + 2 * threadIdx.x * n, __ldcg(words + threadIdx.x * n), 1);  // other
    if (blockIdx.x == 1) x[n + T] = 1;  // race
}

KERNEL(lanes_go_round_a_barrier) {
    if (T < n - 16) __syncthreads();  // barrier
    RESULT(T);
}

KERNEL(a_warp_goes_round_a_barrier) {
    if (T < n / 2) __syncthreads();  // barrier
    RESULT(T);
}

KERNEL(reads_past_the_end) {
    tile[T] = x[blockIdx.x * n + T + 1];  // out-of-bounds
}

KERNEL(writes_before_the_start) {
    if (blockIdx.x == 0) x[int(T) - n / 64] = 0;  // out-of-bounds
}

KERNEL(writes_through_null) {
    ((float *) size_t(n - 64))[T] = 0;  // out-of-bounds
}

KERNEL(overruns_dynamic_shared) {
    tile[T + 1] = 0;  // out-of-bounds
}

KERNEL(overruns_into_the_next_array) {
    __shared__ float first[32], second[64];
    second[T] = 1;
    first[T] = 0;  // out-of-bounds
    __syncthreads();
    x[blockIdx.x * n + T] = first[n / 64] + second[n / 64];
}

KERNEL(overruns_a_local_array) {
    float own[8];
    for (int i = 0; i < 8; ++i) own[i] = x[i];
    tile[T] = own[n / 8];  // out-of-bounds
}

KERNEL(overruns_into_the_next_local_array) {
    float first[8], second[8];
    for (int i = 0; i < 8; ++i) first[i] = x[i], second[i] = x[8 + i];
    tile[T] = first[n / 8] + second[n / 16];  // out-of-bounds
}

KERNEL(underruns_a_local_array) {
    float first[8], second[8];
    for (int i = 0; i < 8; ++i) first[i] = x[i], second[i] = x[8 + i];
    tile[T] = first[n / 16] + second[63 - n];  // out-of-bounds
}

KERNEL(loads_a_vector_from_an_array_that_ptxas_packs) {
    __shared__ float one[1], rest[64];
    rest[T] = T, one[n / 128] = n;
    __syncthreads();
    const float4 four = ((float4 *) rest)[T / 4];  // misaligned
    tile[T] = one[n / 128] + four.x + four.y + four.z + four.w;
}

KERNEL(loads_a_misaligned_vector) {
    const float4 four = *(const float4 *) (x + T);  // misaligned
    tile[T] = four.x + four.y + four.z + four.w;
}

KERNEL(stores_a_misaligned_vector) {
    if (T == 1) *(float2 *) (tile + n / 64) = make_float2(x[0], x[1]);  // misaligned
}

KERNEL(waits_for_more_threads_than_come) {
    if (T < n / 2) asm volatile("bar.sync 1, 64;");  // barrier
}

KERNEL(waits_at_two_barriers) {
    if (T < n / 2) asm volatile("bar.sync 1;");  // barrier
    __syncthreads();  // other
}

KERNEL(shuffles_with_lanes_that_are_at_a_barrier) {
    if (T < n / 8) tile[T] = __shfl_xor_sync(~0u, x[T], 1);  // barrier
    __syncthreads();  // other
}

KERNEL(some_lanes_skip_a_barrier) {
    if (T < n / 4) __syncthreads();  // barrier
    tile[T] = T;
    __syncthreads();  // other
}

KERNEL(a_warp_skips_a_barrier) {
    if (T < n / 2) __syncthreads();  // barrier
    tile[T] = T;
    __syncthreads();  // other
}

KERNEL(threads_go_round_a_barrier_to_an_atomic) {
    if (T < n - 16) __syncthreads();  // barrier
    atomicAdd(x, 1);
}

KERNEL(threads_go_round_a_barrier_and_end_elsewhere) {
    if (T < n - 16) __syncthreads();  // barrier
    RESULT(T);
    if (T & 16 && T & 32) tile[T] = 0;
}

KERNEL(threads_go_round_a_barrier_with_an_earlier_sum) {
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < n; ++i) sum += sqrtf(i + T);
    if (T < n - 16) __syncthreads();  // barrier
    RESULT(sum);
}

KERNEL(spins_on_a_flag_that_nobody_sets) {
    while (*(volatile float *) x != n) {}  // barrier
}

KERNEL(a_block_skips_the_barrier_of_the_grid) {
    if (blockIdx.x != n / 64) cooperative_groups::this_grid().sync();  // barrier, other
}

// The rest are correct. Each leaves 0, 1, 2, ... in `x`, where it began as zeros.

KERNEL(correct_with_a_barrier) {
    for (int round = 0; round < n / 16; ++round) {
        tile[n - 1 - T] = n - 1 - T + round;
        __syncthreads();
        RESULT(tile[T] - round);
        __syncthreads();
    }
}

KERNEL(correct_within_half_a_warp) {
    tile[T ^ 1] = T ^ 1;
    __syncwarp(T & 16 ? 0xffff0000 : 0xffff);
    RESULT(tile[T]);
}

KERNEL(correct_through_a_third_lane) {
    if (T == 0) tile[0] = 2;
    if (T < 2) __syncwarp(3);
    if (T == 1 || T == 2) __syncwarp(6);
    RESULT(T == 2 ? tile[n / 128] : T);
}

KERNEL(correct_with_a_byte_each) {
    ((unsigned char *) tile)[T] = T;
    RESULT(((unsigned char *) tile)[T % n]);
}

KERNEL(correct_though_all_write_one_value) {
    tile[0] = n;
    RESULT(tile[n / 128] - n + T);
}

KERNEL(correct_though_the_compiler_widens_a_load) {
    __shared__ float4 points[64];
    points[T] = make_float4(T, 0, 0, 0);
    __syncthreads();
    points[(T + 32) % n].w = n;
    const float4 & own = points[T % n];
    RESULT(own.x + own.y + own.z);
}

KERNEL(correct_though_the_compiler_speculates_a_load) {
    __shared__ float common;
    float value = T;
    if (T == 0) common = n;
    __syncthreads();
    if (T == n - 24) common = n - 44;
    if (T == 2 * n - 88) value = common * 2;
    RESULT(value);
}

KERNEL(correct_when_a_warp_loads_its_own_matrix) {
    for (int round = 0; round < n / 32; ++round) {
        tile[T ^ 1] = (T ^ 1) + round;
        RESULT(load_matrix(tile + (T & 32)) - round);
    }
}

KERNEL(correct_though_the_unaligned_array_is_used_first) {
    __shared__ float rest[64], one[1];
    one[n / 128] = n, rest[T] = T;
    __syncthreads();
    const float2 two = ((float2 *) rest)[T / 2];
    RESULT(two.x + two.y - (T ^ 1) + one[n / 128] - n);
}

KERNEL(correct_with_pointers_into_local_arrays) {
    struct { float head, rest[7]; } first, second;
    float *own = (n > 9 ? first.rest : second.rest) + 7, *other = second.rest + n / 32;
    for (int i = 1; i <= n / 9; ++i) own[-i] = T;
    other[-3] = 0;
    RESULT(first.rest[n / 16] + (&second.head)[n / 128]);
}

KERNEL(correct_with_a_guess_for_a_swap) {
    int *word = (int *) x + T, found = *word, guess;
    if (blockIdx.x) RESULT(T);
    do guess = found, found = atomicCAS(word, guess, __float_as_int(__int_as_float(guess) + T / 4.0f));
    while (found != guess);
}

__device__ void add_by_swaps(float * to, float guess, float more) {
    for (int found = __float_as_int(guess), last = ~found; found != last;)
        last = found, found = atomicCAS((int *) to, last, __float_as_int(__int_as_float(last) + more));
}

KERNEL(correct_with_guesses_that_have_cache_hints) {
    static __device__ float total[2];
    if (blockIdx.x) RESULT(T);
    for (int i = T; i < n; i += blockDim.x) add_by_swaps(x + i, __ldcg(x + i), i / 8.0f);
#pragma unroll 1
    for (float * at = x + T; at < x + n; at += 64) add_by_swaps(at, __ldcs(at), T / 8.0f);
    add_by_swaps(total + 1, __ldcv(total + 1), 1);
}

KERNEL(correct_with_a_guess_in_assembly) {
    float *at = tile + T % 3 + 1, guess;
    asm volatile("ld.f32 %0, [%1];" : "=f"(guess) : "l"(at));
    add_by_swaps(at, guess, 1);
    RESULT(T);
}

KERNEL(correct_with_a_counter_for_a_flag) {
    static __device__ volatile int turn;
    if (T == 0) while (turn < int(blockIdx.x)) {}
    if (T == 0) turn = blockIdx.x + 1;
    RESULT(T);
}

KERNEL(correct_with_atomics) {
    if (T == 0) tile[0] = 0;
    __syncthreads();
    atomicAdd(tile, 1);
    __syncthreads();
    RESULT(tile[0] - n + T);
}

KERNEL(correct_though_threads_leave_early) {
    RESULT(T);
    if (T >= n / 4) return;
    tile[T ^ 1] = T ^ 1;
    __syncthreads();
    RESULT(tile[T]);
}

KERNEL(correct_though_threads_store_and_leave_early) {
    if (T >= n / 4) {
        RESULT(T);
        return;
    }
    tile[T ^ 1] = T ^ 1;
    __syncthreads();
    RESULT(tile[T]);
}

KERNEL(correct_though_threads_leave_a_loop_early) {
#pragma unroll 1
    for (int i = 0;; ++i) {
        if (i) __syncthreads();
        tile[T] = i;
        if (T >= n / 4) {
            atomicAdd(x + blockIdx.x * n + T, blockIdx.x * n + T);
            return;
        }
        if (i == n / 16) break;
    }
    RESULT(T);
}

__device__ __align__(16) float weights[3] = {1, 2, 4};

KERNEL(correct_though_a_load_is_widened_past_a_variable) {
    if (n < 0) weights[0] = n;
    RESULT(weights[0] + weights[1] + weights[2] - 7 + T);
}

KERNEL(correct_when_the_last_block_gathers) {
    __shared__ bool is_last;
    static __device__ unsigned tickets;
    RESULT(T - 1.0f);
    __threadfence();
    __syncthreads();
    if (T == 0) is_last = atomicInc(&tickets, 9) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    for (int i = T; i < 4 * n; i += n) x[i] += 1;
    if (T == 0) tickets = 0;
}

KERNEL(correct_with_volatile_data_after_a_fence) {
    volatile float * data = tile;
    __threadfence();
    for (int round = 0; round < 3; ++round) {
        data[T] = T, __syncthreads();
        RESULT(data[T ^ 1] - (T ^ 1) + T), __syncthreads();
    }
}

KERNEL(correct_when_the_last_lane_gathers) {
    static __device__ unsigned tickets[4];
    RESULT(float(T) - (T < 2));
    if (T >= 2) return;
    __threadfence();
    if (atomicAdd(tickets + blockIdx.x, 1) == 1) __threadfence(), ++x[blockIdx.x * n], ++x[blockIdx.x * n + 1];
}

KERNEL(unchecked_reset_before_additions) {
    if (T == 0) atomicExch(x, 0);
    atomicAdd(x, 1);
}

KERNEL(unchecked_reset_after_additions) {
    atomicAdd((int *) tile, 1);
    if (T == 63) asm volatile("st.relaxed.cta.u32 [%0], 0;" ::"l"(tile) : "memory");
}

KERNEL(correct_with_a_reset_between_barriers) {
    static __device__ unsigned tickets, drained;
    int * sum = (int *) tile;
    for (int turn = 0; turn < 2; ++turn) {
        if (T == 63) atomicExch(sum, 0);
        __syncthreads(), atomicAdd(sum, 1), __syncthreads();
    }
    atomicAdd(sum + 1, 1), atomicAdd(&drained, atomicExch(sum + 1, 0));
    if (T == 0 && atomicAdd(&tickets, 1) == gridDim.x - 1) atomicExch(&tickets, 0);
    RESULT(T + *sum - 64);
}

KERNEL(correct_under_a_lock) {
    static __device__ int lock, next;
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence();
    x[next] = next, ++next;
    __threadfence();
    *(volatile int *) &lock = 0;
}

KERNEL(correct_with_a_barrier_in_each_branch) {
    if (T < n / 2) {
        asm volatile("barrier.sync 0;");
        RESULT(tile[T]);
    } else {
        tile[T - 32] = T - 32;
        asm volatile("barrier.sync 0; // the same barrier" ::: "memory");
        RESULT(T);
    }
}

KERNEL(correct_with_a_flag) {
    volatile int * flag = (volatile int *) tile;
    if (T == 0) *flag = 0;
    __syncthreads();
    if (T == 63) tile[1] = 0, __threadfence_block(), *flag = 1;
    if (T == 0) while (!*flag) {}
    __threadfence_block();
    RESULT(T ? T : tile[n / 64]);
}

KERNEL(correct_across_the_grid) {
    const int own = blockIdx.x * n + T;
    x[255 - own] = 254 - own;
    cooperative_groups::this_grid().sync();
    x[own] += 1;
}

int main(int, char ** words) {
    const Entry * entry = Entry::first;
    while (strcmp(entry->name, words[1])) entry = entry->next;
    float * x, values[256];
    int n = 64;
    void * arguments[] = {&x, &n};
    cudaMalloc(&x, sizeof values);
    cudaMemset(x, 0, sizeof values);
    cudaLaunchCooperativeKernel((void *) entry->kernel, 4, 64, arguments, 256);
    const cudaError_t error = cudaMemcpy(values, x, sizeof values, cudaMemcpyDeviceToHost);
    for (float value : values) printf("%g ", value);
    return error;
}
