/* A checksum of many blocks of memory, on all threads. It shows whether weights have changed.
 *
 * Each word is mixed with a key that depends on its position, so that moving words changes the sum too. The products
 * are of 32-bit halves, which every vector unit has. The plain sum beside them catches any change of a single word.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define LANES 16
#define KEY_STEP 0x9E3779B97F4A7C15u

typedef void task_function(void *const *buffers, ptrdiff_t task, int thread);
typedef void parallel_for(task_function *function, void *const *buffers, ptrdiff_t tasks, int threads);

/* One task: a stretch of one block. */
struct piece {
    uint64_t block, start, bytes;
};

struct sums {
    uint64_t keys[LANES], mixed[LANES], plain[LANES];
};

static inline void add_row(struct sums *sums, const unsigned char *row) {
    for (int lane = 0; lane < LANES; lane++) {
        uint64_t word;
        memcpy(&word, row + lane * sizeof word, sizeof word);
        const uint64_t keyed = word ^ sums->keys[lane];
        sums->mixed[lane] += (uint64_t)(uint32_t)keyed * (uint32_t)(keyed >> 32);
        sums->plain[lane] += word;
        sums->keys[lane] += LANES * KEY_STEP;
    }
}

static void sum_piece(void *const *buffers, ptrdiff_t task, int thread) {
    const struct piece piece = ((const struct piece *)buffers[0])[task];
    const unsigned char *data = ((const unsigned char *const *)buffers[1])[piece.block] + piece.start;
    uint64_t *result = (uint64_t *)buffers[2] + 2 * task;
    (void)thread;

    struct sums sums = {{0}, {0}, {0}};
    for (int lane = 0; lane < LANES; lane++)
        sums.keys[lane] = (lane + 1) * KEY_STEP;

    unsigned char tail[LANES * sizeof(uint64_t)] = {0};
    size_t done = 0;
    for (; done + sizeof tail <= piece.bytes; done += sizeof tail)
        add_row(&sums, data + done);
    memcpy(tail, data + done, piece.bytes - done);
    add_row(&sums, tail);

    result[0] = result[1] = 0;
    for (int lane = 0; lane < LANES; lane++) {
        result[0] += sums.mixed[lane];
        result[1] += sums.plain[lane] * (2 * lane + 1);
    }
}

/* Writes two words of `results` for each piece. */
void kw_checksum(void *pieces, void *blocks, void *results, ptrdiff_t count, parallel_for *parallel, int threads) {
    void *const buffers[] = {pieces, blocks, results};
    parallel(sum_piece, buffers, count, threads);
}
