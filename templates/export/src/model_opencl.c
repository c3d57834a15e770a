/* The whole model on the caller's OpenCL queue: a plan for each layer, and one buffer as the arena. */
#include <stdlib.h>

#include "model.h"

struct kw_cl_model {
    struct core core;
    kw_cl_plan *plans[KERNEL_COUNT];
    cl_command_queue queue; /* the plans retain it */
    cl_mem allocations[ALLOCATION_COUNT], constants;
};

/* A new buffer that starts with `content`. Drivers allocate at a buffer's first use, so the write shows a lack of
 * memory now, and not in a run. */
static kw_status create_buffer(cl_command_queue queue, size_t bytes, const void *content, size_t content_bytes,
                               cl_mem *result) {
    cl_context context;
    cl_int error;
    TRY(status_of(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL)));
    const cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &error);
    TRY(status_of(error));
    if ((error = clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, content_bytes, content, 0, NULL, NULL)))
        clReleaseMemObject(buffer);
    else
        *result = buffer;
    return status_of(error);
}

static kw_status grow(struct core *core, size_t allocation, size_t bytes) {
    kw_cl_model *model = (kw_cl_model *)core;
    const cl_mem earlier = model->allocations[allocation];
    TRY(create_buffer(model->queue, bytes, "", 1, &model->allocations[allocation]));
    if (earlier) clReleaseMemObject(earlier);
    return KW_OK;
}

/* `arrays` holds the caller's inputs and then the outputs. */
static kw_status enqueue_layer(kw_cl_model *model, size_t index, const cl_mem *arrays) {
    const kw_kernel *kernel = kw_kernel_at(index);
    const struct layout *layout = &model->core.layout;
    cl_mem buffers[MAX_BUFFERS];
    size_t offsets[MAX_BUFFERS];
    for (size_t i = 0; i < kernel->input_count + kernel->output_count; i++) {
        const struct place place = kw_internal_network.layers[index].tensors[i];
        if (place.where == IN_ARENA)
            buffers[i] = model->allocations[ARENA], offsets[i] = layout->offsets[place.at];
        else if (place.where == IN_CONSTANTS)
            buffers[i] = model->constants, offsets[i] = place.at;
        else if (place.where == IN_ALLOCATION)
            buffers[i] = model->allocations[place.at], offsets[i] = 0;
        else
            buffers[i] = arrays[place.at], offsets[i] = 0;
    }
    const size_t block = FIRST_SCRATCH + index;
    const struct region scratch = {model->allocations[ARENA], layout->offsets[block], layout->block_bytes[block], NULL};
    return kw_internal_cl_run(model->plans[index], &layout->geometries[index], scratch, buffers,
                              buffers + kernel->input_count, offsets);
}

static kw_status launch(struct core *core, struct span layers, const void *arrays) {
    for (size_t i = layers.first; i < layers.end; i++)
        if (!core->layout.skipped[i]) TRY(enqueue_layer((kw_cl_model *)core, i, arrays));
    return KW_OK;
}

static kw_status read_allocation(struct core *core, size_t allocation, void *destination, size_t bytes) {
    const kw_cl_model *model = (kw_cl_model *)core;
    const cl_mem buffer = model->allocations[allocation];
    return status_of(clEnqueueReadBuffer(model->queue, buffer, CL_TRUE, 0, bytes, destination, 0, NULL, NULL));
}

static kw_status build(kw_cl_model *model, const unsigned char *payload, cl_command_queue queue,
                       const kw_cl_options *options) {
    const size_t resident_bytes = kw_internal_network.resident_bytes;
    struct core *core = &model->core;
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        const void *pointers[MAX_BUFFERS];
        const kw_operands operands = kw_internal_layer_constants(i, payload, pointers);
        TRY(kw_cl_create(kw_kernel_at(i), &operands, queue, options, &model->plans[i]));
        kw_internal_cl_count_with(model->plans[i], model->plans[0]);
        core->codes[i] = kw_internal_cl_code(model->plans[i]);
    }
    model->queue = queue;
    if (resident_bytes) TRY(create_buffer(queue, resident_bytes, payload, resident_bytes, &model->constants));
    core->threads = 1, core->scratch_alignment = kw_internal_cl_alignment(model->plans[0]), core->grow = grow;
    core->launch = launch, core->read = read_allocation;
    return kw_internal_start(core);
}

