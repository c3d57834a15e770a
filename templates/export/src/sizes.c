/* The arithmetic of open sizes. It gives the same numbers as the Python runtime's. */
#include "sizes.h"

#include <inttypes.h>
#include <stdio.h>

static int64_t overflow(struct sizing *sizing) {
    sizing->overflowed = true;
    return 0;
}

int64_t kw_size_add(struct sizing *sizing, int64_t a, int64_t b) {
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? overflow(sizing) : sum;
}

int64_t kw_size_multiply(struct sizing *sizing, int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? overflow(sizing) : product;
}

/* Whether C's quotient, which rounds toward zero, is one above the floor. */
static bool rounds_up(int64_t a, int64_t b) { return a % b && (a < 0) != (b < 0); }

int64_t kw_size_quotient(struct sizing *sizing, int64_t a, int64_t b) {
    if (b == 0 || b == -1) return kw_size_multiply(sizing, a, b); /* INT64_MIN / -1 would trap */
    return a / b - rounds_up(a, b);
}

int64_t kw_size_remainder(struct sizing *sizing, int64_t a, int64_t b) {
    (void)sizing;
    if (b == 0 || b == -1) return 0;
    return a % b + (rounds_up(a, b) ? b : 0);
}

int64_t kw_size_min(struct sizing *sizing, int64_t a, int64_t b) {
    (void)sizing;
    return a < b ? a : b;
}

int64_t kw_size_max(struct sizing *sizing, int64_t a, int64_t b) {
    (void)sizing;
    return a > b ? a : b;
}

int64_t kw_size_shift(struct sizing *sizing, int64_t divisor) {
    (void)sizing;
    return divisor > 1 ? 64 - __builtin_clzll((uint64_t)divisor - 1) : 0;
}

/* The multiplier has 32 bits, of which the top one is set. It is wrapped into an int32. */
int64_t kw_size_multiplier(struct sizing *sizing, int64_t divisor) {
    const int64_t shift = kw_size_shift(sizing, divisor);
    if (shift > 32) return overflow(sizing);
    return (int64_t)((UINT64_C(1) << (31 + shift)) / (uint64_t)(divisor > 1 ? divisor : 1)) + 1 - (INT64_C(1) << 32);
}

size_t kw_size_to_size_t(struct sizing *sizing, int64_t value) {
    return (size_t)((uint64_t)value <= PTRDIFF_MAX ? value : overflow(sizing));
}

int32_t kw_size_to_int32_t(struct sizing *sizing, int64_t value) {
    return (int32_t)(INT32_MIN <= value && value <= INT32_MAX ? value : overflow(sizing));
}

bool kw_size_holds(struct sizing *sizing, int64_t value, enum relation relation, int64_t limit, const char *demand) {
    if (sizing->overflowed) {
        snprintf(sizing->message, sizing->message_size, "%s%s%" PRId64 ", but computing it overflows 64 bits",
                 sizing->layer, demand, limit);
        return false;
    }
    if (relation == EQUAL ? value == limit : relation == AT_LEAST ? value >= limit : value <= limit) return true;
    snprintf(sizing->message, sizing->message_size, "%s%s%" PRId64 ", not %" PRId64, sizing->layer, demand, limit,
             value);
    return false;
}
