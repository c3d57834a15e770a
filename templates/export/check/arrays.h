/* The self-test's arrays. A data file stores a small one as it is, and a large one as the seed that generates it.
 * The exporter generates the same values with NumPy. Data files, like the processors that read them, are little-endian.
 */
#ifndef KW_CHECK_ARRAYS_H
#define KW_CHECK_ARRAYS_H

#include "../src/config.h"
#include "support.h"

static inline void read_exactly(FILE *file, void *to, size_t bytes) {
    require(fread(to, 1, bytes, file) == bytes, "the self-test's data file is cut short");
}

static inline FILE *open_data(const char *path) {
    char title[TITLE_BYTES];
    FILE *file = fopen(path, "rb");
    if (!file) perror(path);
    require(file, "run this from the project's folder");
    read_exactly(file, title, sizeof title);
    require(!strncmp(title, TEST_DATA_TITLE, sizeof title), "the self-test's data file is from another export");
    return file;
}

/* The index-th number of a seed's random sequence, from 0 to count - 1. `count` is at most 2^32. */
static inline int64_t draw(int64_t seed, int64_t index, int64_t count) {
    const uint32_t multiplier = 0x9E3779B1u;
    uint32_t mixed = (uint32_t)(seed + index) * multiplier;
    mixed = (mixed ^ mixed >> 15) * multiplier;
    mixed = (mixed ^ mixed >> 13) * multiplier;
    return (int64_t)(mixed * (uint64_t)count >> 32);
}

/* Values (low + draw) * 2^exponent. The exporter chooses these so that the dtype holds each value exactly. */
struct uniform {
    int64_t seed, low, count, exponent;
};

/* The bits of the index-th value. */
static inline uint64_t uniform_bits(const struct uniform *uniform, struct dtype dtype, int64_t index) {
    const int64_t whole = uniform->low + draw(uniform->seed, index, uniform->count);
    if (!dtype.fraction_bits || !whole) return (uint64_t)whole;
    const int sign_bit = 8 * (int)dtype.bytes - 1, bias = (1 << (sign_bit - dtype.fraction_bits - 1)) - 1;
    const uint64_t size = (uint64_t)llabs(whole);
    const int top = 63 - __builtin_clzll(size);
    const uint64_t fraction = (size ^ (uint64_t)1 << top) << (dtype.fraction_bits - top);
    const uint64_t exponent = (uint64_t)(top + uniform->exponent + bias);
    return (uint64_t)(whole < 0) << sign_bit | exponent << dtype.fraction_bits | fraction;
}

/* The inputs of an unpooling. Each element comes from a random position in its own window of the full-size tensor. */
struct pooling {
    int64_t relative; /* whether an index counts from the window's corner */
    struct pooling_axis {
        int64_t size, full_size, kernel, stride, pad, index_stride, seed;
    } axes[5]; /* in the order of the layout; an image's follow one of size 1 */
};

struct origin {
    int64_t offset; /* in the full-size tensor */
    int64_t index;  /* as the kernel takes it */
};

static inline int64_t clamp(int64_t value, int64_t end) { return value < 0 ? 0 : value < end ? value : end - 1; }

static inline struct origin origin_of(const struct pooling *pooling, int64_t element) {
    struct origin origin = {0, 0};
    int64_t rest = element, step = 1;
    for (int i = 4; i >= 0; i--) {
        const struct pooling_axis *axis = &pooling->axes[i];
        const int64_t start = rest % axis->size * axis->stride - axis->pad;
        const int64_t position = clamp(start + draw(axis->seed, element, axis->kernel), axis->full_size);
        origin.offset += position * step;
        origin.index += (pooling->relative ? clamp(position - start, axis->kernel) : position) * axis->index_stride;
        rest /= axis->size, step *= axis->full_size;
    }
    return origin;
}

enum array_kind { STORED, UNIFORM, POOLED_VALUES, POOLED_INDICES };

/* The file's next array, which the caller frees; NULL if it is empty. */
static inline void *read_array(FILE *file) {
    struct { int64_t kind, dtype, length; } head;
    read_exactly(file, &head, sizeof head);
    if (!head.length) return NULL;
    const struct dtype dtype = DTYPES[head.dtype];
    char *array = allocate(head.length * dtype.bytes);
    if (head.kind == STORED) {
        read_exactly(file, array, head.length * dtype.bytes);
        return array;
    }
    struct uniform uniform = {0};
    struct pooling pooling = {0};
    if (head.kind != POOLED_INDICES) read_exactly(file, &uniform, sizeof uniform);
    if (head.kind != UNIFORM) read_exactly(file, &pooling, sizeof pooling);
    for (int64_t i = 0; i < head.length; i++) {
        /* Pooled values go by their origin, so two that land on one output are equal and their order cannot matter. */
        const struct origin origin = head.kind == UNIFORM ? (struct origin){i, 0} : origin_of(&pooling, i);
        const uint64_t bits =
            head.kind == POOLED_INDICES ? (uint64_t)origin.index : uniform_bits(&uniform, dtype, origin.offset);
        memcpy(array + i * dtype.bytes, &bits, dtype.bytes);
    }
    return array;
}

#endif
