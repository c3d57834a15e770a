/* The whole model on the CPU: a plan for each layer, recorded as one sequence. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

struct kw_model {
    struct core core;
    kw_plan *plans[KERNEL_COUNT];
    unsigned char *arena, *constants;
    struct kw_step steps[KERNEL_COUNT];
    void *buffers[KERNEL_COUNT][MAX_BUFFERS];
    struct kw_binding bindings[KERNEL_COUNT][MAX_BUFFERS];
};

/* Points the layer's step at its tensors and sizes, and binds those that the caller gives at each run. */
static void record_layer(kw_model *model, size_t index) {
    const struct layer *layer = &kw_internal_network.layers[index];
    const kw_kernel *kernel = kw_kernel_at(index);
    struct kw_step *step = &model->steps[index];
    const struct layout *layout = &model->core.layout;
    void *scratch = model->arena + layout->offsets[FIRST_SCRATCH + index];
    *step = kw_internal_record(model->plans[index], &layout->geometries[index], scratch, model->buffers[index]);
    step->bindings = model->bindings[index];
    for (size_t i = 0; i < kernel->input_count + kernel->output_count; i++) {
        const struct place place = layer->tensors[i];
        if (place.where == IN_ARENA)
            step->buffers[i] = model->arena + layout->offsets[place.at];
        else if (place.where == IN_CONSTANTS)
            step->buffers[i] = model->constants + place.at;
        else
            model->bindings[index][step->binding_count++] = (struct kw_binding){.buffer = i, .array = place.at};
    }
}

static void record(kw_model *model) {
    for (size_t i = 0; i < KERNEL_COUNT; i++) record_layer(model, i);
}

static kw_status grow(struct core *core, size_t bytes) {
    kw_model *model = (kw_model *)core;
    void *arena = kw_internal_allocate(bytes);
    if (!arena) return KW_ERROR_MEMORY;
    free(model->arena);
    model->arena = arena;
    return KW_OK;
}

static kw_status build(kw_model *model, const unsigned char *payload, int threads) {
    const kw_options options = {.threads = threads};
    struct core *core = &model->core;
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        const void *pointers[MAX_BUFFERS];
        const kw_operands operands = kw_internal_layer_constants(i, payload, pointers);
        TRY(kw_create(kw_kernel_at(i), &operands, &options, &model->plans[i]));
        core->codes[i] = kw_internal_code(model->plans[i]);
    }
    if (!(model->constants = kw_internal_allocate(kw_internal_network.resident_bytes))) return KW_ERROR_MEMORY;
    memcpy(model->constants, payload, kw_internal_network.resident_bytes);
    core->threads = kw_internal_threads(model->plans[0]), core->scratch_alignment = ALIGNMENT, core->grow = grow;
    TRY(kw_internal_start(core));
    if (model->arena) record(model);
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

kw_status kw_model_reshape(kw_model *model, const size_t *const *shapes, char *message, size_t message_size) {
    TRY(kw_internal_reshape((struct core *)model, shapes, message, message_size));
    record(model);
    return KW_OK;
}

const kw_tensor *kw_model_input(const kw_model *model, size_t index) {
    return model && index < KW_MODEL_INPUTS ? &model->core.ports[index] : NULL;
}

const kw_tensor *kw_model_output(const kw_model *model, size_t index) {
    return model && index < KW_MODEL_OUTPUTS ? &model->core.ports[KW_MODEL_INPUTS + index] : NULL;
}

kw_status kw_model_run(kw_model *model, const void *const *inputs, void *const *outputs) {
    if (!model || !inputs || !outputs) return KW_ERROR_ARGUMENT;
    if (!model->arena) return KW_ERROR_NO_SHAPE;
    const kw_kernel signature = {
        .input_count = KW_MODEL_INPUTS,
        .inputs = model->core.ports,
        .output_count = KW_MODEL_OUTPUTS,
        .outputs = model->core.ports + KW_MODEL_INPUTS,
    };
    void *arrays[PORT_COUNT];
    TRY(kw_internal_arrays(&signature, inputs, outputs, arrays));
    const struct kw_sequence sequence = {.steps = model->steps, .step_count = KERNEL_COUNT};
    kw_run_sequence(&sequence, arrays, model->core.threads);
    return KW_OK;
}

void kw_model_destroy(kw_model *model) {
    if (!model) return;
    for (size_t i = 0; i < KERNEL_COUNT; i++) kw_destroy(model->plans[i]);
    free(model->arena);
    free(model->constants);
    free(model);
}
