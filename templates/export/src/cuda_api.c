/* Finds NVIDIA's driver, and a GPU's primary context. */
#ifndef _WIN32
#include <dlfcn.h>
#endif

#include "cuda_api.h"

static _Thread_local int last_error;

int kw_cuda_last_error(void) { return last_error; }

kw_status kw_internal_cuda_status(int result) {
    if (result) last_error = result;
    return !result ? KW_OK : result == CUDA_OUT_OF_MEMORY ? KW_ERROR_MEMORY : KW_ERROR_CUDA;
}

/* The driver is never unloaded, because it has threads. */
static bool find_functions(struct cuda *cuda) {
#ifdef _WIN32
    return (void)cuda, false;
#else
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, version, ...) && (*(void **)&cuda->name = dlsym(driver, "cu" #name #version))
    return driver KW_CUDA_FUNCTIONS(FIND);
#endif
}

kw_status kw_internal_open_cuda(struct cuda *cuda, int gpu) {
    if (!find_functions(cuda) || kw_internal_cuda_status(cuda->Init(0)) ||
        kw_internal_cuda_status(cuda->DeviceGet(&cuda->device, gpu)))
        return KW_ERROR_DEVICE;
    return kw_internal_cuda_status(cuda->DevicePrimaryCtxRetain(&cuda->context, cuda->device));
}

void kw_internal_close_cuda(struct cuda *cuda) {
    if (cuda->context) cuda->DevicePrimaryCtxRelease(cuda->device);
    cuda->context = NULL;
}
