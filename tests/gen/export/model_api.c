/* Reshapes one model with one input and one output to each shape among its arguments, and runs it after each, whether
 * the shape was refused or not. For a shape that starts with "!", no memory is to be had.
 *
 * The input is the start of x.raw. Run i writes yi.raw, and prints the reshape's status and allocations, the output's
 * shape and the message. Linked with --wrap, so that allocations can be counted and refused.
 */
#undef NDEBUG
#include <assert.h>

#include "check/support.h"

static long allocations;
static bool refusing;

static bool refused(void) {
    __atomic_fetch_add(&allocations, 1, __ATOMIC_RELAXED);
    return refusing;
}

void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
int __real_posix_memalign(void **, size_t, size_t);
void *__wrap_malloc(size_t bytes) { return refused() ? NULL : __real_malloc(bytes); }
void *__wrap_calloc(size_t count, size_t bytes) { return refused() ? NULL : __real_calloc(count, bytes); }
int __wrap_posix_memalign(void **to, size_t a, size_t n) { return refused() ? 12 : __real_posix_memalign(to, a, n); }

#if KW_HAS_OPENCL
#define MODEL(name) kw_cl_model##name

cl_mem __real_clCreateBuffer(cl_context, cl_mem_flags, size_t, void *, cl_int *);
cl_mem __wrap_clCreateBuffer(cl_context in, cl_mem_flags flags, size_t bytes, void *content, cl_int *error) {
    if (!refused()) return __real_clCreateBuffer(in, flags, bytes, content, error);
    *error = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return NULL;
}

static kw_status create(const void *weights, size_t bytes, kw_cl_model **model) {
    if (!queue) open_queue(0);
    return kw_cl_model_create_from_memory(weights, bytes, queue, NULL, model);
}

static kw_status run(kw_cl_model *model, void *x, size_t x_bytes, void *y, size_t y_bytes) {
    const cl_mem source = upload(x, x_bytes), result = upload(y, y_bytes);
    const long before = allocations;
    const kw_status status = kw_cl_model_run(model, &source, &result);
    assert(allocations == before && !download(result, y, y_bytes));
    clReleaseMemObject(source), clReleaseMemObject(result);
    return status;
}
#else
#define MODEL(name) kw_model##name

static kw_status create(const void *weights, size_t bytes, kw_model **model) {
    return kw_model_create_from_memory(weights, bytes, 2, model);
}

static kw_status run(kw_model *model, void *x, size_t x_bytes, void *y, size_t y_bytes) {
    (void)x_bytes, (void)y_bytes;
    const long before = allocations;
    const kw_status status = kw_model_run(model, (const void *[]){x}, &y);
    assert(allocations == before);
    return status;
}
#endif

static void misuse(MODEL() *model) {
    float x[1] = {0}, y[1] = {0};
    char message[8];
    assert(kw_model_inputs[0].shape[1] == 3 && !kw_model_inputs[0].shape[2] && !kw_model_outputs[0].bytes);
    assert(MODEL(_reshape)(model, &kw_model_inputs[0].shape, message, sizeof message) == KW_ERROR_SHAPE);
    assert(strlen(message) == sizeof message - 1);
    assert(MODEL(_reshape)(model, &kw_model_inputs[0].shape, NULL, 100) == KW_ERROR_SHAPE);
    assert(MODEL(_reshape)(model, (const size_t *[]){NULL}, NULL, 0) == KW_ERROR_ARGUMENT);
    assert(MODEL(_reshape)(model, NULL, NULL, 0) == KW_ERROR_ARGUMENT);
    assert(MODEL(_reshape)(NULL, &kw_model_inputs[0].shape, NULL, 0) == KW_ERROR_ARGUMENT);
    assert(!MODEL(_input)(model, 1) && !MODEL(_output)(model, 1) && !MODEL(_output)(model, 0)->bytes);
    assert(run(model, x, sizeof x, y, sizeof y) == KW_ERROR_NO_SHAPE);
}

/* From weights at an odd address, which are gone before the first run. */
static MODEL() *create_from_memory(void) {
    enum { ROOM = 1 << 20 };
    MODEL() *model;
    char *memory = allocate(ROOM), *weights = memory + 1;
    FILE *file = fopen("model.weights", "rb");
    const size_t bytes = fread(weights, 1, ROOM - 1, file);
    assert(feof(file) && !fclose(file));
    assert(create(NULL, bytes, &model) == KW_ERROR_ARGUMENT && create(weights, bytes, NULL) == KW_ERROR_ARGUMENT);
    assert(create(weights, 0, &model) == KW_ERROR_WEIGHTS && create(weights, bytes - 1, &model) == KW_ERROR_WEIGHTS);
    weights[bytes / 2] ^= 1;
    assert(create(weights, bytes, &model) == KW_ERROR_WEIGHTS && !model);
    weights[bytes / 2] ^= 1;
    assert(!create(weights, bytes, &model));
    free(memory);
    return model;
}

int main(int count, char **arguments) {
    MODEL() *model = create_from_memory();
    misuse(model);
    const kw_tensor *input = MODEL(_input)(model, 0), *output = MODEL(_output)(model, 0);
    for (int i = 1; i < count; i++) {
        size_t shape[4];
        char message[1024], path[32];
        refusing = arguments[i][0] == '!';
        assert(sscanf(arguments[i] + refusing, "%zu,%zu,%zu,%zu", shape, shape + 1, shape + 2, shape + 3) == 4);
        allocations = 0;
        const kw_status status = MODEL(_reshape)(model, (const size_t *[]){shape}, message, sizeof message);
        refusing = false;
        printf("run|%d|%ld|%zu,%zu,%zu,%zu|%s\n", status, allocations, output->shape[0], output->shape[1],
               output->shape[2], output->shape[3], message);

        void *x = allocate(input->bytes), *y = allocate(output->bytes);
        FILE *file = fopen("x.raw", "rb");
        assert(file && fread(x, input->bytes, 1, file) == 1 && !fclose(file));
        assert(!run(model, x, input->bytes, y, output->bytes));
        snprintf(path, sizeof path, "y%d.raw", i - 1);
        assert((file = fopen(path, "wb")) && fwrite(y, output->bytes, 1, file) == 1 && !fclose(file));
        free(x), free(y);
    }
    MODEL(_destroy)(model);
    return 0;
}
