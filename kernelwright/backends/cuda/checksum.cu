// A block of 256 threads sums a hash of each word of one piece, which depends on the word's place.
typedef unsigned long long u64;
enum { THREADS = 256 };

struct Piece {
    const unsigned char *data;
    u64 bytes;
};

// It is one-to-one, so a change of one word always changes the sum.
static __device__ u64 hashed(unsigned word, unsigned place)
{
    u64 x = ((u64)place << 32 | word) * 0x9e3779b97f4a7c15ull;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93ull;
    return x ^ x >> 32;
}

extern "C" __global__ void checksum(const Piece *pieces, u64 *sums)
{
    __shared__ u64 totals[THREADS];
    const Piece piece = pieces[blockIdx.x];
    const unsigned words = (u64)piece.data % 4 ? 0 : piece.bytes / 4;
    u64 total = 0;
    for (unsigned i = threadIdx.x; i < words; i += THREADS) total += hashed(((const unsigned *)piece.data)[i], i);
    for (unsigned i = 4 * words + threadIdx.x; i < piece.bytes; i += THREADS) total += hashed(piece.data[i], i);

    totals[threadIdx.x] = total;
    for (unsigned half = THREADS / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) totals[threadIdx.x] += totals[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = totals[0];
}
