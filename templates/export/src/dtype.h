/* What the runtime and the self-test know of an element type. config.h lists these by kw_dtype. */
#ifndef KW_DTYPE_H
#define KW_DTYPE_H

#include <stddef.h>
#include <stdint.h>

struct dtype {
    size_t bytes;
    int fraction_bits; /* of a float, below its sign and exponent; 0 for an integer */
    int64_t low;       /* with `high`, an integer's range */
    uint64_t high;
};

#endif
