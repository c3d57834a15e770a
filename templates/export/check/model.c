/* Runs the whole model against its reference results. Run it from the project's folder. */
#include "samples.h"

static void *inputs[KW_MODEL_INPUTS], *outputs[KW_MODEL_OUTPUTS];
static struct sample expected[KW_MODEL_OUTPUTS];
static double tolerance;

static void succeed(kw_status status) { require(!status, kw_status_text(status)); }

/* Estimates the relative L2 error. In the model's data, a stretch's bound is the norm of its weighted elements. */
static double relative_error(const struct sample *sample, const kw_tensor *tensor, const void *output) {
    double errors = 0, norms = 1e-30;
    for (int64_t i = 0; i < sample->head.stretch_count; i++) {
        const double error = stretch_error(sample, i, tensor, output), norm = sample->stretches[i].bound;
        errors += error * error, norms += norm * norm;
    }
    return sqrt(errors / norms);
}

/* Poisons the outputs afterwards, so that the next run cannot pass on this one's results. */
static void compare(const char *device) {
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        const kw_tensor *tensor = &kw_model_outputs[i];
        const double error = relative_error(&expected[i], tensor, outputs[i]);
        printf("model on %s: ", device);
        print_name(tensor->name);
        printf(" has a relative error of %.2g; %.2g is allowed\n", error, tolerance);
        require(error <= tolerance && is_written(&expected[i], tensor, outputs[i]), "the model's result is wrong");
        memset(outputs[i], POISON, tensor->bytes);
    }
}

#if KW_HAS_CPU
static void run_on_cpu(void) {
    kw_model *model;
    succeed(kw_model_create("model.weights", 0, &model));
    succeed(kw_model_run(model, (const void *const *)inputs, outputs));
    kw_model_destroy(model);
    compare("the CPU");
}
#endif

#if KW_HAS_OPENCL
static void run_on_opencl(void) {
    open_queue();
    cl_mem sources[KW_MODEL_INPUTS], results[KW_MODEL_OUTPUTS];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) sources[i] = upload(inputs[i], kw_model_inputs[i].bytes);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) results[i] = upload(outputs[i], kw_model_outputs[i].bytes);

    kw_cl_model *model;
    succeed(kw_cl_model_create("model.weights", queue, NULL, &model));
    succeed(kw_cl_model_run(model, sources, results));
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) succeed(download(results[i], outputs[i], kw_model_outputs[i].bytes));
    kw_cl_model_destroy(model);

    for (int i = 0; i < KW_MODEL_INPUTS; i++) clReleaseMemObject(sources[i]);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) clReleaseMemObject(results[i]);
    close_queue();
    compare("OpenCL");
}
#endif

int main(void) {
    FILE *file = open_data("check/model.bin");
    read_exactly(file, &tolerance, sizeof tolerance);
    for (int i = 0; i < KW_MODEL_INPUTS; i++) inputs[i] = read_array(file);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) expected[i] = read_sample(file);
    fclose(file);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) outputs[i] = allocate(kw_model_outputs[i].bytes);
#if KW_HAS_CPU
    run_on_cpu();
#endif
#if KW_HAS_OPENCL
    run_on_opencl();
#endif
    for (int i = 0; i < KW_MODEL_INPUTS; i++) free(inputs[i]);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) free(outputs[i]), free_sample(expected[i]);
    return 0;
}
