/* The whole model: what its table and its runtime share. Layer i runs the library's kernel i. */
#ifndef KW_MODEL_H
#define KW_MODEL_H

#include "internal.h"
#include "sizes.h"

/* The ports are the caller's inputs followed by the outputs. The arena's blocks are the tensors between layers
 * followed by each layer's scratch. */
enum { PORT_COUNT = KW_MODEL_INPUTS + KW_MODEL_OUTPUTS, FIRST_SCRATCH = BLOCK_COUNT - KERNEL_COUNT };

/* Where a tensor is. The tensors between layers share one allocation, the arena, by lifetime. One that outlives its
 * stage has an allocation of its own, so it survives when the next stage makes the arena grow. */
enum { ARENA = 0 };
struct place {
    enum { IN_ARENA, IN_CONSTANTS, IN_CALLERS_ARRAY, IN_ALLOCATION } where;
    size_t at; /* the number of a block, a byte offset in the graph's constants, a port or an allocation */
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

/* An allocation with `count` 64-bit integers, which are the sizes from lengths[first] on. */
struct readout {
    size_t allocation, first, count;
};

struct span {
    size_t first, end;
};

struct layout;

/* Layers that run as one sequence. Only a model whose sizes depend on the data has more than one stage: the host reads
 * those sizes when a stage has ended, and then lays out the next. */
struct stage {
    struct span layers, stack, allocations;
    /* Checks its rules, and sets the ports, blocks and allocations that it sizes. False if a rule fails. */
    bool (*size)(struct sizing *sizing, struct layout *layout);
    size_t readout_count;
    const struct readout *readouts;
};

/* The weights file is a title, the payload, and the payload's Adler-32. */
struct network {
    char title[TITLE_BYTES];
    size_t payload_bytes;
    size_t resident_bytes; /* the graph's own constants, which start the payload */
    struct layer layers[KERNEL_COUNT];
    struct block stack[BLOCK_COUNT]; /* for each stage, from the bottom of the arena up */
    struct stage stages[STAGE_COUNT];
    size_t held_outputs[KW_MODEL_OUTPUTS]; /* the allocation of each whose shape depends on the data, or else 0 */
};

extern const struct network kw_internal_network;

/* Whether the model holds that output. The first test shows a compiler that a model with only an arena holds none. */
static inline bool is_held(size_t output) {
    return ALLOCATION_COUNT > 1 && output < KW_MODEL_OUTPUTS && kw_internal_network.held_outputs[output];
}

/* Reads the weights file. The caller gives *weights to kw_internal_free, even after a failure. */
kw_status kw_internal_read_weights(const char *path, void **weights, size_t *bytes);

/* Checks a weights file's content, and finds the payload in it. */
kw_status kw_internal_find_payload(const void *weights, size_t bytes, const unsigned char **payload);

/* A layer's constants within the payload. `pointers` has MAX_BUFFERS elements and must live as long as the result. */
kw_operands kw_internal_layer_constants(size_t layer, const unsigned char *payload, const void **pointers);

/* ---- Reshaping ---- */

/* Everything that follows from the inputs' shapes, and from the sizes that were read from the data. */
struct layout {
    int64_t lengths[SYMBOL_COUNT];
    size_t shapes[PORT_COUNT][MAX_RANK], port_bytes[PORT_COUNT];
    struct geometry geometries[KERNEL_COUNT];
    uint64_t block_bytes[BLOCK_COUNT], offsets[BLOCK_COUNT], allocation_bytes[ALLOCATION_COUNT];
    size_t skipped[KERNEL_COUNT]; /* 1 if the layer's outputs are empty */
};

/* What a model has on any back end. It is the model's first member. */
struct core {
    /* The back end sets these six. `grow` replaces an allocation with one of that size, or fails and keeps it.
     * `launch` runs layers of one stage on the caller's arrays. `read` waits for that, and copies the start of an
     * allocation. */
    const struct code *codes[KERNEL_COUNT];
    int threads;
    size_t scratch_alignment;
    kw_status (*grow)(struct core *core, size_t allocation, size_t bytes);
    kw_status (*launch)(struct core *core, struct span layers, const void *arrays);
    kw_status (*read)(struct core *core, size_t allocation, void *destination, size_t bytes);

    bool has_shapes;
    size_t allocated_bytes[ALLOCATION_COUNT];
    char message[1024]; /* why the last run failed */
    kw_tensor ports[PORT_COUNT];
    struct layout layout, pending; /* a reshape fills `pending`, and copies it once nothing can fail */
};

/* Gives the core the ports as they were exported. If no input has an open size, it also does the reshape. */
kw_status kw_internal_start(struct core *core);

kw_status kw_internal_reshape(struct core *core, const size_t *const *shapes, char *message, size_t message_size);

/* Runs the stages in turn, and lays out each after the first. `arrays` is for the back end's `launch`. */
kw_status kw_internal_run(struct core *core, const void *arrays);

#endif
