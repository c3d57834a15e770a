/* A preloaded library that makes any OpenCL device pose as the GPU that GPU_NAME and GPU_VERSION describe, and with
 * PRINT_FLUSHES prints a line for each flush. All else is the real driver's. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *written) {
    if (name == CL_DEVICE_NAME || name == CL_DEVICE_VERSION) {
        const int length = snprintf(value, size, "%s", getenv(name == CL_DEVICE_NAME ? "GPU_NAME" : "GPU_VERSION"));
        if (written) *written = (size_t)length + 1;
        return CL_SUCCESS;
    }
    const cl_int error = REAL(clGetDeviceInfo)(device, name, size, value, written);
    if (error || !value) return error;
    if (name == CL_DEVICE_TYPE) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    if (name == CL_DEVICE_LOCAL_MEM_TYPE) *(cl_device_local_mem_type *)value = CL_LOCAL;
    return CL_SUCCESS;
}

cl_int clFlush(cl_command_queue queue) {
    if (getenv("PRINT_FLUSHES")) puts("flush");
    return REAL(clFlush)(queue);
}
