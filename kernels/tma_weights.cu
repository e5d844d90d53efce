// y = W x, to feed on two loaders of weight tiles: Hopper's tensor copies in several stages, and a plain one.
//
// A block of THREADS threads owns TILE_ROWS rows of W, and walks along k in `steps` steps of TILES tiles.
// Outside W a tile holds zeros, so nothing else checks a bound: x has steps * TILES * TILE_K elements, and
// y has TILE_ROWS for each block.

#include <cuda/ptx>

using cuda::std::int32_t;
using cuda::std::uint64_t;

constexpr int THREADS   = 256;
constexpr int TILE_ROWS = 32;
constexpr int TILE_K    = 64;
constexpr int WARP_ROWS = TILE_ROWS / (THREADS / 32);

// A CUtensorMap. NVRTC cannot include cuda.h.
struct alignas(128) TensorMap {
    uint64_t opaque[16];
};

// A tensor copy needs its destination aligned to 128 bytes.
struct alignas(128) Tile {
    float at[TILE_ROWS][TILE_K];
};

extern __shared__ Tile tiles[];

// Each warp has WARP_ROWS rows, and each lane every 32nd k of them.
struct Sums {
    float of_row[WARP_ROWS] = {};

    __device__ void add(const Tile & tile, const float * __restrict__ x) {
        const int first = threadIdx.x / 32 * WARP_ROWS;
        for (int i = 0; i < TILE_K / 32; i++) {
            const int k = i * 32 + threadIdx.x % 32;
            for (int row = 0; row < WARP_ROWS; row++) {
                of_row[row] += tile.at[first + row][k] * x[k];
            }
        }
    }

    __device__ void store(float * __restrict__ y) const {
        for (int row = 0; row < WARP_ROWS; row++) {
            float sum = of_row[row];
            for (int distance = 16; distance > 0; distance /= 2) {
                sum += __shfl_xor_sync(0xffffffff, sum, distance);
            }
            if (threadIdx.x % 32 == 0) {
                y[size_t(blockIdx.x) * TILE_ROWS + threadIdx.x / 32 * WARP_ROWS + row] = sum;
            }
        }
    }
};

// Dynamic shared memory: STAGES * TILES tiles, then a barrier of 8 bytes for each stage.
// The map's box is one tile.
template <int STAGES, int TILES>
__global__ void __launch_bounds__(THREADS)
matvec_tma(const __grid_constant__ TensorMap w, const float * __restrict__ x, float * __restrict__ y, int steps) {
    namespace ptx = cuda::ptx;
    uint64_t * arrived = reinterpret_cast<uint64_t *>(tiles + STAGES * TILES);
    const bool elected = threadIdx.x == 0;

    // A barrier's phase ends once this one thread has arrived and all the bytes that it announced have too.
    // A copy counts a whole tile's bytes, the zeros included.
    auto fetch = [&](int step) {
        const int stage = step % STAGES;
        ptx::mbarrier_arrive_expect_tx(
            ptx::sem_release, ptx::scope_cta, ptx::space_shared, &arrived[stage], TILES * sizeof(Tile));
        for (int t = 0; t < TILES; t++) {
            const int32_t corner[2] = { (step * TILES + t) * TILE_K, int32_t(blockIdx.x) * TILE_ROWS };
            ptx::cp_async_bulk_tensor(
                ptx::space_cluster, ptx::space_global, &tiles[stage * TILES + t], &w, corner, &arrived[stage]);
        }
    };

    if (elected) {
        for (int stage = 0; stage < STAGES; stage++) {
            ptx::mbarrier_init(&arrived[stage], 1);
        }
        ptx::fence_proxy_async();  // the copy engine must see the barriers as they now are
    }
    __syncthreads();
    for (int step = 0; elected && step < STAGES && step < steps; step++) {
        fetch(step);
    }

    Sums sums;
    for (int step = 0; step < steps; step++) {
        const int stage = step % STAGES;
        // The nth use of a stage is its barrier's nth phase.
        while (!ptx::mbarrier_try_wait_parity(&arrived[stage], step / STAGES % 2)) {
        }
        for (int t = 0; t < TILES; t++) {
            sums.add(tiles[stage * TILES + t], x + (step * TILES + t) * TILE_K);
        }
        __syncthreads();  // all have seen this phase end, and have read the stage
        if (elected && step + STAGES < steps) {
            ptx::fence_proxy_async();  // those reads come before the copy engine's writes
            fetch(step + STAGES);
        }
    }
    sums.store(y);  // every copy has been waited for, so none outlives the block
}

// Dynamic shared memory: TILES tiles. Rows of w are `pitch` elements apart.
template <int TILES>
__global__ void __launch_bounds__(THREADS)
matvec_plain(const float * __restrict__ w, int rows, int columns, int pitch,
             const float * __restrict__ x, float * __restrict__ y, int steps) {
    constexpr int AT_ONCE = THREADS / TILE_K;  // rows
    Sums sums;
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int t = 0; t < TILES; t++) {
#pragma unroll
            for (int i = 0; i < TILE_ROWS / AT_ONCE; i++) {
                const int r = i * AT_ONCE + threadIdx.x / TILE_K, k = threadIdx.x % TILE_K;
                const int row = blockIdx.x * TILE_ROWS + r, column = (step * TILES + t) * TILE_K + k;
                tiles[t].at[r][k] = row < rows && column < columns ? w[size_t(row) * pitch + column] : 0.0f;
            }
        }
        __syncthreads();
        for (int t = 0; t < TILES; t++) {
            sums.add(tiles[t], x + (step * TILES + t) * TILE_K);
        }
        __syncthreads();
    }
    sums.store(y);
}
