// Small kernels that show what the runner passes, and what it notices.

struct Pair { float a; int b; };

template <typename T>
__global__ void echo(double * out, signed char a, T b, float c, double d, long long e, Pair f, const float * g) {
    const double all[] = { double(a), double(b), c, d, double(e), f.a, double(f.b), double(g == nullptr) };
    out[threadIdx.x] = all[threadIdx.x];
}

extern "C" __global__ void poke(float * out, float * other, int at) {
    if (at == 1000) {
        __trap();
    }
    out[0] = 1;
    other[at] = 7;
}
