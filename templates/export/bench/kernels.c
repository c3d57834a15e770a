/* Prints each kernel's time on this machine, in the variant that the library chooses, on the self-test's data.
 * Run it from the project's folder, or from one that has check/kernels.bin.
 */
#include "../check/kernel_test.h"
#include "timing.h"

/* Fills `times`, and returns the variant; or NULL if none runs here. */
typedef const kw_variant *timer(struct test *test, double *times);

#if KW_HAS_CPU
static const kw_variant *time_on_cpu(struct test *test, double *times) {
    kw_plan *plan;
    const kw_status status = kw_create(test->kernel, &test->operands, &(kw_options){.threads = threads}, &plan);
    if (status == KW_ERROR_DEVICE) return NULL;
    succeed(status);
    void *scratch = allocate(kw_scratch_bytes(plan));
    for (int run = -WARM_UP_RUNS; run < runs; run++) {
        const double start = now();
        succeed(kw_run(plan, (const void *const *)test->inputs, test->outputs, scratch, kw_scratch_bytes(plan)));
        if (run >= 0) times[run] = now() - start;
    }
    const kw_variant *variant = kw_plan_variant(plan);
    free(scratch);
    kw_destroy(plan);
    return variant;
}
#endif

#if KW_HAS_OPENCL
static const kw_variant *time_on_opencl(struct test *test, double *times) {
    kw_cl_plan *plan;
    const kw_status status = kw_cl_create(test->kernel, &test->operands, queue, NULL, &plan);
    if (status == KW_ERROR_DEVICE) return NULL;
    succeed(status);
    const struct test_buffers buffers = upload_test(test, kw_cl_scratch_bytes(plan));
    succeed(kw_cl_set_scratch(plan, buffers.scratch, 0));
    for (int run = -WARM_UP_RUNS; run < runs; run++) {
        if (run >= 0) launch_account = &times[run];
        succeed(kw_cl_run(plan, buffers.inputs, buffers.outputs));
        finish();
    }
    const kw_variant *variant = kw_cl_plan_variant(plan);
    kw_cl_destroy(plan);
    release_test_buffers(&buffers);
    return variant;
}
#endif

#if KW_HAS_CUDA
static const kw_variant *time_on_cuda(struct test *test, double *times) {
    struct gpu_test on;
    const kw_status status = start_gpu_test(test, NULL, &on);
    if (status == KW_ERROR_DEVICE) return NULL;
    succeed(status);
    for (int run = -WARM_UP_RUNS; run < runs; run++) {
        double *time = &times[run < 0 ? 0 : run];
        start_gpu_clock(time);
        succeed(run_gpu_test(&on));
        stop_gpu_clock(time);
    }
    return end_gpu_test(test, &on);
}
#endif

static void time_all(const char *device, timer *time_one) {
    FILE *file = open_data("check/kernels.bin");
    print_heading(device);
    for (size_t i = 0; i < kw_kernel_count(); i++) {
        const kw_kernel *kernel = kw_kernel_at(i);
        struct test test = {.kernel = kernel};
        read_test(file, &test);
        allocate_outputs(&test);
        double *times = new_times(1);
        const kw_variant *variant = time_one(&test, times);
        if (variant)
            print_row(times, kernel->name, variant);
        else
            printf("%21s  ", "no variant runs here"), print_name(kernel->name), putchar('\n');
        free(times);
        for (size_t j = 0; j < kernel->output_count; j++) free(test.outputs[j]);
        free_test(&test);
    }
    fclose(file);
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i += 2)
        require(i + 1 < count && take_common_option(arguments[i], arguments[i + 1]), "usage: bench " COMMON_OPTIONS);
#if KW_HAS_CPU
    if (on_cpu) time_all("the CPU", time_on_cpu);
#endif
#if KW_HAS_OPENCL
    if (on_opencl && open_timed_queue()) time_all("OpenCL", time_on_opencl);
    close_queue();
#endif
#if KW_HAS_CUDA
    if (on_cuda && open_timed_gpu()) time_all("CUDA", time_on_cuda);
#endif
    return 0;
}
