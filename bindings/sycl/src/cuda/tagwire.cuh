// The types that CUDA kernels take tagwire-sycl's local and image accessors as.
#ifndef TAGWIRE_BACKEND_CUDA
#define TAGWIRE_BACKEND_CUDA 1

namespace tagwire {

// A part of the block's dynamic shared memory. It cannot arrive as a plain pointer, because the
// compiler takes every pointer parameter of a kernel to be a global address.
template <typename T> struct local_accessor {
    unsigned offset, bytes;

    __device__ T *get_native() const {
        extern __shared__ __align__(128) unsigned char tagwire_local_memory[];
        return reinterpret_cast<T *>(tagwire_local_memory + offset);
    }
    __device__ operator T *() const { return get_native(); }
    __device__ unsigned size() const { return bytes / sizeof(T); }
};

// The bits of four half-precision numbers. Unlike cuda_fp16.h, this needs no toolkit.
typedef ushort4 half4;

namespace detail {

// What the texture unit gives for a T, and the way back.
template <typename T> struct fetched {
    typedef T type;
    __device__ static T narrow(T texel) { return texel; }
};

template <> struct fetched<half4> {
    typedef float4 type;
    __device__ static unsigned short narrow(float number) {
        unsigned short bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
        return bits;
    }
    __device__ static half4 narrow(float4 texel) {
        return make_ushort4(narrow(texel.x), narrow(texel.y), narrow(texel.z), narrow(texel.w));
    }
};

} // namespace detail

// A sampled image. The centre of the first texel is at 0.5, unless coordinates are normalized.
template <typename T, int Dimensions> struct texture {
    cudaTextureObject_t handle;

    __device__ T read(float x, float y = 0, float z = 0) const {
        typedef typename detail::fetched<T>::type wide;
        return detail::fetched<T>::narrow(Dimensions == 1   ? tex1D<wide>(handle, x)
                                          : Dimensions == 2 ? tex2D<wide>(handle, x, y)
                                                            : tex3D<wide>(handle, x, y, z));
    }
};

// An unsampled image. Coordinates count texels, and must be inside it.
template <typename T, int Dimensions> struct surface {
    cudaSurfaceObject_t handle;

    __device__ T read(int x, int y = 0, int z = 0) const {
        x *= sizeof(T);
        return Dimensions == 1   ? surf1Dread<T>(handle, x)
               : Dimensions == 2 ? surf2Dread<T>(handle, x, y)
                                 : surf3Dread<T>(handle, x, y, z);
    }
    __device__ void write(T texel, int x, int y = 0, int z = 0) const {
        x *= sizeof(T);
        if (Dimensions == 1) surf1Dwrite(texel, handle, x);
        if (Dimensions == 2) surf2Dwrite(texel, handle, x, y);
        if (Dimensions == 3) surf3Dwrite(texel, handle, x, y, z);
    }
};

} // namespace tagwire

#endif
