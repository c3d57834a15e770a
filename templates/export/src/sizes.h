/* The arithmetic of open sizes, which the generated tables call. It has 64 bits, and notes any overflow. */
#ifndef KW_SIZES_H
#define KW_SIZES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The state of one reshape. */
struct sizing {
    const int64_t *lengths; /* of every axis of every input, in order, and then those read from the data */
    const char *layer;      /* starts a message; "" outside a kernel's own rules */
    bool overflowed;        /* once it is set, results mean nothing and no rule holds */
    char *message;
    size_t message_size;
};

enum relation { EQUAL, AT_LEAST, AT_MOST };

/* Division rounds down, and a remainder has the divisor's sign. A divisor of 0 gives 0; a rule refuses such sizes. */
typedef int64_t binary_function(struct sizing *sizing, int64_t a, int64_t b);
binary_function kw_size_add, kw_size_multiply, kw_size_quotient, kw_size_remainder, kw_size_min, kw_size_max;

/* With these two, a kernel divides by a size: x / divisor is x * multiplier >> (31 + shift) for x below 2^31. */
int64_t kw_size_multiplier(struct sizing *sizing, int64_t divisor);
int64_t kw_size_shift(struct sizing *sizing, int64_t divisor);

/* A value that does not fit counts as an overflow. */
size_t kw_size_to_size_t(struct sizing *sizing, int64_t value);
int32_t kw_size_to_int32_t(struct sizing *sizing, int64_t value);

/* Whether a rule holds. If not, the message is `demand`, which ends in words such as "must be at least ", and the
 * two numbers. */
bool kw_size_holds(struct sizing *sizing, int64_t value, enum relation relation, int64_t limit, const char *demand);

#endif
