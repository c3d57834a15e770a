/* The whole model on the CPU: a plan for each layer, recorded as one sequence. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

struct kw_model {
    kw_plan *plans[KERNEL_COUNT];
    unsigned char *arena;
    struct kw_step steps[KERNEL_COUNT];
    void *buffers[KERNEL_COUNT][MAX_BUFFERS];
    struct kw_binding bindings[KERNEL_COUNT][MAX_BUFFERS];
};

/* Points the layer's step at its tensors in the arena, and binds those that the caller gives at each run. */
static void record_layer(kw_model *model, size_t index) {
    const struct layer *layer = &kw_internal_network.layers[index];
    const kw_kernel *kernel = kw_kernel_at(index);
    struct kw_step *step = &model->steps[index];
    *step = kw_internal_record(model->plans[index], model->arena + layer->scratch, model->buffers[index]);
    step->bindings = model->bindings[index];
    for (size_t i = 0; i < kernel->input_count + kernel->output_count; i++) {
        const struct place place = layer->tensors[i];
        if (place.where == IN_ARENA)
            step->buffers[i] = model->arena + place.at;
        else
            model->bindings[index][step->binding_count++] = (struct kw_binding){.buffer = i, .array = place.at};
    }
}

static kw_status build(kw_model *model, const unsigned char *payload, int threads) {
    const kw_options options = {.threads = threads};
    size_t arena_bytes = 0;
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        const void *pointers[MAX_BUFFERS];
        const kw_operands operands = kw_internal_layer_constants(i, payload, pointers);
        TRY(kw_create(kw_kernel_at(i), &operands, &options, &model->plans[i]));
        arena_bytes = larger(arena_bytes, kw_internal_network.layers[i].scratch + kw_scratch_bytes(model->plans[i]));
    }
    if (!(model->arena = kw_internal_allocate(arena_bytes))) return KW_ERROR_MEMORY;
    memcpy(model->arena, payload, kw_internal_network.resident_bytes);
    for (size_t i = 0; i < KERNEL_COUNT; i++) record_layer(model, i);
    return KW_OK;
}

kw_status kw_model_create(const char *weights_path, int threads, kw_model **result) {
    if (result) *result = NULL;
    if (!weights_path || !result) return KW_ERROR_ARGUMENT;
    kw_model *model = calloc(1, sizeof *model);
    unsigned char *payload = NULL;
    kw_status status = model ? kw_internal_read_weights(weights_path, &payload) : KW_ERROR_MEMORY;
    if (!status) status = build(model, payload, threads);
    free(payload);
    if (status)
        kw_model_destroy(model);
    else
        *result = model;
    return status;
}

kw_status kw_model_run(kw_model *model, const void *const *inputs, void *const *outputs) {
    static const kw_kernel signature = {
        .input_count = KW_MODEL_INPUTS,
        .inputs = kw_model_inputs,
        .output_count = KW_MODEL_OUTPUTS,
        .outputs = kw_model_outputs,
    };
    if (!model || !inputs || !outputs) return KW_ERROR_ARGUMENT;
    void *arrays[KW_MODEL_INPUTS + KW_MODEL_OUTPUTS];
    TRY(kw_internal_arrays(&signature, inputs, outputs, arrays));
    const struct kw_sequence sequence = {.steps = model->steps, .step_count = KERNEL_COUNT};
    kw_run_sequence(&sequence, arrays, kw_internal_threads(model->plans[0]));
    return KW_OK;
}

void kw_model_destroy(kw_model *model) {
    if (!model) return;
    for (size_t i = 0; i < KERNEL_COUNT; i++) kw_destroy(model->plans[i]);
    free(model->arena);
    free(model);
}
