// The operations of builtin.rs, under the same numbers. cuda.rs runs them.
//
// reduce.ptx is made from this file by CUDA 12.0, the oldest that Tagwire supports:
//     nvcc -ptx -arch=compute_60 -o reduce.ptx reduce.cu

typedef unsigned long long u64;

enum { Sum = 1, Product, Min, Max, MinLoc, MaxLoc, BitAnd, BitOr, BitXor, And, Or, Xor };

template <class T> struct Located { T value, place; };

// Signed overflow is undefined, so integers are added and multiplied as unsigned ones.
template <class T> __device__ T calculate(int op, T a, T b) {
    switch (op) {
    case Sum: return u64(a) + u64(b);
    case Product: return u64(a) * u64(b);
    case BitAnd: return a & b;
    case BitOr: return a | b;
    case BitXor: return a ^ b;
    case And: return a && b;
    case Or: return a || b;
    default: return !a != !b;
    }
}
__device__ inline float calculate(int op, float a, float b) { return op == Sum ? a + b : a * b; }
__device__ inline double calculate(int op, double a, double b) { return op == Sum ? a + b : a * b; }

template <class T> __device__ bool beats(bool wants_least, T challenger, T holder) {
    return (wants_least ? challenger < holder : challenger > holder) || holder != holder;
}

// `out` is one of `left` and `right`.
template <class T> __device__ void reduce(T *out, const T *left, const T *right, u64 count, int op) {
#pragma unroll 1
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        if (op == MinLoc || op == MaxLoc) {
            const Located<T> a = ((const Located<T> *)left)[i], b = ((const Located<T> *)right)[i];
            const bool wins_tie = b.value == a.value && b.place < a.place;
            ((Located<T> *)out)[i] = beats(op == MinLoc, b.value, a.value) || wins_tie ? b : a;
        } else {
            const T a = left[i], b = right[i];
            out[i] = op == Min || op == Max ? (beats(op == Min, b, a) ? b : a) : calculate(op, a, b);
        }
    }
}

#define KERNEL(name, T)                                                                            \
    extern "C" __global__ void name(T *out, const T *left, const T *right, u64 count, u64 op) {    \
        reduce(out, left, right, count, op);                                                       \
    }

KERNEL(reduce_i8, signed char)
KERNEL(reduce_i16, short)
KERNEL(reduce_i32, int)
KERNEL(reduce_i64, long long)
KERNEL(reduce_u8, unsigned char)
KERNEL(reduce_u16, unsigned short)
KERNEL(reduce_u32, unsigned)
KERNEL(reduce_u64, u64)
KERNEL(reduce_f32, float)
KERNEL(reduce_f64, double)
