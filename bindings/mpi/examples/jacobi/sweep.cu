// One sweep of a tile, as host.rs makes it. The halo and the rim hold north, south, west and east.
//
// sweep.ptx is made from this file by CUDA 12.0:
//     nvcc -ptx -arch=compute_60 -o sweep.ptx sweep.cu

typedef unsigned long long u64;

extern "C" __global__ void sweep(const double *cells, double *next, const double *halo, double *rim,
                                 u64 *change, u64 height, u64 width) {
    double largest = 0;
#pragma unroll 1
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < height * width;
         i += gridDim.x * blockDim.x) {
        const u64 y = i / width, x = i % width;
        const u64 north = x, south = width + x, west = 2 * width + y, east = west + height;
        const double above = y > 0 ? cells[i - width] : halo[north];
        const double below = y + 1 < height ? cells[i + width] : halo[south];
        const double left = x > 0 ? cells[i - 1] : halo[west];
        const double right = x + 1 < width ? cells[i + 1] : halo[east];
        const double value = next[i] = (above + below + left + right) * 0.25;
        largest = fmax(largest, fabs(value - cells[i]));
        if (y == 0) rim[north] = value;
        if (y + 1 == height) rim[south] = value;
        if (x == 0) rim[west] = value;
        if (x + 1 == width) rim[east] = value;
    }
    // Numbers that are not negative have the same order as their bits.
    atomicMax(change, u64(__double_as_longlong(largest)));
}
