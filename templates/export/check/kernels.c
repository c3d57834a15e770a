/* Runs each kernel, in every variant that this machine can run, against its reference results.
 * Run it from the project's folder.
 */
#include "kernel_test.h"

static bool matches(const struct sample *sample, const kw_tensor *tensor, const void *output) {
    for (int64_t i = 0; i < sample->head.stretch_count; i++) {
        if (stretch_error(sample, i, tensor, output) <= sample->stretches[i].bound) continue;
        printf("%s differs at or after index %zu\n", tensor->name, offset_of(sample, stretch_start(sample, i)));
        return false;
    }
    return is_written(sample, tensor, output);
}

/* Runs the test on one back end. *variant is the one wanted, or NULL, and becomes the one that ran. */
typedef kw_status runner(struct test *test, const kw_variant **variant);

#if KW_HAS_CPU
static kw_status run_on_cpu(struct test *test, const kw_variant **variant) {
    const kw_options options = {.variant = *variant};
    kw_plan *plan;
    kw_status status = kw_create(test->kernel, &test->operands, &options, &plan);
    if (status) return status;
    *variant = kw_plan_variant(plan);
    void *scratch = allocate(kw_scratch_bytes(plan));
    status = kw_run(plan, (const void *const *)test->inputs, test->outputs, scratch, kw_scratch_bytes(plan));
    free(scratch);
    kw_destroy(plan);
    return status;
}
#endif

#if KW_HAS_OPENCL
static kw_status run_on_opencl(struct test *test, const kw_variant **variant) {
    const kw_kernel *kernel = test->kernel;
    char log[4096];
    const kw_cl_options options = {.variant = *variant, .log = log, .log_size = sizeof log};
    kw_cl_plan *plan;
    kw_status status = kw_cl_create(kernel, &test->operands, queue, &options, &plan);
    if (status && *log) puts(log);
    if (status) return status;
    *variant = kw_cl_plan_variant(plan);
    const struct test_buffers buffers = upload_test(test, kw_cl_scratch_bytes(plan));
    status = kw_cl_set_scratch(plan, buffers.scratch, 0);
    if (!status) status = kw_cl_run(plan, buffers.inputs, buffers.outputs);
    for (size_t i = 0; !status && i < kernel->output_count; i++)
        status = download(buffers.outputs[i], test->outputs[i], kernel->outputs[i].bytes);
    kw_cl_destroy(plan);
    release_test_buffers(&buffers);
    return status;
}
#endif

#if KW_HAS_CUDA
static kw_status run_on_cuda(struct test *test, const kw_variant **variant) {
    struct gpu_test on;
    TRY(start_gpu_test(test, *variant, &on));
    const kw_status status = run_gpu_test(&on);
    *variant = end_gpu_test(test, &on);
    return status;
}
#endif

static int passed, failed;

/* Runs, compares and reports one variant, or with NULL the one that the library chooses. Returns the one that ran. */
static const kw_variant *check(struct test *test, runner *run, const kw_variant *wanted) {
    const kw_kernel *kernel = test->kernel;
    const kw_variant *variant = wanted;
    allocate_outputs(test);
    const kw_status status = run(test, &variant);
    bool right = !status;
    for (size_t i = 0; i < kernel->output_count; i++) {
        right = right && matches(&test->expected[i], &kernel->outputs[i], test->outputs[i]);
        free(test->outputs[i]);
    }
    const bool skipped = wanted && status == KW_ERROR_DEVICE;
    passed += right, failed += !right && !skipped;
    printf("%-7s ", right ? "ok" : skipped ? "skipped" : "FAILED");
    print_name(kernel->name);
    printf(" on %s%s: %s\n", variant ? variant->profile : "this device", wanted ? "" : " (chosen)",
           status ? kw_status_text(status) : variant->parameters);
    fflush(stdout);
    return variant;
}

/* Checks the variant that the library chooses, and then the others. */
static void check_language(struct test *test, runner *run, const char *language) {
    const kw_variant *chosen = NULL;
    for (size_t i = 0, seen = 0; i < test->kernel->variant_count; i++) {
        const kw_variant *variant = &test->kernel->variants[i];
        if (strcmp(variant->language, language)) continue;
        if (!seen++) chosen = check(test, run, NULL);
        if (variant != chosen) check(test, run, variant);
    }
}

int main(void) {
    FILE *file = open_data("check/kernels.bin");
#if KW_HAS_OPENCL
    open_queue(0);
#endif
#if KW_HAS_CUDA
    const bool has_gpu = open_gpu();
#endif
    for (size_t i = 0; i < kw_kernel_count(); i++) {
        struct test test = {.kernel = kw_kernel_at(i)};
        read_test(file, &test);
#if KW_HAS_CPU
        check_language(&test, run_on_cpu, "c");
#endif
#if KW_HAS_OPENCL
        if (queue) check_language(&test, run_on_opencl, "opencl");
#endif
#if KW_HAS_CUDA
        if (has_gpu) check_language(&test, run_on_cuda, "cuda");
#endif
        free_test(&test);
    }
    fclose(file);
#if KW_HAS_OPENCL
    close_queue();
#endif
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
