/* Loads OpenCL at run time, so that a program starts on a machine that has none.
 *
 * It needs no OpenCL headers, which cross compilers often lack. A file that uses them includes them before this one.
 */
#ifndef KW_OPENCL_LOADER_H
#define KW_OPENCL_LOADER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef _WIN32
#define KW_CL_CALL __stdcall
#else
#define KW_CL_CALL
#endif

#ifndef CL_VERSION_1_0
typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
#endif

/* X(result, name, parameters...) for each function. Callbacks, and pointers to lists and structs, are `void *` here. */
#define KW_OPENCL_FUNCTIONS(X)                                                                                        \
    X(cl_int, GetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *)                                                   \
    X(cl_int, GetPlatformInfo, cl_platform_id, cl_uint, size_t, void *, size_t *)                                     \
    X(cl_int, GetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)                             \
    X(cl_int, GetDeviceInfo, cl_device_id, cl_uint, size_t, void *, size_t *)                                         \
    X(cl_context, CreateContext, const void *, cl_uint, const cl_device_id *, void *, void *, cl_int *)               \
    X(cl_int, ReleaseContext, cl_context)                                                                             \
    X(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *)                             \
    X(cl_int, GetCommandQueueInfo, cl_command_queue, cl_uint, size_t, void *, size_t *)                               \
    X(cl_int, RetainCommandQueue, cl_command_queue)                                                                   \
    X(cl_int, ReleaseCommandQueue, cl_command_queue)                                                                  \
    X(cl_int, Flush, cl_command_queue)                                                                                \
    X(cl_int, Finish, cl_command_queue)                                                                               \
    X(cl_mem, CreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *)                                           \
    X(cl_mem, CreateSubBuffer, cl_mem, cl_ulong, cl_uint, const void *, cl_int *)                                     \
    X(cl_mem, CreateImage, cl_context, cl_ulong, const void *, const void *, void *, cl_int *)                        \
    X(cl_int, GetMemObjectInfo, cl_mem, cl_uint, size_t, void *, size_t *)                                            \
    X(cl_int, RetainMemObject, cl_mem)                                                                                \
    X(cl_int, ReleaseMemObject, cl_mem)                                                                               \
    X(cl_int, EnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, cl_uint, const void *,    \
      void *)                                                                                                         \
    X(cl_int, EnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, cl_uint,           \
      const void *, void *)                                                                                           \
    X(cl_int, EnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, cl_uint, const void *,     \
      void *)                                                                                                         \
    X(cl_program, CreateProgramWithSource, cl_context, cl_uint, const char **, const size_t *, cl_int *)              \
    X(cl_program, CreateProgramWithBinary, cl_context, cl_uint, const cl_device_id *, const size_t *,                 \
      const unsigned char **, cl_int *, cl_int *)                                                                     \
    X(cl_int, BuildProgram, cl_program, cl_uint, const cl_device_id *, const char *, void *, void *)                  \
    X(cl_int, GetProgramInfo, cl_program, cl_uint, size_t, void *, size_t *)                                          \
    X(cl_int, GetProgramBuildInfo, cl_program, cl_device_id, cl_uint, size_t, void *, size_t *)                       \
    X(cl_int, ReleaseProgram, cl_program)                                                                             \
    X(cl_kernel, CreateKernel, cl_program, const char *, cl_int *)                                                    \
    X(cl_int, GetKernelWorkGroupInfo, cl_kernel, cl_device_id, cl_uint, size_t, void *, size_t *)                     \
    X(cl_int, SetKernelArg, cl_kernel, cl_uint, size_t, const void *)                                                 \
    X(cl_int, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *,             \
      const size_t *, cl_uint, const void *, void *)                                                                  \
    X(cl_int, GetEventProfilingInfo, cl_event, cl_uint, size_t, void *, size_t *)                                     \
    X(cl_int, ReleaseEvent, cl_event)                                                                                 \
    X(cl_int, ReleaseKernel, cl_kernel)

/* The member `Finish` is clFinish, and so on. */
struct opencl {
#define KW_MEMBER(result, name, ...) result(KW_CL_CALL *name)(__VA_ARGS__);
    KW_OPENCL_FUNCTIONS(KW_MEMBER)
#undef KW_MEMBER
};

/* A file that only calls through a table defines this, and is spared the system's headers. */
#ifndef KW_OPENCL_TABLE_ONLY
#ifdef _WIN32
#include <libloaderapi.h>
#define KW_OPEN_LIBRARY(path) ((void *)LoadLibraryA(path))
#define KW_FIND_FUNCTION(library, name) ((void (*)(void))GetProcAddress((HMODULE)(library), name))
#else
#include <dlfcn.h>
#define KW_OPEN_LIBRARY(path) dlopen(path, RTLD_NOW | RTLD_LOCAL)
#define KW_FIND_FUNCTION(library, name) (__extension__(void (*)(void)) dlsym(library, name))
#endif

static inline bool load_opencl_from(const char *path, struct opencl *cl) {
    void *library = KW_OPEN_LIBRARY(path);
    if (!library) return false;
#define KW_FIND(result, name, ...) \
    if (!(cl->name = (result(KW_CL_CALL *)(__VA_ARGS__))KW_FIND_FUNCTION(library, "cl" #name))) return false;
    KW_OPENCL_FUNCTIONS(KW_FIND)
#undef KW_FIND
    return true;
}

/* Fills `cl` from the library that the environment's KERNELWRIGHT_OPENCL_LIBRARY names, or else from the system's.
 * Returns false if there is none. The library stays loaded, because drivers do not survive being unloaded. */
static inline bool load_opencl(struct opencl *cl) {
    static const char *const usual[] = {
#if defined(_WIN32)
        "OpenCL.dll",
#elif defined(__APPLE__)
        "/System/Library/Frameworks/OpenCL.framework/OpenCL",
#elif defined(__ANDROID__) && defined(__LP64__)
        "libOpenCL.so", "/vendor/lib64/libOpenCL.so", "/vendor/lib64/egl/libGLES_mali.so", "libPVROCL.so",
#elif defined(__ANDROID__)
        "libOpenCL.so", "/vendor/lib/libOpenCL.so", "/vendor/lib/egl/libGLES_mali.so", "libPVROCL.so",
#else
        "libOpenCL.so.1", "libOpenCL.so", "libmali.so",
#endif
    };
    const char *named = getenv("KERNELWRIGHT_OPENCL_LIBRARY");
    if (named && *named) return load_opencl_from(named, cl);
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
        if (load_opencl_from(usual[i], cl)) return true;
    return false;
}
#endif

#endif
