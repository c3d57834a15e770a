/* Runs the whole model against its reference results, at a few sizes if some are open.
 * Run it from the project's folder.
 */
#include "samples.h"

static void *inputs[KW_MODEL_INPUTS], *outputs[KW_MODEL_OUTPUTS];
static const size_t *shapes[KW_MODEL_INPUTS], *output_shapes[KW_MODEL_OUTPUTS];
static struct sample expected[KW_MODEL_OUTPUTS];
static double tolerance;
static char message[1024];

/* Estimates the relative L2 error. In the model's data, a stretch's bound is the norm of its weighted elements. */
static double relative_error(const struct sample *sample, const kw_tensor *tensor, const void *output) {
    double errors = 0, norms = 1e-30;
    for (int64_t i = 0; i < sample->head.stretch_count; i++) {
        const double error = stretch_error(sample, i, tensor, output), norm = sample->stretches[i].bound;
        errors += error * error, norms += norm * norm;
    }
    return sqrt(errors / norms);
}

static void compare(const char *device, int index, const kw_tensor *tensor) {
    require(!memcmp(tensor->shape, output_shapes[index], tensor->rank * sizeof(size_t)), "an output's shape is wrong");
    const double error = relative_error(&expected[index], tensor, outputs[index]);
    printf("model on %s: ", device);
    print_name(tensor->name);
    for (size_t axis = 0; axis < tensor->rank; axis++) printf("%s%zu", axis ? "x" : " of shape ", tensor->shape[axis]);
    printf(" has a relative error of %.2g; %.2g is allowed\n", error, tolerance);
    require(error <= tolerance && is_written(&expected[index], tensor, outputs[index]), "the model's result is wrong");
    free(outputs[index]);
}

#if KW_HAS_CPU
static void run_on_cpu(kw_model *model) {
    require(!kw_model_reshape(model, shapes, message, sizeof message), message);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++)
        outputs[i] = kw_model_output(model, i)->bytes ? allocate(kw_model_output(model, i)->bytes) : NULL;
    const kw_status status = kw_model_run(model, (const void *const *)inputs, outputs);
    require(!*kw_model_message(model), kw_model_message(model));
    succeed(status);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        const kw_tensor *output = kw_model_output(model, i);
        if (!outputs[i]) succeed(kw_model_read_output(model, i, outputs[i] = allocate(output->bytes)));
        compare("the CPU", i, output);
    }
}
#endif

#if KW_HAS_OPENCL
static void run_on_opencl(kw_cl_model *model) {
    require(!kw_cl_model_reshape(model, shapes, message, sizeof message), message);
    cl_mem sources[KW_MODEL_INPUTS], results[KW_MODEL_OUTPUTS];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) sources[i] = upload(inputs[i], kw_cl_model_input(model, i)->bytes);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        outputs[i] = allocate(kw_cl_model_output(model, i)->bytes);
        results[i] = upload(outputs[i], kw_cl_model_output(model, i)->bytes);
    }
    const kw_status status = kw_cl_model_run(model, sources, results);
    require(!*kw_cl_model_message(model), kw_cl_model_message(model));
    succeed(status);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        const kw_tensor *output = kw_cl_model_output(model, i);
        if (!results[i]) {
            free(outputs[i]), outputs[i] = allocate(output->bytes);
            succeed(kw_cl_model_read_output(model, i, results[i] = upload(outputs[i], output->bytes)));
        }
        if (results[i]) succeed(download(results[i], outputs[i], output->bytes)), clReleaseMemObject(results[i]);
        compare("OpenCL", i, output);
    }
    for (int i = 0; i < KW_MODEL_INPUTS; i++) clReleaseMemObject(sources[i]);
}
#endif

#if KW_HAS_CUDA
static void run_on_cuda(kw_cuda_model *model) {
    require(!kw_cuda_model_reshape(model, shapes, message, sizeof message), message);
    void *sources[KW_MODEL_INPUTS], *results[KW_MODEL_OUTPUTS];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) sources[i] = to_gpu(inputs[i], kw_cuda_model_input(model, i)->bytes);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) results[i] = to_gpu(NULL, kw_cuda_model_output(model, i)->bytes);
    const kw_status status = kw_cuda_model_run(model, (const void *const *)sources, results, NULL);
    require(!*kw_cuda_model_message(model), kw_cuda_model_message(model));
    succeed(status);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        const kw_tensor *output = kw_cuda_model_output(model, i);
        if (!results[i]) succeed(kw_cuda_model_read_output(model, i, results[i] = to_gpu(NULL, output->bytes), NULL));
        from_gpu(results[i], outputs[i] = allocate(output->bytes), output->bytes);
        compare("CUDA", i, output);
    }
    for (int i = 0; i < KW_MODEL_INPUTS; i++) from_gpu(sources[i], NULL, 0);
}
#endif

static size_t *read_shape(FILE *file, size_t rank) {
    size_t *shape = allocate(rank * sizeof *shape);
    for (size_t axis = 0; axis < rank; axis++) {
        int64_t length;
        read_exactly(file, &length, sizeof length);
        shape[axis] = (size_t)length;
    }
    return shape;
}

/* Reads the data of one size. An empty output has no sample. */
static void read_case(FILE *file) {
    for (int i = 0; i < KW_MODEL_INPUTS; i++)
        shapes[i] = read_shape(file, kw_model_inputs[i].rank), inputs[i] = read_array(file);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        output_shapes[i] = read_shape(file, kw_model_outputs[i].rank);
        bool empty = false;
        for (size_t axis = 0; axis < kw_model_outputs[i].rank; axis++) empty |= !output_shapes[i][axis];
        expected[i] = empty ? (struct sample){0} : read_sample(file);
    }
}

static void free_case(void) {
    for (int i = 0; i < KW_MODEL_INPUTS; i++) free(inputs[i]), free((void *)shapes[i]);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) free_sample(expected[i]), free((void *)output_shapes[i]);
}

int main(void) {
    FILE *file = open_data("check/model.bin");
    int64_t cases;
    read_exactly(file, &tolerance, sizeof tolerance);
    read_exactly(file, &cases, sizeof cases);
    if (!cases) puts("model: not run, because no random input gave it sizes that it can take");
#if KW_HAS_CPU
    kw_model *model;
    succeed(kw_model_create("model.weights", 0, &model));
#endif
#if KW_HAS_OPENCL
    kw_cl_model *cl_model = NULL;
    open_queue(0);
    if (queue) succeed(kw_cl_model_create("model.weights", queue, NULL, &cl_model));
#endif
#if KW_HAS_CUDA
    kw_cuda_model *cuda_model = NULL;
    if (open_gpu()) succeed(kw_cuda_model_create("model.weights", NULL, &cuda_model));
#endif
    while (cases--) {
        read_case(file);
#if KW_HAS_CPU
        run_on_cpu(model);
#endif
#if KW_HAS_OPENCL
        if (queue) run_on_opencl(cl_model);
#endif
#if KW_HAS_CUDA
        if (cuda_model) run_on_cuda(cuda_model);
#endif
        free_case();
    }
#if KW_HAS_CPU
    kw_model_destroy(model);
#endif
#if KW_HAS_OPENCL
    kw_cl_model_destroy(cl_model);
    close_queue();
#endif
#if KW_HAS_CUDA
    kw_cuda_model_destroy(cuda_model);
#endif
    fclose(file);
    return 0;
}
