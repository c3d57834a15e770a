/* What the self-test and the benchmark share: errors, memory, printing, an OpenCL queue and a CUDA device. */
#ifndef KW_CHECK_SUPPORT_H
#define KW_CHECK_SUPPORT_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kw_kernels.h"
#if KW_HAS_OPENCL
#include "../src/opencl_api.h"
#endif
#if KW_HAS_CUDA
#include "../src/cuda_api.h"
#endif

/* Fills outputs and scratch before a run. In any float type, it makes a NaN. */
enum { POISON = 0xFF };

static inline void require(bool condition, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static inline void succeed(kw_status status) { require(!status, kw_status_text(status)); }

static inline void *allocate(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    require(memory, "out of memory");
    return memset(memory, POISON, bytes);
}

/* A name may be any text. Its control characters are shown, not sent to the terminal. */
static inline void print_name(const char *name) {
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0) printf("\\x%02x", *++c); /* U+0080 to U+009F */
        else if (*c < ' ' || *c == 0x7F) printf("\\x%02x", *c);
        else putchar(*c);
    }
}

#if KW_HAS_OPENCL
static cl_context context;
static cl_command_queue queue;

/* Takes a GPU before other devices, and an emulator last. OPENCL_DEVICE=TEXT asks for a part of the device's name.
 * On a machine without OpenCL, a library that also runs on the CPU goes on with no queue. */
static inline void open_queue(cl_command_queue_properties properties) {
    const char *wanted = getenv("OPENCL_DEVICE");
    cl_platform_id platforms[16];
    cl_device_id devices[16], chosen = NULL;
    cl_uint platform_count = 0;
    char name[256] = "";
    int best = 0;
    const bool loaded = kw_internal_load_opencl();
    if (loaded) clGetPlatformIDs(16, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < 16; p++) {
        cl_uint count = 0;
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 16, devices, &count);
        for (cl_uint d = 0; d < count && d < 16; d++) {
            cl_device_type type = 0;
            clGetDeviceInfo(devices[d], CL_DEVICE_TYPE, sizeof type, &type, NULL);
            clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, NULL);
            const int score = strstr(name, "Oclgrind") ? 1 : type & CL_DEVICE_TYPE_GPU ? 3 : 2;
            if (score > best && (!wanted || strstr(name, wanted))) best = score, chosen = devices[d];
        }
    }
    if (!chosen) {
        const char *lack = loaded ? "there is no OpenCL device" : "there is no OpenCL library";
        require(!wanted, loaded ? "no OpenCL device has OPENCL_DEVICE in its name" : lack);
        require(KW_HAS_CPU, lack);
        printf("OpenCL is left out: %s\n", lack);
        return;
    }
    clGetDeviceInfo(chosen, CL_DEVICE_NAME, sizeof name, name, NULL);
    printf("OpenCL device: %s\n", name);
    context = clCreateContext(NULL, 1, &chosen, NULL, NULL, NULL);
    if (context) queue = clCreateCommandQueue(context, chosen, properties, NULL);
    require(queue, "cannot open the OpenCL device");
}

static inline void close_queue(void) {
    if (!queue) return;
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}

static inline cl_mem upload(void *array, size_t bytes) {
    return bytes ? clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, array, NULL) : NULL;
}

static inline kw_status download(cl_mem buffer, void *array, size_t bytes) {
    return clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes, array, 0, NULL, NULL) ? KW_ERROR_OPENCL : KW_OK;
}
#endif

#if KW_HAS_CUDA
static struct cuda gpu;

/* Makes the first GPU current; CUDA_VISIBLE_DEVICES says which that is. Without one, a library that also runs
 * elsewhere goes on. */
static inline bool open_gpu(void) {
    char name[256] = "";
    if (kw_internal_open_cuda(&gpu, 0)) {
        require(KW_HAS_CPU || KW_HAS_OPENCL, "there is no CUDA device");
        puts("CUDA is left out: there is no CUDA device");
        return false;
    }
    succeed(enter(&gpu));
    gpu.DeviceGetName(name, sizeof name, gpu.device);
    printf("CUDA device: %s\n", name);
    return true;
}

/* A copy of the array, or without one poison. NULL for no bytes. */
static inline void *to_gpu(const void *array, size_t bytes) {
    void *poison = array ? NULL : allocate(bytes);
    cuda_address address = 0;
    if (bytes) succeed(allocate_on_gpu(&gpu, array ? array : poison, bytes, &address));
    free(poison);
    return (void *)(uintptr_t)address;
}

/* Waits for the GPU and frees its memory. Before that it copies the content to `array`, unless that is NULL. */
static inline void from_gpu(void *memory, void *array, size_t bytes) {
    if (!memory) return;
    if (array) succeed(kw_internal_cuda_status(gpu.MemcpyDtoHAsync(array, (uintptr_t)memory, bytes, NULL)));
    succeed(kw_internal_cuda_status(gpu.StreamSynchronize(NULL)));
    gpu.MemFree((uintptr_t)memory);
}
#endif

#endif
