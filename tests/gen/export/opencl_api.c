/* Creates and runs the kernel "up" with the cache in argv[1], and prints how its program was made.
 * Linked with --wrap: DRIVER stands for another driver's version, GROUP_LIMIT for a device that allows fewer
 * work items, SIDE_LIMIT for one that allows fewer along a side, BIG_ENDIAN for such a device,
 * and BROKEN for a driver that cannot compile. With MISUSE it tries the caller's mistakes. */
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kw_kernels.h"

static int from_source;

__typeof__(clCreateProgramWithSource) __real_clCreateProgramWithSource;
__typeof__(clGetDeviceInfo) __real_clGetDeviceInfo;
__typeof__(clGetKernelWorkGroupInfo) __real_clGetKernelWorkGroupInfo;

cl_program __wrap_clCreateProgramWithSource(cl_context context, cl_uint count, const char **sources,
                                            const size_t *lengths, cl_int *error) {
    const char *broken = "#error unlucky";
    from_source++;
    return __real_clCreateProgramWithSource(context, count, getenv("BROKEN") ? &broken : sources, lengths, error);
}

cl_int __wrap_clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *written) {
    if (name == CL_DEVICE_ENDIAN_LITTLE && getenv("BIG_ENDIAN")) return *(cl_bool *)value = CL_FALSE, CL_SUCCESS;
    if (name == CL_DEVICE_MAX_WORK_ITEM_SIZES && getenv("SIDE_LIMIT")) {
        for (size_t i = 0; i < size / sizeof(size_t); i++) ((size_t *)value)[i] = (size_t)atoi(getenv("SIDE_LIMIT"));
        return CL_SUCCESS;
    }
    if (name != CL_DRIVER_VERSION || !getenv("DRIVER")) return __real_clGetDeviceInfo(device, name, size, value, written);
    snprintf(value, size, "%s", getenv("DRIVER"));
    return CL_SUCCESS;
}

cl_int __wrap_clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name,
                                       size_t size, void *value, size_t *written) {
    const cl_int error = __real_clGetKernelWorkGroupInfo(kernel, device, name, size, value, written);
    if (name == CL_KERNEL_WORK_GROUP_SIZE && getenv("GROUP_LIMIT")) *(size_t *)value = (size_t)atoi(getenv("GROUP_LIMIT"));
    return error;
}

enum { X = 8 * 5 * 6, Y = 4 * 10 * 12, WEIGHTS = 8 * 4 * 4 * 4 };
static float x[X], y[Y], weights[WEIGHTS];
static const kw_operands operands = {.weights = weights};

static void misuse(const kw_kernel *kernel, kw_cl_plan *plan, cl_device_id device, cl_context context, cl_mem input,
                   cl_mem output, cl_mem scratch) {
    cl_context other = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue unordered = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    cl_mem foreign = clCreateBuffer(other, CL_MEM_READ_WRITE, sizeof y, NULL, NULL), none = NULL;
    cl_mem small = clCreateBuffer(context, CL_MEM_READ_WRITE, 4, NULL, NULL);
    cl_mem part = clCreateSubBuffer(output, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){0, sizeof x}, NULL);
    cl_mem read_only = clCreateBuffer(context, CL_MEM_READ_ONLY, sizeof y, NULL, NULL);
    kw_cl_plan *refused;
    assert(kw_cl_create(kernel, &operands, unordered, NULL, &refused) == KW_ERROR_ARGUMENT && !refused);
    assert(kw_cl_create(kernel, &operands, NULL, NULL, &refused) == KW_ERROR_ARGUMENT);
    assert(kw_cl_run(plan, &input, &output) == KW_ERROR_SCRATCH);
    assert(kw_cl_set_scratch(plan, small, 0) == KW_ERROR_SCRATCH);
    assert(kw_cl_set_scratch(plan, scratch, 4) == KW_ERROR_ARGUMENT);
    assert(!kw_cl_set_scratch(plan, scratch, 0));
    assert(kw_cl_run(plan, &input, &none) == KW_ERROR_ARGUMENT);
    assert(kw_cl_run(plan, &input, &small) == KW_ERROR_ARGUMENT);
    assert(kw_cl_run(plan, &input, &foreign) == KW_ERROR_ARGUMENT);
    assert(kw_cl_run(plan, &input, &read_only) == KW_ERROR_ARGUMENT);
    assert(kw_cl_run(plan, &part, &output) == KW_ERROR_OVERLAP);
    assert(kw_cl_run(plan, &input, &scratch) == KW_ERROR_OVERLAP);
    static _Alignas(64) char memory[sizeof y + 64];
    cl_mem hosted[3];
    for (int i = 0; i < 3; i++)
        hosted[i] = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof y, memory + (int[]){0, 64, 1}[i], NULL);
    assert(kw_cl_run(plan, &hosted[0], &hosted[1]) == KW_ERROR_OVERLAP);
    assert(kw_cl_run(plan, &input, &hosted[2]) == KW_ERROR_ARGUMENT);
    assert(!kw_cl_run(plan, &input, &hosted[1]));
    for (int i = 0; i < 3; i++) clReleaseMemObject(hosted[i]);
    clReleaseMemObject(foreign), clReleaseMemObject(small), clReleaseMemObject(part), clReleaseMemObject(read_only);
    clReleaseCommandQueue(unordered), clReleaseContext(other);
}

static cl_uint references(cl_context context) {
    cl_uint count;
    assert(!clGetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL));
    return count;
}

int main(int argc, char **argv) {
    cl_platform_id platforms[8];
    cl_device_id device = NULL;
    cl_uint count = 0;
    assert(argc == 3 && !clGetPlatformIDs(8, platforms, &count));
    for (cl_uint i = 0; i < count && !device; i++) clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    for (int i = 0; i < X; i++) x[i] = 1;
    for (int i = 0; i < WEIGHTS; i++) weights[i] = 1;
    cl_mem input = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof x, x, NULL);
    cl_mem output = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof y, NULL, NULL);
    cl_mem scratch = clCreateBuffer(context, CL_MEM_READ_WRITE, 1 << 20, NULL, NULL);
    const cl_uint before = references(context);

    const kw_kernel *kernel;
    kw_cl_plan *plan;
    char log[300];
    assert(!kw_find(argv[2], &kernel));
    const kw_cl_options options = {.cache_folder = argv[1], .log = log, .log_size = sizeof log};
    const kw_status status = kw_cl_create(kernel, &operands, queue, &options, &plan);
    if (status) return printf("%s: %s\n", kw_status_text(status), log) < 0;
    if (getenv("MISUSE")) misuse(kernel, plan, device, context, input, output, scratch);
    assert(!kw_cl_set_scratch(plan, scratch, 4096) && !kw_cl_run(plan, &input, &output));
    assert(!clEnqueueReadBuffer(queue, output, CL_TRUE, 0, sizeof y, y, 0, NULL, NULL) && !clFinish(queue));
    assert(y[0] == 8 && y[13] == 32); /* one tap reaches a corner, and four the inside */
    printf("%s from %s\n", kw_cl_plan_variant(plan)->device, from_source ? "source" : "binary");
    kw_cl_destroy(plan);
    /* A driver's threads may hold a finished command, and with it the context, for a moment after clFinish. */
    for (const time_t limit = time(NULL) + 10; references(context) != before;) assert(time(NULL) < limit);
    return 0;
}
