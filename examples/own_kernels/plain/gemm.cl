/* c = alpha * a * b + beta * c, for row-major matrices whose sizes are multiples of the tiles'.
 *
 * A work group of GROUP_N x GROUP_M items computes TILE_M x TILE_N outputs, TILE_K terms at a time.
 *   VECTOR_A, VECTOR_B     floats in one load from a and from b
 *   PAD                    floats between the rows of a's tile, which spread its stores over the banks
 *   STRIDED_M, STRIDED_N   whether an item's outputs lie a group apart, rather than side by side
 *   UNROLL                 terms in one pass of the inner loop
 *   PREFETCH               whether the next tiles are read into registers while these are multiplied
 */
#define ITEMS (GROUP_M * GROUP_N)
#define ROWS (TILE_M / GROUP_M)
#define COLUMNS (TILE_N / GROUP_N)
#define LOADS_A (TILE_M * TILE_K / (ITEMS * VECTOR_A))
#define LOADS_B (TILE_K * TILE_N / (ITEMS * VECTOR_B))

#define float1 float
#define PASTE(a, b) a##b
#define FLOATS(lanes) PASTE(float, lanes)
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(count) PRAGMA(unroll count)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

typedef union { FLOATS(VECTOR_A) all; float lane[VECTOR_A]; } vector_a;
typedef union { FLOATS(VECTOR_B) all; float lane[VECTOR_B]; } vector_b;

/* Where in its tile an item's i-th load starts, and its i-th row and column of outputs. */
#define AT_A(i) ((i * ITEMS + item) * VECTOR_A)
#define AT_B(i) ((i * ITEMS + item) * VECTOR_B)
#define ROW(i) (STRIDED_M ? i * GROUP_M + y : y * ROWS + i)
#define COLUMN(i) (STRIDED_N ? i * GROUP_N + x : x * COLUMNS + i)

#define READ_TILES(start)                                                                                          \
    EACH(i, LOADS_A)                                                                                               \
        next_a[i].all = *(__global const FLOATS(VECTOR_A) *)(a + AT_A(i) / TILE_K * k + start + AT_A(i) % TILE_K); \
    EACH(i, LOADS_B)                                                                                               \
        next_b[i].all = *(__global const FLOATS(VECTOR_B) *)(b + (start + AT_B(i) / TILE_N) * n + AT_B(i) % TILE_N);

__kernel __attribute__((reqd_work_group_size(GROUP_N, GROUP_M, 1)))
void gemm(int m, int n, int k, float alpha, __global const float *restrict a, __global const float *restrict b,
          float beta, __global float *restrict c)
{
    __local float tile_a[TILE_K][TILE_M + PAD] __attribute__((aligned(16)));
    __local float tile_b[TILE_K][TILE_N] __attribute__((aligned(16)));
    const int x = get_local_id(0), y = get_local_id(1), item = y * GROUP_N + x;
    const int left = get_group_id(0) * TILE_N, top = get_group_id(1) * TILE_M;
    a += top * k, b += left, c += top * n + left;

    float sums[ROWS][COLUMNS] = {{0}};
    vector_a next_a[LOADS_A];
    vector_b next_b[LOADS_B];
    if (PREFETCH) { READ_TILES(0) }
    for (int start = 0; start < k; start += TILE_K) {
        if (!PREFETCH) { READ_TILES(start) }
        EACH(i, LOADS_A) EACH(j, VECTOR_A) tile_a[AT_A(i) % TILE_K + j][AT_A(i) / TILE_K] = next_a[i].lane[j];
        EACH(i, LOADS_B) EACH(j, VECTOR_B) tile_b[AT_B(i) / TILE_N][AT_B(i) % TILE_N + j] = next_b[i].lane[j];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (PREFETCH && start + TILE_K < k) { READ_TILES(start + TILE_K) }

        UNROLLED(UNROLL)
        for (int term = 0; term < TILE_K; term++)
            EACH(i, ROWS) EACH(j, COLUMNS) sums[i][j] += tile_a[term][ROW(i)] * tile_b[term][COLUMN(j)];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    EACH(i, ROWS) EACH(j, COLUMNS) c[ROW(i) * n + COLUMN(j)] = alpha * sums[i][j] + beta * c[ROW(i) * n + COLUMN(j)];
}
