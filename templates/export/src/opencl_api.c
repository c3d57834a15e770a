/* Finds OpenCL's functions, once for the process. */
#include "kw_kernels.h"
#include "opencl_loader.h" /* whole, before opencl_api.h asks for a part */

#include "opencl_api.h"

struct opencl kw_internal_opencl;

#ifdef __ELF__
/* A program that links OpenCL itself makes its queues there, and that need not be the system's library. These
 * references are NULL in any other program. */
#define WEAK_REFERENCE(result, name, ...) static result linked_##name(__VA_ARGS__) __attribute__((weakref("cl" #name)));
KW_OPENCL_FUNCTIONS(WEAK_REFERENCE)

static bool find_linked(struct opencl *cl) {
#define TAKE(result, name, ...) if (!(cl->name = linked_##name)) return false;
    KW_OPENCL_FUNCTIONS(TAKE)
    return true;
}
#else
static bool find_linked(struct opencl *cl) { return (void)cl, false; }
#endif

/* Before glibc 2.34 these two need -ldl, which a program that links OpenCL itself can then leave out. */
#if defined(__GLIBC__) && __GLIBC_MINOR__ < 34
#pragma weak dlopen
#pragma weak dlsym
#define CAN_LOAD (dlopen && dlsym)
#else
#define CAN_LOAD true
#endif

bool kw_internal_load_opencl(void) {
    enum { EMPTY, FILLING, FILLED };
    static int state;
    if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) == FILLED) return true;
    struct opencl found;
    if (!find_linked(&found) && !(CAN_LOAD && load_opencl(&found))) return false;
    /* Of the threads that get here together, one fills the table and the others wait for that. */
    if (__atomic_compare_exchange_n(&state, &(int){EMPTY}, FILLING, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
        kw_internal_opencl = found;
        __atomic_store_n(&state, FILLED, __ATOMIC_RELEASE);
    }
    while (__atomic_load_n(&state, __ATOMIC_ACQUIRE) != FILLED) continue;
    return true;
}
