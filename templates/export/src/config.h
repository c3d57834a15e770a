/* Stands in for config.h.mako, so that the C files can be checked in place. It is not exported. */
#ifndef KW_CONFIG_H
#define KW_CONFIG_H

#include "dtype.h"

enum { KERNEL_COUNT = 1, MAX_VARIANTS = 2, MAX_BUFFERS = 8, MAX_LAUNCHES = 2, ALIGNMENT = 64, TITLE_BYTES = 128 };
enum { MAX_EXTENTS = 4, BLOCK_COUNT = 2, MAX_RANK = 4, ARENA_ALIGNMENT = 64 };
enum { STAGE_COUNT = 2, ALLOCATION_COUNT = 2, SYMBOL_COUNT = 5 };

static const struct dtype DTYPES[] = {{.bytes = 4, .fraction_bits = 23}};

#define TEST_DATA_TITLE ""

#endif
