// Each clip ends where readable memory does, so a read past its end is a crash.

#include "whisper.h"

#include <algorithm>
#include <cstdio>

#include <sys/mman.h>
#include <unistd.h>

int main() {
    whisper_context_params params = whisper_context_default_params();
    params.use_gpu = false;

    whisper_context * ctx = whisper_init_from_file_with_params(WHISPER_MODEL_PATH, params);
    if (ctx == nullptr) {
        return 1;
    }

    const size_t page = sysconf(_SC_PAGESIZE);
    char * memory = (char *) mmap(nullptr, 2*page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + page, page, PROT_NONE) != 0) {
        return 1;
    }

    for (const int n_samples : { 1000, 201, 200, 2, 1, 0 }) {
        float * samples = (float *) (memory + page) - n_samples;
        std::fill_n(samples, n_samples, 0.25f);

        fprintf(stderr, "%d samples\n", n_samples);
        if (whisper_pcm_to_mel(ctx, samples, n_samples, 1) != 0) {
            return 1;
        }
    }

    munmap(memory, 2*page);
    whisper_free(ctx);

    return 0;
}
