/* Prints the time of each of the model's layers on this machine, within runs of the whole network, and then the
 * network's own time. Each --shape and each --input, a file of raw values, is that of the next input.
 */
#include "../check/arrays.h"
#include "../src/model.h"
#include "timing.h"

static const char USAGE[] = "usage: bench " COMMON_OPTIONS " [--weights FILE] [--shape N,N,...]... [--input FILE]...";

static const char *weights_path = "model.weights", *input_paths[KW_MODEL_INPUTS];
static size_t given_shapes[KW_MODEL_INPUTS][MAX_RANK];
static const size_t *shapes[KW_MODEL_INPUTS];
static char message[1024];

static void require_of(const char *subject, bool condition, const char *otherwise) {
    if (!condition) fprintf(stderr, "%s: ", subject);
    require(condition, otherwise);
}

static void parse_shape(const char *text, size_t rank, size_t *shape) {
    const char *rest = text;
    for (size_t axis = 0; axis < rank; axis++) {
        char *end;
        const long long length = strtoll(rest, &end, 10);
        require_of(text, end != rest && *end == (axis + 1 < rank ? ',' : 0) && length >= 0 && length <= INT32_MAX,
                   "--shape must have a length for each of the input's axes, with commas between them");
        shape[axis] = (size_t)length, rest = end + 1;
    }
}

static void parse_options(int count, char **arguments) {
    int shape_count = 0, path_count = 0;
    for (int i = 1; i < count; i += 2) {
        const char *option = arguments[i], *value = arguments[i + 1];
        require(value, USAGE);
        if (!strcmp(option, "--weights"))
            weights_path = value;
        else if (!strcmp(option, "--input") && path_count < KW_MODEL_INPUTS)
            input_paths[path_count++] = value;
        else if (!strcmp(option, "--shape") && shape_count < KW_MODEL_INPUTS)
            parse_shape(value, kw_model_inputs[shape_count].rank, given_shapes[shape_count]), shape_count++;
        else
            require(take_common_option(option, value), USAGE);
    }
    for (int i = 0; i < KW_MODEL_INPUTS; i++) {
        require(i < shape_count || kw_model_inputs[i].bytes, "--shape is needed for each input that has an open size");
        shapes[i] = i < shape_count ? given_shapes[i] : kw_model_inputs[i].shape;
    }
}

/* Without a file, floats are random from 0 to 1, and integers are 1, which suits most indices and sizes. */
static void *new_input(int index, size_t bytes) {
    char *array = allocate(bytes);
    if (input_paths[index]) {
        FILE *file = fopen(input_paths[index], "rb");
        require_of(input_paths[index], file, "cannot be read");
        require_of(input_paths[index], fread(array, 1, bytes, file) == bytes && fgetc(file) == EOF,
                   "does not have the input's size");
        fclose(file);
        return array;
    }
    const struct dtype dtype = DTYPES[kw_model_inputs[index].dtype];
    const struct uniform uniform = {.seed = index, .low = 1, .count = dtype.fraction_bits ? 128 : 1, .exponent = -7};
    for (size_t i = 0; i < bytes / dtype.bytes; i++) {
        const uint64_t bits = uniform_bits(&uniform, dtype, (int64_t)i);
        memcpy(array + i * dtype.bytes, &bits, dtype.bytes);
    }
    return array;
}

/* ---- Timing, on any back end ---- */

static struct back_end {
    const char *name;
    struct core *core;
    kw_status (*run)(void); /* the network, to its end */
    void (*begin_layer)(double *time), (*end_layer)(double *time);
} back_end;

static kw_status (*launch_together)(struct core *core, struct span layers, const void *arrays);
static double *layer_times; /* of the present run. The next layer's is `runs` elements on */

static kw_status launch_one_by_one(struct core *core, struct span layers, const void *arrays) {
    for (size_t i = layers.first; i < layers.end; i++) {
        back_end.begin_layer(&layer_times[i * runs]);
        TRY(launch_together(core, (struct span){i, i + 1}, arrays));
        back_end.end_layer(&layer_times[i * runs]);
    }
    return KW_OK;
}

static double timed_run(void) {
    const double start = now();
    const kw_status status = back_end.run();
    require_of(back_end.core->message, !*back_end.core->message, "give other values with --input");
    succeed(status);
    return now() - start;
}

static const kw_variant *variant_of(size_t layer) {
    const kw_kernel *kernel = kw_kernel_at(layer);
    for (size_t i = 0; i < kernel->variant_count; i++)
        if (kernel->details->builds[i].code == back_end.core->codes[layer]) return &kernel->variants[i];
    return NULL;
}

