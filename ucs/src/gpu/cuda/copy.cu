// Makes many copies, of any length and alignment, in one launch. kernel.rs is the other half.
//
// copy.ptx is made from this file by CUDA 12.0, the oldest that Tagwire supports:
//     nvcc -ptx -arch=compute_60 -o copy.ptx copy.cu

typedef unsigned long long u64;

// Each word is a 48-bit address below 16 bits of the length: its low half in `from`.
struct Move { u64 from, to; };
template <int N> struct Moves { Move at[N]; };

// `from` and `to` are equally far from a multiple of the word's size.
template <class Word> __device__ void copy_words(const char *from, char *to, unsigned length) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    const unsigned head = min(length, unsigned(-u64(to) % sizeof(Word)));
    const unsigned words = (length - head) / sizeof(Word);
    const unsigned tail = head + words * sizeof(Word);
#pragma unroll 1
    for (unsigned i = thread; i < words; i += threads)
        ((Word *)(to + head))[i] = ((const Word *)(from + head))[i];
    if (thread < head) to[thread] = from[thread];
    if (thread < length - tail) to[tail + thread] = from[tail + thread];
}

// A row of the grid makes one move.
__device__ inline void copy(const Move move) {
    const u64 address = (1ull << 48) - 1;
    const char *from = (const char *)(move.from & address);
    char *to = (char *)(move.to & address);
    const unsigned length = move.from >> 48 | move.to >> 48 << 16;
    const unsigned skew = move.from ^ move.to;
    if (skew % 16 == 0) copy_words<uint4>(from, to, length);
    else if (skew % 4 == 0) copy_words<unsigned>(from, to, length);
    else copy_words<char>(from, to, length);
}

// With fewer than 16, the compiler would copy the parameters to local memory.
extern "C" __global__ void copy_few(const Moves<16> moves) { copy(moves.at[blockIdx.y]); }
extern "C" __global__ void copy_many(const Moves<256> moves) { copy(moves.at[blockIdx.y]); }