kw_status kw_cl_model_create_from_memory(const void *weights, size_t bytes, cl_command_queue queue,
                                         const kw_cl_options *options, kw_cl_model **result) {
    if (result) *result = NULL;
    if (!result || (options && options->variant)) return KW_ERROR_ARGUMENT;
    const unsigned char *payload;
    TRY(kw_internal_find_payload(weights, bytes, &payload));
    kw_cl_model *model = calloc(1, sizeof *model);
    const kw_status status = model ? build(model, payload, queue, options) : KW_ERROR_MEMORY;
    if (status)
        kw_cl_model_destroy(model);
    else
        *result = model;
    return status;
}

kw_status kw_cl_model_create(const char *weights_path, cl_command_queue queue, const kw_cl_options *options,
                             kw_cl_model **result) {
    if (result) *result = NULL;
    if (!result || (options && options->variant)) return KW_ERROR_ARGUMENT;
    void *weights = NULL;
    size_t bytes = 0;
    kw_status status = kw_internal_read_weights(weights_path, &weights, &bytes);
    if (!status) status = kw_cl_model_create_from_memory(weights, bytes, queue, options, result);
    kw_internal_free(weights);
    return status;
}

kw_status kw_cl_model_reshape(kw_cl_model *model, const size_t *const *shapes, char *message, size_t message_size) {
    return kw_internal_reshape((struct core *)model, shapes, message, message_size);
}

const kw_tensor *kw_cl_model_input(const kw_cl_model *model, size_t index) {
    return model && index < KW_MODEL_INPUTS ? &model->core.ports[index] : NULL;
}

const kw_tensor *kw_cl_model_output(const kw_cl_model *model, size_t index) {
    return model && index < KW_MODEL_OUTPUTS ? &model->core.ports[KW_MODEL_INPUTS + index] : NULL;
}

kw_status kw_cl_model_run(kw_cl_model *model, const cl_mem *inputs, const cl_mem *outputs) {
    if (!model || !inputs || !outputs) return KW_ERROR_ARGUMENT;
    if (!model->core.has_shapes) return KW_ERROR_NO_SHAPE;
    cl_mem arrays[PORT_COUNT];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) arrays[i] = inputs[i];
    for (int i = KW_MODEL_INPUTS; i < PORT_COUNT; i++) {
        arrays[i] = outputs[i - KW_MODEL_INPUTS];
        if (is_held(i - KW_MODEL_INPUTS) != (arrays[i] == NULL)) return KW_ERROR_ARGUMENT;
        for (int j = 0; arrays[i] && j < i; j++)
            if (arrays[i] == arrays[j]) return KW_ERROR_OVERLAP;
    }
    return kw_internal_run(&model->core, arrays);
}

kw_status kw_cl_model_read_output(kw_cl_model *model, size_t index, cl_mem buffer) {
    if (!model || !is_held(index)) return KW_ERROR_ARGUMENT;
    const cl_mem held = model->allocations[kw_internal_network.held_outputs[index]];
    const size_t bytes = kw_cl_model_output(model, index)->bytes;
    return bytes ? status_of(clEnqueueCopyBuffer(model->queue, held, buffer, 0, 0, bytes, 0, NULL, NULL)) : KW_OK;
}

const char *kw_cl_model_message(const kw_cl_model *model) { return model ? model->core.message : ""; }

void kw_cl_model_destroy(kw_cl_model *model) {
    if (!model) return;
    for (size_t i = 0; i < KERNEL_COUNT; i++) kw_cl_destroy(model->plans[i]);
    for (size_t i = 0; i < ALLOCATION_COUNT; i++)
        if (model->allocations[i]) clReleaseMemObject(model->allocations[i]);
    if (model->constants) clReleaseMemObject(model->constants);
    free(model);
}
