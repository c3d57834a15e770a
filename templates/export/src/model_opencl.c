/* The whole model on the caller's OpenCL queue: a plan for each layer, and one buffer as the arena. */
#include <stdlib.h>

#include "model.h"

struct kw_cl_model {
    kw_cl_plan *plans[KERNEL_COUNT];
    cl_mem arena;
};

static kw_status build(kw_cl_model *model, const unsigned char *payload, cl_command_queue queue,
                       const kw_cl_options *options) {
    const struct network *network = &kw_internal_network;
    size_t arena_bytes = 1;
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        const void *pointers[MAX_BUFFERS];
        const kw_operands operands = kw_internal_layer_constants(i, payload, pointers);
        TRY(kw_cl_create(kw_kernel_at(i), &operands, queue, options, &model->plans[i]));
        arena_bytes = larger(arena_bytes, network->layers[i].scratch + kw_cl_scratch_bytes(model->plans[i]));
    }
    cl_context context;
    cl_int error = clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    if (!error) model->arena = clCreateBuffer(context, CL_MEM_READ_WRITE, arena_bytes, NULL, &error);
    if (!error && network->resident_bytes)
        error = clEnqueueWriteBuffer(queue, model->arena, CL_TRUE, 0, network->resident_bytes, payload, 0, NULL, NULL);
    if (error) return KW_ERROR_OPENCL;
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        TRY(kw_cl_set_scratch(model->plans[i], model->arena, network->layers[i].scratch));
    return KW_OK;
}

kw_status kw_cl_model_create(const char *weights_path, cl_command_queue queue, const kw_cl_options *options,
                             kw_cl_model **result) {
    if (result) *result = NULL;
    if (!weights_path || !result || (options && options->variant)) return KW_ERROR_ARGUMENT;
    kw_cl_model *model = calloc(1, sizeof *model);
    unsigned char *payload = NULL;
    kw_status status = model ? kw_internal_read_weights(weights_path, &payload) : KW_ERROR_MEMORY;
    if (!status) status = build(model, payload, queue, options);
    free(payload);
    if (status)
        kw_cl_model_destroy(model);
    else
        *result = model;
    return status;
}

/* `arrays` holds the caller's inputs and then the outputs. */
static kw_status enqueue_layer(kw_cl_model *model, size_t index, const cl_mem *arrays) {
    const kw_kernel *kernel = kw_kernel_at(index);
    cl_mem buffers[MAX_BUFFERS];
    size_t offsets[MAX_BUFFERS];
    for (size_t i = 0; i < kernel->input_count + kernel->output_count; i++) {
        const struct place place = kw_internal_network.layers[index].tensors[i];
        buffers[i] = place.where == IN_ARENA ? model->arena : arrays[place.at];
        offsets[i] = place.where == IN_ARENA ? place.at : 0;
    }
    return kw_internal_cl_run(model->plans[index], buffers, buffers + kernel->input_count, offsets);
}

kw_status kw_cl_model_run(kw_cl_model *model, const cl_mem *inputs, const cl_mem *outputs) {
    if (!model || !inputs || !outputs) return KW_ERROR_ARGUMENT;
    cl_mem arrays[KW_MODEL_INPUTS + KW_MODEL_OUTPUTS];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) arrays[i] = inputs[i];
    for (int i = KW_MODEL_INPUTS; i < KW_MODEL_INPUTS + KW_MODEL_OUTPUTS; i++) {
        arrays[i] = outputs[i - KW_MODEL_INPUTS];
        for (int j = 0; j < i; j++)
            if (arrays[i] == arrays[j]) return KW_ERROR_OVERLAP;
    }
    for (size_t i = 0; i < KERNEL_COUNT; i++) TRY(enqueue_layer(model, i, arrays));
    return KW_OK;
}

void kw_cl_model_destroy(kw_cl_model *model) {
    if (!model) return;
    for (size_t i = 0; i < KERNEL_COUNT; i++) kw_cl_destroy(model->plans[i]);
    if (model->arena) clReleaseMemObject(model->arena);
    free(model);
}
