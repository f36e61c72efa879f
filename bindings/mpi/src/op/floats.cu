// The operations of narrow.rs and complex.rs, and the division that ends an average. cuda.rs runs
// them. Each gives the bits that the host does, but for the payload of a NaN.
//
// floats.ptx is made from this file by CUDA 12.0, the oldest that Tagwire supports. A fused
// multiply-add would round a complex product differently from the host:
//     nvcc -ptx -arch=compute_60 --fmad=false -o floats.ptx floats.cu

typedef unsigned long long u64;

enum { Sum = 1, Product, Min, Max };

struct F16 {
    unsigned short bits;

    __device__ explicit F16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
    __device__ float wide() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

// Cards before compute capability 8.0 have no instruction for this type.
struct Bf16 {
    unsigned short bits;

    __device__ explicit Bf16(float value) {
        const unsigned all = __float_as_uint(value);
        bits = value != value ? 0x7fc0 : (all + 0x7fff + (all >> 16 & 1)) >> 16;
    }
    __device__ float wide() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class T> struct Complex { T re, im; };

template <class T> __device__ T calculate(int op, T left, T right) {
    const float a = left.wide(), b = right.wide();
    if (op == Sum || op == Product) return T(op == Sum ? a + b : a * b);
    return (op == Min ? b < a : b > a) || a != a ? right : left;
}
template <class T> __device__ Complex<T> calculate(int op, Complex<T> a, Complex<T> b) {
    if (op == Sum) return {a.re + b.re, a.im + b.im};
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

__device__ inline float divide(float sum, u64 ranks) { return sum / float(ranks); }
__device__ inline double divide(double sum, u64 ranks) { return sum / double(ranks); }
template <class T> __device__ T divide(T sum, u64 ranks) { return T(divide(sum.wide(), ranks)); }
template <class T> __device__ Complex<T> divide(Complex<T> sum, u64 ranks) {
    return {divide(sum.re, ranks), divide(sum.im, ranks)};
}

#define EACH(i, count)                                                                             \
    _Pragma("unroll 1")                                                                            \
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)

// `out` is one of `left` and `right`.
#define REDUCE(name, T)                                                                            \
    extern "C" __global__ void name(T *out, const T *left, const T *right, u64 count, u64 op) {    \
        EACH(i, count) out[i] = calculate(op, left[i], right[i]);                                  \
    }

#define DIVIDE(name, T)                                                                            \
    extern "C" __global__ void name(T *sums, u64 count, u64 ranks) {                               \
        EACH(i, count) sums[i] = divide(sums[i], ranks);                                           \
    }

REDUCE(reduce_f16, F16)
REDUCE(reduce_bf16, Bf16)
REDUCE(reduce_c32, Complex<float>)
REDUCE(reduce_c64, Complex<double>)
DIVIDE(divide_f16, F16)
DIVIDE(divide_bf16, Bf16)
DIVIDE(divide_f32, float)
DIVIDE(divide_f64, double)
DIVIDE(divide_c32, Complex<float>)
DIVIDE(divide_c64, Complex<double>)
