/* The whole model: what its table and its runtime share. Layer i runs the library's kernel i. */
#ifndef KW_MODEL_H
#define KW_MODEL_H

#include "internal.h"

/* Where a tensor is. The tensors between layers share one allocation, the arena, by lifetime. */
struct place {
    enum { IN_ARENA, IN_CALLERS_ARRAY } where;
    size_t at; /* a byte offset in the arena, or an index into the caller's inputs followed by the outputs */
};

struct layer {
    struct place tensors[MAX_BUFFERS]; /* its inputs, then its outputs */
    size_t constants[MAX_BUFFERS];     /* byte offsets in the payload */
    size_t scratch;                    /* the arena is free from this offset on while the layer runs */
};

/* The weights file is a title, the payload, and the payload's Adler-32. */
struct network {
    char title[TITLE_BYTES];
    size_t payload_bytes;
    size_t resident_bytes; /* the graph's own constants, which start both the payload and the arena */
    struct layer layers[KERNEL_COUNT];
};

extern const struct network kw_internal_network;

/* Reads and checks the weights file. The caller frees *payload, even after a failure. */
kw_status kw_internal_read_weights(const char *path, unsigned char **payload);

/* A layer's constants within the payload. `pointers` has MAX_BUFFERS elements and must live as long as the result. */
kw_operands kw_internal_layer_constants(size_t layer, const unsigned char *payload, const void **pointers);

static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }

#endif
