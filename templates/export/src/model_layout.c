/* Laying out a model: from its inputs' shapes, and the sizes that it reads from the data, to its outputs' shapes, its
 * kernels' sizes and its arena. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

static bool has_shapes(const struct core *core, const size_t *const *shapes) {
    for (int i = 0; i < KW_MODEL_INPUTS; i++)
        for (size_t axis = 0; axis < kw_model_inputs[i].rank; axis++)
            if (shapes[i][axis] != core->layout.shapes[i][axis]) return false;
    return core->has_shapes;
}

/* Checks the stage's rules and then each kernel's own, and fills in all but the offsets. */
static bool compute_sizes(const struct core *core, const struct stage *stage, struct sizing *sizing,
                          struct layout *layout) {
    if (!stage->size(sizing, layout)) return false;
    for (size_t i = stage->layers.first; i < stage->layers.end && !sizing->overflowed; i++) {
        layout->block_bytes[FIRST_SCRATCH + i] = 0;
        if (layout->skipped[i]) continue;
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

/* Sets each block's offset, and returns the arena's size. */
static uint64_t stack_blocks(const struct stage *stage, struct layout *layout) {
    uint64_t top = 0;
    for (size_t i = stage->stack.first; i < stage->stack.end; i++) {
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

/* An empty tensor needs an address too, so no allocation is empty. */
static kw_status reserve(struct core *core, size_t allocation, uint64_t bytes, const struct sizing *sizing) {
    if (!bytes) bytes = 1;
    if (bytes <= core->allocated_bytes[allocation]) return KW_OK;
    const kw_status status = bytes > PTRDIFF_MAX ? KW_ERROR_MEMORY : core->grow(core, allocation, (size_t)bytes);
    if (status)
        snprintf(sizing->message, sizing->message_size, "these shapes need %s of %" PRIu64 " bytes: %s",
                 allocation == ARENA ? "an arena" : "a tensor", bytes, kw_status_text(status));
    else
        core->allocated_bytes[allocation] = (size_t)bytes;
    return status;
}

static kw_status lay_out(struct core *core, const struct stage *stage, struct layout *layout, char *message,
                         size_t message_size) {
    struct sizing sizing = {.lengths = layout->lengths, .layer = "", .message = message, .message_size = message_size};
    if (!compute_sizes(core, stage, &sizing, layout)) return KW_ERROR_SHAPE;
    for (size_t i = stage->allocations.first; i < stage->allocations.end; i++)
        TRY(reserve(core, i, layout->allocation_bytes[i], &sizing));
    return reserve(core, ARENA, stack_blocks(stage, layout), &sizing);
}

/* An output whose shape depends on the data is as it was exported, except after a run that succeeded. */
static void show_ports(struct core *core, bool after_run) {
    for (int i = 0; i < PORT_COUNT; i++) {
        core->ports[i].shape = core->layout.shapes[i];
        core->ports[i].bytes = core->layout.port_bytes[i];
    }
    for (int i = 0; i < KW_MODEL_OUTPUTS && !after_run; i++)
        if (is_held(i)) core->ports[KW_MODEL_INPUTS + i] = kw_model_outputs[i];
}

kw_status kw_internal_reshape(struct core *core, const size_t *const *shapes, char *message, size_t message_size) {
    if (!message) message_size = 0;
    snprintf(message, message_size, "%s", kw_status_text(KW_ERROR_ARGUMENT));
    if (!core || !shapes) return KW_ERROR_ARGUMENT;
    int64_t *next = core->pending.lengths;
    for (int i = 0; i < KW_MODEL_INPUTS; i++) {
        if (kw_model_inputs[i].rank && !shapes[i]) return KW_ERROR_ARGUMENT;
        /* A negative number that was converted to size_t gets its sign back, for the message. */
        for (size_t axis = 0; axis < kw_model_inputs[i].rank; axis++) *next++ = (ptrdiff_t)shapes[i][axis];
    }
    if (message_size) message[0] = 0;
    if (!has_shapes(core, shapes)) {
        TRY(lay_out(core, kw_internal_network.stages, &core->pending, message, message_size));
        core->layout = core->pending, core->has_shapes = true;
    }
    show_ports(core, false);
    return KW_OK;
}

/* A value beyond every size, such as the end of an open slice, counts as the largest. */
static kw_status read_sizes(struct core *core, const struct readout *readout) {
    int64_t *lengths = core->layout.lengths + readout->first;
    TRY(core->read(core, readout->allocation, lengths, readout->count * sizeof *lengths));
    for (size_t i = 0; i < readout->count; i++)
        lengths[i] = lengths[i] > INT32_MAX ? INT32_MAX : lengths[i] < -INT32_MAX ? -INT32_MAX : lengths[i];
    return KW_OK;
}

kw_status kw_internal_run(struct core *core, const void *arrays) {
    core->message[0] = 0;
    show_ports(core, false);
    for (size_t i = 0; i < STAGE_COUNT; i++) {
        const struct stage *stage = &kw_internal_network.stages[i];
        if (i) TRY(lay_out(core, stage, &core->layout, core->message, sizeof core->message));
        TRY(core->launch(core, stage->layers, arrays));
        for (size_t j = 0; j < stage->readout_count; j++) TRY(read_sizes(core, &stage->readouts[j]));
    }
    show_ports(core, true);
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
