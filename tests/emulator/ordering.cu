// Runs the programs that test_ordering.py writes, each in a process of its own.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

enum Op {
    LOAD,
    STORE,
    ATOMIC,
    BLOCK_ATOMIC,
    SYNC_BLOCK,
    SYNC_WARPS,
    SYNC_LANES,
    FENCE,
    BLOCK_FENCE,
    SET,
    RELEASE,
    AWAIT,
    AWAIT_KERNEL,
    LAUNCH,
    LAUNCH_EARLY,
    AWAIT_STREAM,
    SYNCHRONIZE,
    COPY,
    END
};

struct Step {
    unsigned op, block, warps, lanes, is_shared, at, size, stride, value;
};

template <class T> __device__ void access(const Step & step, char * at, unsigned & sum) {
    if (step.op == LOAD)
        sum += *(T *) at;
    else
        *(T *) at = T(0x01010101u * (step.value + threadIdx.x % 32));
}

__global__ void run(const Step * steps, char * global, int * flags, unsigned * sums) {
    __shared__ __align__(16) char shared[64];
    const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned sum = 0;
    for (; steps->op < LAUNCH; ++steps) {
        const Step step = *steps;
        if (step.block != blockIdx.x || !(step.warps >> warp & 1) || !(step.lanes >> lane & 1)) continue;
        char * at = (step.is_shared ? shared : global) + step.at + lane * step.stride;
        switch (step.op) {
            case LOAD:
            case STORE: step.size == 1 ? access<char>(step, at, sum) : access<unsigned>(step, at, sum); break;
            case ATOMIC: atomicOr((int *) at, 0); break;
            case BLOCK_ATOMIC: atomicOr_block((int *) at, 0); break;
            case SYNC_BLOCK: asm volatile("barrier.sync 0;" ::: "memory"); break;
            case SYNC_WARPS: asm volatile("barrier.sync %0, 64;" ::"r"(step.warps) : "memory"); break;
            case SYNC_LANES: __syncwarp(step.lanes); break;
            case FENCE: __threadfence(); break;
            case BLOCK_FENCE: __threadfence_block(); break;
            case SET: atomicExch(flags + step.at, 1); break;
            case RELEASE:
                asm volatile("st.release.gpu.b32 [%0], 1;" ::"l"(flags + step.at) : "memory");
                break;
            case AWAIT:
                while (!*(volatile int *) (flags + step.at)) {}
                break;
            case AWAIT_KERNEL: asm volatile("griddepcontrol.wait;" ::: "memory"); break;
        }
    }
    if (sum == 0xbad) *sums = sum;
}

static int run_program(const std::vector<Step> & steps) {
    Step * uploaded;
    char * global;
    int * flags;
    cudaStream_t streams[2];
    cudaEvent_t event;
    cudaMalloc(&uploaded, steps.size() * sizeof(Step)), cudaMalloc(&global, 64), cudaMalloc(&flags, 1024);
    cudaMemset(flags, 0, 1024), cudaEventCreate(&event);
    cudaMemcpy(uploaded, steps.data(), steps.size() * sizeof(Step), cudaMemcpyHostToDevice);
    for (cudaStream_t & stream : streams) cudaStreamCreate(&stream);
    for (const Step & step : steps) {
        const cudaStream_t stream = streams[step.block];
        cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
        early.val.programmaticStreamSerializationAllowed = step.op == LAUNCH_EARLY;
        const cudaLaunchConfig_t config = {2, 96, 0, stream, &early, 1};
        if (step.op == LAUNCH || step.op == LAUNCH_EARLY)
            cudaLaunchKernelEx(&config, run, uploaded + (&step - steps.data()) + 1, global, flags,
                               (unsigned *) flags);
        if (step.op == AWAIT_STREAM)
            cudaEventRecord(event, streams[!step.block]), cudaStreamWaitEvent(stream, event);
        if (step.op == SYNCHRONIZE) cudaStreamSynchronize(stream);
        if (step.op == COPY) cudaMemsetAsync(global + step.at, step.value, step.size, stream);
    }
    return cudaDeviceSynchronize();
}

int main(int, char ** words) {
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, run);  // so that it is loaded once
    std::vector<std::vector<Step>> programs(1);
    FILE * file = fopen(words[1], "rb");
    for (Step step; fread(&step, sizeof step, 1, file);) {
        programs.back().push_back(step);
        if (step.op == END) programs.emplace_back();
    }
    programs.pop_back();
    for (const std::vector<Step> & steps : programs) {
        int status;
        if (!fork()) _exit(run_program(steps));
        if (wait(&status) < 0 || status) return 1;
    }
}
