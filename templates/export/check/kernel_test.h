/* A kernel's inputs, operands and expected results, as check/kernels.bin has them. */
#ifndef KW_CHECK_KERNEL_TEST_H
#define KW_CHECK_KERNEL_TEST_H

#include "samples.h"
#if KW_HAS_CUDA
#include "../src/internal.h"
#endif

struct test {
    const kw_kernel *kernel;
    kw_operands operands;
    void *inputs[MAX_BUFFERS], *outputs[MAX_BUFFERS], *constants[MAX_BUFFERS];
    void *initial[MAX_BUFFERS]; /* of the outputs that the kernel updates in place */
    struct sample expected[MAX_BUFFERS];
};

static inline void read_test(FILE *file, struct test *test) {
    const kw_kernel *kernel = test->kernel;
    for (size_t i = 0; i < kernel->input_count; i++) test->inputs[i] = read_array(file);
    for (size_t i = 0; i < kernel->constant_count; i++) test->constants[i] = read_array(file);
    for (size_t i = 0; i < kernel->output_count; i++) test->expected[i] = read_sample(file);
    for (size_t i = 0; i < kernel->output_count; i++) test->initial[i] = read_array(file);
    kw_operands *operands = &test->operands;
    operands->constants = test->constants[0] ? (const void *const *)test->constants : NULL;
    operands->weights = read_array(file);
    operands->bias = read_array(file);
    operands->weight_scales = read_array(file);
    kw_quant *quants = read_array(file);
    operands->input_quant = quants[0], operands->weight_quant = quants[1], operands->output_quant = quants[2];
    free(quants);
}

/* Each holds poison, or its first data if the kernel updates it in place. */
static inline void allocate_outputs(struct test *test) {
    for (size_t i = 0; i < test->kernel->output_count; i++) {
        const size_t bytes = test->kernel->outputs[i].bytes;
        test->outputs[i] = allocate(bytes);
        if (test->initial[i]) memcpy(test->outputs[i], test->initial[i], bytes);
    }
}

static inline void free_test(struct test *test) {
    for (size_t i = 0; i < MAX_BUFFERS; i++) {
        free(test->inputs[i]);
        free(test->constants[i]);
        free(test->initial[i]);
        free_sample(test->expected[i]);
    }
    free((void *)test->operands.weights);
    free((void *)test->operands.bias);
    free((void *)test->operands.weight_scales);
}

#if KW_HAS_OPENCL
struct test_buffers {
    cl_mem inputs[MAX_BUFFERS], outputs[MAX_BUFFERS], scratch;
};

static inline struct test_buffers upload_test(const struct test *test, size_t scratch_bytes) {
    const kw_kernel *kernel = test->kernel;
    void *poison = allocate(scratch_bytes);
    struct test_buffers buffers = {.scratch = upload(poison, scratch_bytes)};
    free(poison);
    for (size_t i = 0; i < kernel->input_count; i++)
        buffers.inputs[i] = upload(test->inputs[i], kernel->inputs[i].bytes);
    for (size_t i = 0; i < kernel->output_count; i++)
        buffers.outputs[i] = upload(test->outputs[i], kernel->outputs[i].bytes);
    return buffers;
}

static inline void release_test_buffers(const struct test_buffers *buffers) {
    for (size_t i = 0; i < MAX_BUFFERS; i++) {
        if (buffers->inputs[i]) clReleaseMemObject(buffers->inputs[i]);
        if (buffers->outputs[i]) clReleaseMemObject(buffers->outputs[i]);
    }
    if (buffers->scratch) clReleaseMemObject(buffers->scratch);
}
#endif

#if KW_HAS_CUDA
struct gpu_test {
    kw_cuda_plan *plan;
    void *inputs[MAX_BUFFERS], *outputs[MAX_BUFFERS], *scratch;
};

/* Creates the plan, and copies all but the scalars to the GPU. */
static inline kw_status start_gpu_test(const struct test *test, const kw_variant *variant, struct gpu_test *on) {
    const kw_kernel *kernel = test->kernel;
    TRY(kw_cuda_create(kernel, &test->operands, &(kw_cuda_options){.variant = variant}, &on->plan));
    const struct build *build = &kernel->details->builds[kw_cuda_plan_variant(on->plan) - kernel->variants];
    const struct buffer *buffers = build->code->buffers;
    for (size_t i = 0; i < kernel->input_count; i++)
        on->inputs[i] = buffers[i].role == SCALAR ? test->inputs[i] : to_gpu(test->inputs[i], kernel->inputs[i].bytes);
    for (size_t i = 0; i < kernel->output_count; i++)
        on->outputs[i] = to_gpu(test->outputs[i], kernel->outputs[i].bytes);
    on->scratch = to_gpu(NULL, kw_cuda_scratch_bytes(on->plan));
    return KW_OK;
}

static inline kw_status run_gpu_test(const struct gpu_test *on) {
    const size_t scratch_bytes = kw_cuda_scratch_bytes(on->plan);
    return kw_cuda_run(on->plan, (const void *const *)on->inputs, on->outputs, on->scratch, scratch_bytes, NULL);
}

/* Copies the outputs back, and returns the plan's variant. */
static inline const kw_variant *end_gpu_test(struct test *test, struct gpu_test *on) {
    const kw_kernel *kernel = test->kernel;
    const kw_variant *variant = kw_cuda_plan_variant(on->plan);
    for (size_t i = 0; i < kernel->output_count; i++)
        from_gpu(on->outputs[i], test->outputs[i], kernel->outputs[i].bytes);
    for (size_t i = 0; i < kernel->input_count; i++)
        if (on->inputs[i] != test->inputs[i]) from_gpu(on->inputs[i], NULL, 0);
    from_gpu(on->scratch, NULL, 0);
    kw_cuda_destroy(on->plan);
    return variant;
}
#endif

#endif
