/* The whole model on the CPU: a plan for each layer, recorded as one sequence for each stage. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

struct kw_model {
    struct core core;
    kw_plan *plans[KERNEL_COUNT];
    unsigned char *allocations[ALLOCATION_COUNT], *constants;
    struct span recorded; /* the layers that `sequence` has */
    struct kw_sequence sequence;
    struct kw_step steps[KERNEL_COUNT];
    void *buffers[KERNEL_COUNT][MAX_BUFFERS];
    struct kw_binding bindings[KERNEL_COUNT][MAX_BUFFERS];
};

/* Points the layer's step at its tensors and sizes, and binds those that the caller gives at each run. */
static void record_layer(kw_model *model, size_t index, struct kw_step *step) {
    const struct layer *layer = &kw_internal_network.layers[index];
    const kw_kernel *kernel = kw_kernel_at(index);
    unsigned char *arena = model->allocations[ARENA];
    const struct layout *layout = &model->core.layout;
    void *scratch = arena + layout->offsets[FIRST_SCRATCH + index];
    *step = kw_internal_record(model->plans[index], &layout->geometries[index], scratch, model->buffers[index]);
    step->bindings = model->bindings[index];
    for (size_t i = 0; i < kernel->input_count + kernel->output_count; i++) {
        const struct place place = layer->tensors[i];
        if (place.where == IN_ARENA)
            step->buffers[i] = arena + layout->offsets[place.at];
        else if (place.where == IN_CONSTANTS)
            step->buffers[i] = model->constants + place.at;
        else if (place.where == IN_ALLOCATION)
            step->buffers[i] = model->allocations[place.at];
        else
            model->bindings[index][step->binding_count++] = (struct kw_binding){.buffer = i, .array = place.at};
    }
}

static void record(kw_model *model, struct span layers) {
    model->recorded = layers;
    model->sequence = (struct kw_sequence){.steps = model->steps};
    for (size_t i = layers.first; i < layers.end; i++)
        if (!model->core.layout.skipped[i]) record_layer(model, i, &model->steps[model->sequence.step_count++]);
}

static kw_status grow(struct core *core, size_t allocation, size_t bytes) {
    kw_model *model = (kw_model *)core;
    void *memory = kw_internal_allocate(bytes);
    if (!memory) return KW_ERROR_MEMORY;
    kw_internal_free(model->allocations[allocation]);
    model->allocations[allocation] = memory;
    return KW_OK;
}

/* A model that reads no sizes stays as the last reshape recorded it. */
static kw_status launch(struct core *core, struct span layers, const void *arrays) {
    kw_model *model = (kw_model *)core;
    if (ALLOCATION_COUNT > 1 || memcmp(&layers, &model->recorded, sizeof layers)) record(model, layers);
    kw_run_sequence(&model->sequence, arrays, core->threads);
    return KW_OK;
}

static kw_status read_allocation(struct core *core, size_t allocation, void *destination, size_t bytes) {
    memcpy(destination, ((kw_model *)core)->allocations[allocation], bytes);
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
    core->launch = launch, core->read = read_allocation;
    TRY(kw_internal_start(core));
    if (core->has_shapes) record(model, kw_internal_network.stages->layers);
    return KW_OK;
}

kw_status kw_model_create_from_memory(const void *weights, size_t bytes, int threads, kw_model **result) {
    if (!result) return KW_ERROR_ARGUMENT;
    *result = NULL;
    const unsigned char *payload;
    TRY(kw_internal_find_payload(weights, bytes, &payload));
    kw_model *model = calloc(1, sizeof *model);
    const kw_status status = model ? build(model, payload, threads) : KW_ERROR_MEMORY;
    if (status)
        kw_model_destroy(model);
    else
        *result = model;
    return status;
}

kw_status kw_model_create(const char *weights_path, int threads, kw_model **result) {
    if (!result) return KW_ERROR_ARGUMENT;
    *result = NULL;
    void *weights = NULL;
    size_t bytes = 0;
    kw_status status = kw_internal_read_weights(weights_path, &weights, &bytes);
    if (!status) status = kw_model_create_from_memory(weights, bytes, threads, result);
    kw_internal_free(weights);
    return status;
}

kw_status kw_model_reshape(kw_model *model, const size_t *const *shapes, char *message, size_t message_size) {
    TRY(kw_internal_reshape((struct core *)model, shapes, message, message_size));
    record(model, kw_internal_network.stages->layers);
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
    if (!model->core.has_shapes) return KW_ERROR_NO_SHAPE;
    /* The caller has no array for an output that the model holds. An empty one stands in for it in the checks. */
    kw_tensor tensors[KW_MODEL_OUTPUTS];
    void *given[KW_MODEL_OUTPUTS], *arrays[PORT_COUNT];
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        const bool held = is_held(i);
        if (held && outputs[i]) return KW_ERROR_ARGUMENT;
        tensors[i] = held ? kw_model_outputs[i] : model->core.ports[KW_MODEL_INPUTS + i];
        given[i] = held ? model->allocations[ARENA] : outputs[i];
    }
    const kw_kernel signature = {
        .input_count = KW_MODEL_INPUTS,
        .inputs = model->core.ports,
        .output_count = KW_MODEL_OUTPUTS,
        .outputs = tensors,
    };
    TRY(kw_internal_arrays(&signature, inputs, given, arrays));
    return kw_internal_run(&model->core, arrays);
}

kw_status kw_model_read_output(kw_model *model, size_t index, void *array) {
    if (!model || !is_held(index)) return KW_ERROR_ARGUMENT;
    const size_t bytes = kw_model_output(model, index)->bytes;
    if (!bytes) return KW_OK;
    if (!array) return KW_ERROR_ARGUMENT;
    return read_allocation(&model->core, kw_internal_network.held_outputs[index], array, bytes);
}

const char *kw_model_message(const kw_model *model) { return model ? model->core.message : ""; }

void kw_model_destroy(kw_model *model) {
    if (!model) return;
    for (size_t i = 0; i < KERNEL_COUNT; i++) kw_destroy(model->plans[i]);
    for (size_t i = 0; i < ALLOCATION_COUNT; i++) kw_internal_free(model->allocations[i]);
    kw_internal_free(model->constants);
    free(model);
}
