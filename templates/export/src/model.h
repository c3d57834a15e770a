/* The whole model: what its table and its runtime share. Layer i runs the library's kernel i. */
#ifndef KW_MODEL_H
#define KW_MODEL_H

#include "internal.h"
#include "sizes.h"

/* The ports are the caller's inputs followed by the outputs. The arena's blocks are the tensors between layers
 * followed by each layer's scratch. */
enum { PORT_COUNT = KW_MODEL_INPUTS + KW_MODEL_OUTPUTS, FIRST_SCRATCH = BLOCK_COUNT - KERNEL_COUNT };

/* Where a tensor is. The tensors between layers share one allocation, the arena, by lifetime. */
struct place {
    enum { IN_ARENA, IN_CONSTANTS, IN_CALLERS_ARRAY } where;
    size_t at; /* the number of a block, a byte offset in the graph's constants, or the number of a port */
};

struct layer {
    const char *label;                 /* starts a message about it */
    struct place tensors[MAX_BUFFERS]; /* its inputs, then its outputs */
    size_t constants[MAX_BUFFERS];     /* byte offsets in the payload */
};

/* A block starts where the highest of those below it ends. That holds for blocks of any sizes. */
struct block {
    size_t number, below_count;
    const size_t *below;
};

/* The weights file is a title, the payload, and the payload's Adler-32. */
struct network {
    char title[TITLE_BYTES];
    size_t payload_bytes;
    size_t resident_bytes; /* the graph's own constants, which start the payload */
    struct layer layers[KERNEL_COUNT];
    struct block stack[BLOCK_COUNT]; /* from the bottom of the arena up */
};

extern const struct network kw_internal_network;

/* Reads and checks the weights file. The caller frees *payload, even after a failure. */
kw_status kw_internal_read_weights(const char *path, unsigned char **payload);

/* A layer's constants within the payload. `pointers` has MAX_BUFFERS elements and must live as long as the result. */
kw_operands kw_internal_layer_constants(size_t layer, const unsigned char *payload, const void **pointers);

/* ---- Reshaping ---- */

/* Everything that follows from the inputs' shapes. */
struct layout {
    size_t shapes[PORT_COUNT][MAX_RANK], port_bytes[PORT_COUNT];
    struct geometry geometries[KERNEL_COUNT];
    uint64_t block_bytes[BLOCK_COUNT], offsets[BLOCK_COUNT];
};

/* Checks the network's rules, and sets the ports' shapes and bytes and the tensors' blocks. False if a rule fails. */
bool kw_internal_size_network(struct sizing *sizing, struct layout *layout);

/* What a model has on either back end. It is the model's first member. */
struct core {
    /* The back end sets these four. `grow` replaces the arena with one of that size, or fails and keeps it. */
    const struct code *codes[KERNEL_COUNT];
    int threads;
    size_t scratch_alignment;
    kw_status (*grow)(struct core *core, size_t bytes);

    size_t arena_bytes; /* 0 until the first reshape */
    kw_tensor ports[PORT_COUNT];
    struct layout layout, pending; /* a reshape fills `pending`, and copies it once nothing can fail */
};

/* Gives the core the ports as they were exported. If no input has an open size, it also does the reshape. */
kw_status kw_internal_start(struct core *core);

kw_status kw_internal_reshape(struct core *core, const size_t *const *shapes, char *message, size_t message_size);

#endif
