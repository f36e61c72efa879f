// The work of host.rs. kernels.ptx is made from this file by CUDA 12.0:
//     nvcc -ptx -arch=compute_60 -o kernels.ptx kernels.cu

typedef unsigned long long u64;

constexpr unsigned BATCH = 32;
constexpr float LEARNING_RATE = 0.5f;

__device__ unsigned sample(unsigned number, unsigned index) {
    const unsigned mixed = (number ^ index) * 0x9e3779b9u;
    return (mixed ^ mixed >> 15) * 0x85ebca6bu >> 24;
}

extern "C" __global__ void backward(float *gradients, const float *weights, u64 count, u64 first) {
#pragma unroll 1
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        unsigned total = 0;
#pragma unroll 1
        for (unsigned k = 0; k < BATCH; k++) total += sample(first + k, i);
        gradients[i] = weights[i] - float(total) / BATCH;
    }
}

extern "C" __global__ void descend(float *weights, const float *gradients, u64 count) {
#pragma unroll 1
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        weights[i] -= LEARNING_RATE * gradients[i];
    }
}
