/* Reshaping a model: from its inputs' shapes to its outputs' shapes, its kernels' sizes and its arena. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

static bool has_shapes(const struct core *core, const size_t *const *shapes) {
    for (int i = 0; i < KW_MODEL_INPUTS; i++)
        for (size_t axis = 0; axis < kw_model_inputs[i].rank; axis++)
            if (shapes[i][axis] != core->layout.shapes[i][axis]) return false;
    return core->arena_bytes > 0;
}

/* Checks the network's rules and then each kernel's own, and fills in all but the offsets. */
static bool compute_sizes(const struct core *core, struct sizing *sizing, struct layout *layout) {
    if (!kw_internal_size_network(sizing, layout)) return false;
    for (size_t i = 0; i < KERNEL_COUNT && !sizing->overflowed; i++) {
        const struct code *code = core->codes[i];
        struct geometry *geometry = &layout->geometries[i];
        size_t offsets[MAX_BUFFERS];
        sizing->layer = kw_internal_network.layers[i].label;
        *geometry = code->geometry;
        if (code->resize && !code->resize(sizing, geometry)) return false;
        layout->block_bytes[FIRST_SCRATCH + i] =
            lay_out_scratch(code, geometry, core->threads, core->scratch_alignment, offsets);
    }
    if (sizing->overflowed)
        snprintf(sizing->message, sizing->message_size, "%sa size overflows; use smaller inputs", sizing->layer);
    return !sizing->overflowed;
}

/* Sets each block's offset, and returns the arena's size, which is at least 1. */
static uint64_t stack_blocks(struct layout *layout) {
    uint64_t top = 1;
    for (size_t i = 0; i < BLOCK_COUNT; i++) {
        const struct block *block = &kw_internal_network.stack[i];
        uint64_t start = 0;
        for (size_t j = 0; j < block->below_count; j++) {
            const uint64_t end = layout->offsets[block->below[j]] + layout->block_bytes[block->below[j]];
            if (end > start) start = end;
        }
        start = layout->offsets[block->number] = round_up(start, ARENA_ALIGNMENT);
        if (start + layout->block_bytes[block->number] > top) top = start + layout->block_bytes[block->number];
    }
    return top;
}

kw_status kw_internal_reshape(struct core *core, const size_t *const *shapes, char *message, size_t message_size) {
    if (!message) message_size = 0;
    snprintf(message, message_size, "%s", kw_status_text(KW_ERROR_ARGUMENT));
    if (!core || !shapes) return KW_ERROR_ARGUMENT;
    int64_t lengths[PORT_COUNT * MAX_RANK], *next = lengths;
    for (int i = 0; i < KW_MODEL_INPUTS; i++) {
        if (kw_model_inputs[i].rank && !shapes[i]) return KW_ERROR_ARGUMENT;
        /* A negative number that was converted to size_t gets its sign back, for the message. */
        for (size_t axis = 0; axis < kw_model_inputs[i].rank; axis++) *next++ = (ptrdiff_t)shapes[i][axis];
    }
    if (message_size) message[0] = 0;
    if (has_shapes(core, shapes)) return KW_OK;

    struct sizing sizing = {.lengths = lengths, .layer = "", .message = message, .message_size = message_size};
    if (!compute_sizes(core, &sizing, &core->pending)) return KW_ERROR_SHAPE;
    const uint64_t bytes = stack_blocks(&core->pending);
    if (bytes > core->arena_bytes) {
        const kw_status status = bytes > PTRDIFF_MAX ? KW_ERROR_MEMORY : core->grow(core, (size_t)bytes);
        if (status) {
            snprintf(message, message_size, "these shapes need an arena of %" PRIu64 " bytes: %s", bytes,
                     kw_status_text(status));
            return status;
        }
        core->arena_bytes = (size_t)bytes;
    }
    core->layout = core->pending;
    for (size_t i = 0; i < PORT_COUNT; i++) {
        core->ports[i].shape = core->layout.shapes[i];
        core->ports[i].bytes = core->layout.port_bytes[i];
    }
    return KW_OK;
}

kw_status kw_internal_start(struct core *core) {
    const size_t *shapes[PORT_COUNT] = {0};
    bool open = false;
    for (int i = 0; i < KW_MODEL_INPUTS; i++) {
        core->ports[i] = kw_model_inputs[i];
        shapes[i] = kw_model_inputs[i].shape;
        open |= !kw_model_inputs[i].bytes;
    }
    memcpy(core->ports + KW_MODEL_INPUTS, kw_model_outputs, sizeof kw_model_outputs);
    return open ? KW_OK : kw_internal_reshape(core, shapes, NULL, 0);
}