/* Runs of the two kinds alternate, so that a board that heats up slows both alike. */
static void time_model(void) {
    struct core *core = back_end.core;
    double *whole = new_times(1), *layers = new_times(KERNEL_COUNT);
    launch_together = core->launch;
    for (int run = 0; run < WARM_UP_RUNS; run++) timed_run();
    for (int run = 0; run < runs; run++) {
        whole[run] = timed_run();
        core->launch = launch_one_by_one, layer_times = layers + run;
        timed_run();
        core->launch = launch_together;
    }
    print_heading(back_end.name);
    for (size_t i = 0; i < KERNEL_COUNT; i++) print_row(&layers[i * runs], kw_kernel_at(i)->name, variant_of(i));
    print_row(whole, "the whole model", NULL);
    free(whole), free(layers);
}

#if KW_HAS_CPU
static kw_model *model;
static void *inputs[KW_MODEL_INPUTS], *outputs[KW_MODEL_OUTPUTS];

static kw_status run_on_cpu(void) { return kw_model_run(model, (const void *const *)inputs, outputs); }
static void start_clock(double *time) { *time = now(); }
static void stop_clock(double *time) { *time = now() - *time; }

static void time_on_cpu(void) {
    const kw_status status = kw_model_create(weights_path, threads, &model);
    require_of(weights_path, !status, kw_status_text(status));
    require(!kw_model_reshape(model, shapes, message, sizeof message), message);
    for (int i = 0; i < KW_MODEL_INPUTS; i++) inputs[i] = new_input(i, kw_model_input(model, i)->bytes);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++)
        if (kw_model_output(model, i)->bytes) outputs[i] = allocate(kw_model_output(model, i)->bytes);
    back_end = (struct back_end){"the CPU", (struct core *)model, run_on_cpu, start_clock, stop_clock};
    time_model();
    for (int i = 0; i < KW_MODEL_INPUTS; i++) free(inputs[i]);
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) free(outputs[i]);
    kw_model_destroy(model);
}
#endif

#if KW_HAS_OPENCL
static kw_cl_model *cl_model;
static cl_mem buffers[PORT_COUNT];

static kw_status run_on_opencl(void) {
    TRY(kw_cl_model_run(cl_model, buffers, buffers + KW_MODEL_INPUTS));
    finish();
    return KW_OK;
}

static void open_account(double *time) { launch_account = time; }
static void close_account(double *time) { (void)time, launch_account = NULL; }

static void time_on_opencl(void) {
    const kw_status status = kw_cl_model_create(weights_path, queue, NULL, &cl_model);
    require_of(weights_path, !status, kw_status_text(status));
    require(!kw_cl_model_reshape(cl_model, shapes, message, sizeof message), message);
    back_end = (struct back_end){"OpenCL", (struct core *)cl_model, run_on_opencl, open_account, close_account};
    for (int i = 0; i < PORT_COUNT; i++) {
        const size_t bytes = back_end.core->ports[i].bytes;
        void *array = i < KW_MODEL_INPUTS ? new_input(i, bytes) : allocate(bytes);
        buffers[i] = upload(array, bytes);
        free(array);
    }
    time_model();
    for (int i = 0; i < PORT_COUNT; i++)
        if (buffers[i]) clReleaseMemObject(buffers[i]);
    kw_cl_model_destroy(cl_model);
}
#endif

#if KW_HAS_CUDA
static kw_cuda_model *cuda_model;
static void *gpu_arrays[PORT_COUNT];

static kw_status run_on_cuda(void) {
    TRY(kw_cuda_model_run(cuda_model, (const void *const *)gpu_arrays, gpu_arrays + KW_MODEL_INPUTS, NULL));
    return kw_internal_cuda_status(gpu.StreamSynchronize(NULL));
}

static void time_on_cuda(void) {
    const kw_status status = kw_cuda_model_create(weights_path, NULL, &cuda_model);
    require_of(weights_path, !status, kw_status_text(status));
    require(!kw_cuda_model_reshape(cuda_model, shapes, message, sizeof message), message);
    back_end = (struct back_end){"CUDA", (struct core *)cuda_model, run_on_cuda, start_gpu_clock, stop_gpu_clock};
    for (int i = 0; i < PORT_COUNT; i++) {
        const size_t bytes = back_end.core->ports[i].bytes;
        void *array = i < KW_MODEL_INPUTS ? new_input(i, bytes) : NULL;
        gpu_arrays[i] = to_gpu(array, bytes);
        free(array);
    }
    time_model();
    for (int i = 0; i < PORT_COUNT; i++) from_gpu(gpu_arrays[i], NULL, 0);
    kw_cuda_model_destroy(cuda_model);
}
#endif

int main(int count, char **arguments) {
    parse_options(count, arguments);
#if KW_HAS_CPU
    if (on_cpu) time_on_cpu();
#endif
#if KW_HAS_OPENCL
    if (on_opencl && open_timed_queue()) time_on_opencl();
    close_queue();
#endif
#if KW_HAS_CUDA
    if (on_cuda && open_timed_gpu()) time_on_cuda();
#endif
    return 0;
}
