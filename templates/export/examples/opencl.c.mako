<%namespace name="steps" file="steps.mako"/>
${steps.opening()}
/* So that this example builds without OpenCL's headers and library. Your program makes its own calls through those. */
#include "../src/opencl_api.h"

int main(void) {
    if (!${kw}_internal_load_opencl()) require(${KW}_ERROR_DEVICE);

    /* Your program has a context and a queue already. */
    cl_platform_id platform;
    cl_device_id device = NULL;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        require(${KW}_ERROR_DEVICE);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

${steps.find_kernel_and_operands()}\
    ${kw}_cl_options options = {0};
    options.cache_folder = "opencl-cache";
    ${kw}_cl_plan *plan;
    require(${kw}_cl_create(kernel, &operands, queue, &options, &plan));
${steps.free_operands()}
${steps.allocate_inputs()}\
    cl_mem sources[${len(entry.problem.inputs)}], results[${len(entry.problem.outputs)}];
    for (size_t i = 0; i < kernel->input_count; i++)
        sources[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, kernel->inputs[i].bytes, inputs[i], NULL);
    for (size_t i = 0; i < kernel->output_count; i++)
        results[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, kernel->outputs[i].bytes, NULL, NULL);
    const size_t scratch_bytes = ${kw}_cl_scratch_bytes(plan);
    cl_mem scratch = scratch_bytes ? clCreateBuffer(context, CL_MEM_READ_WRITE, scratch_bytes, NULL, NULL) : NULL;
    require(${kw}_cl_set_scratch(plan, scratch, 0));

    require(${kw}_cl_run(plan, sources, results));
    clFinish(queue);
    printf("ran %s as %s\n", ${text(entry.printable_name)}, ${kw}_cl_plan_variant(plan)->parameters);

    ${kw}_cl_destroy(plan);
    if (scratch) clReleaseMemObject(scratch);
    for (size_t i = 0; i < kernel->input_count; i++) clReleaseMemObject(sources[i]);
    for (size_t i = 0; i < kernel->output_count; i++) clReleaseMemObject(results[i]);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    for (size_t i = 0; i < kernel->input_count; i++) free(inputs[i]);
    return 0;
}
