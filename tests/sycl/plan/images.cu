// Built with TEXEL and DIMENSIONS defined. The kernels hand their images to functions that are only
// declared at that point.
#ifndef TAGWIRE_BACKEND_CUDA
#error "the back end's macro is missing"
#endif

typedef tagwire::texture<TEXEL, DIMENSIONS> Texture;
typedef tagwire::surface<TEXEL, DIMENSIONS> Surface;

#define AT(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)
#define SIDE(axis) (gridDim.axis * blockDim.axis)

extern __device__ __noinline__ TEXEL sample_here(Texture image);
extern __device__ __noinline__ void reverse_here(Surface from, Surface to);

extern "C" __global__ void sample_all(Texture image, TEXEL *out) {
    out[AT(x) + SIDE(x) * (AT(y) + SIDE(y) * AT(z))] = sample_here(image);
}

extern "C" __global__ void sample_at(Texture image, float x, TEXEL *out) { *out = image.read(x); }

extern "C" __global__ void reverse(Surface from, Surface to) { reverse_here(from, to); }

__device__ TEXEL sample_here(Texture image) {
    return image.read(AT(x) + 0.5f, AT(y) + 0.5f, AT(z) + 0.5f);
}

__device__ void reverse_here(Surface from, Surface to) {
    TEXEL texel = from.read(AT(x), AT(y), AT(z));
    to.write(texel, SIDE(x) - 1 - AT(x), SIDE(y) - 1 - AT(y), SIDE(z) - 1 - AT(z));
}
