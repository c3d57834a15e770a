/* The self-test's expected results, in a fixed size.
 *
 * An output's sample is all of it or, if it is large, some windows of it. The sample is cut into stretches, and each
 * is stored as one sum with random weights. With random signs, a sum's error is about the norm of its elements' errors.
 */
#ifndef KW_CHECK_SAMPLES_H
#define KW_CHECK_SAMPLES_H

#include <math.h>

#include "arrays.h"

struct stretch {
    double sum;        /* of the finite elements */
    double non_finite; /* the others, as 1 for infinity, -1 for its negative and 2 for NaN */
    double bound;      /* how far `sum` may be off */
};

struct sample {
    struct {
        int64_t by_bits; /* whether an element counts as the unsigned integer that has its bits, folded into 32 */
        int64_t length, stretch_count, rank;
    } head;
    int64_t *windows; /* for each, its first element's offset, then a size and a stride for each axis */
    struct stretch *stretches;
};

static inline struct sample read_sample(FILE *file) {
    struct sample sample;
    read_exactly(file, &sample.head, sizeof sample.head);
    sample.windows = read_array(file);
    sample.stretches = read_array(file);
    return sample;
}

static inline void free_sample(struct sample sample) { free(sample.windows), free(sample.stretches); }

/* The offset in the output of the sample's index-th element. */
static inline size_t offset_of(const struct sample *sample, int64_t index) {
    for (const int64_t *window = sample->windows;; window += 1 + 2 * sample->head.rank) {
        int64_t offset = window[0], rest = index, length = 1;
        for (int64_t axis = sample->head.rank - 1; axis >= 0; axis--) {
            const int64_t size = window[1 + 2 * axis], stride = window[2 + 2 * axis];
            offset += rest % size * stride, rest /= size, length *= size;
        }
        if (index < length) return (size_t)offset;
        index -= length;
    }
}

static inline int64_t stretch_start(const struct sample *sample, int64_t stretch) {
    return stretch * sample->head.length / sample->head.stretch_count;
}

static inline uint64_t bits_at(const void *array, struct dtype dtype, size_t offset) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + offset * dtype.bytes, dtype.bytes);
    return bits;
}

static inline double value_of(uint64_t bits, struct dtype dtype) {
    const int sign_bit = 8 * (int)dtype.bytes - 1;
    const bool negative = bits >> sign_bit;
    if (!dtype.fraction_bits)
        return negative && dtype.low ? (double)(int64_t)(bits | (uint64_t)dtype.low) : (double)bits;
    const int top_exponent = (1 << (sign_bit - dtype.fraction_bits)) - 1;
    const int exponent = (int)(bits >> dtype.fraction_bits) & top_exponent;
    const uint64_t one = (uint64_t)1 << dtype.fraction_bits, fraction = bits & (one - 1);
    const int power = (exponent ? exponent : 1) - top_exponent / 2 - dtype.fraction_bits;
    if (exponent == top_exponent) return fraction ? NAN : negative ? -INFINITY : INFINITY;
    return ldexp(negative ? -1 : 1, power) * (double)(exponent ? one + fraction : fraction);
}

/* 128 to 255 with either sign, so that errors do not cancel and swapped elements show. */
static inline double weight(int64_t index) {
    const int64_t drawn = draw(1, index, 256);
    return (double)(drawn < 128 ? drawn - 255 : drawn);
}

/* How far the output's sum over a stretch is from the expected one; infinite if NaNs or infinities differ. */
static inline double stretch_error(const struct sample *sample, int64_t stretch, const kw_tensor *tensor,
                                   const void *output) {
    const struct dtype dtype = DTYPES[tensor->dtype];
    double sum = 0, non_finite = 0;
    for (int64_t i = stretch_start(sample, stretch); i < stretch_start(sample, stretch + 1); i++) {
        const uint64_t bits = bits_at(output, dtype, offset_of(sample, i));
        const double value = sample->head.by_bits ? (uint32_t)(bits + 2 * (bits >> 32)) : value_of(bits, dtype);
        if (isfinite(value))
            sum += weight(i) * value;
        else
            non_finite += weight(i) * (isnan(value) ? 2 : value > 0 ? 1 : -1);
    }
    const struct stretch *expected = &sample->stretches[stretch];
    return non_finite == expected->non_finite ? fabs(sum - expected->sum) : INFINITY;
}

/* Whether no poison is left in a float output that its sample does not cover. In an integer, poison is a value. */
static inline bool is_written(const struct sample *sample, const kw_tensor *tensor, const void *output) {
    const struct dtype dtype = DTYPES[tensor->dtype];
    const size_t length = tensor->bytes / dtype.bytes;
    if (!dtype.fraction_bits || length == (size_t)sample->head.length) return true;
    for (size_t i = 0; i < length; i++) {
        if (bits_at(output, dtype, i) != UINT64_MAX >> (64 - 8 * dtype.bytes)) continue;
        print_name(tensor->name);
        printf(" was not written at index %zu\n", i);
        return false;
    }
    return true;
}

#endif
