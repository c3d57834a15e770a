/* Aligned memory. */
#include <stdlib.h>
#if defined(_WIN32)
#include <malloc.h>
#elif defined(__linux__)
#include <sys/mman.h>
#endif

#include "internal.h"

#ifdef _WIN32
void *kw_internal_allocate(size_t bytes) { return _aligned_malloc(bytes ? bytes : 1, ALIGNMENT); }

void kw_internal_free(void *memory) { _aligned_free(memory); }
#else
void *kw_internal_allocate(size_t bytes) {
    void *memory;
#ifdef MADV_HUGEPAGE
    /* Large weights are read from end to end in every call, which is faster from huge pages. */
    enum { HUGE_PAGE = 2 << 20 };
    if (bytes >= 2 * HUGE_PAGE) {
        if (posix_memalign(&memory, HUGE_PAGE, bytes)) return NULL;
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
        return memory;
    }
#endif
    return posix_memalign(&memory, ALIGNMENT, bytes ? bytes : 1) ? NULL : memory;
}

void kw_internal_free(void *memory) { free(memory); }
#endif
