/* Runs a kernel's tasks on OpenMP's threads, or on the calling thread where there is no OpenMP.
 *
 * Each thread starts on its own contiguous share of the tasks, so that repeated calls find their data in
 * the same core's cache, and then helps with the others' shares, so that a slow core delays no one.
 */
#include <stddef.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#ifndef KW_ENTRY
#define KW_ENTRY(name) kw_##name
#endif

typedef void kw_task(void *const *buffers, ptrdiff_t task, int thread);

void KW_ENTRY(parallel_for)(kw_task *function, void *const *buffers, ptrdiff_t tasks, int threads) {
#ifdef _OPENMP
    if (threads > 1 && tasks > 1) {
        struct {
            ptrdiff_t next, end;
            char own_cache_line[128 - 2 * sizeof(ptrdiff_t)];
        } shares[threads];
        for (int i = 0; i < threads; i++) {
            shares[i].next = tasks * i / threads;
            shares[i].end = tasks * (i + 1) / threads;
        }
        /* The team keeps its size even for few tasks: OpenMP would end and restart the other threads. */
#pragma omp parallel num_threads(threads)
        {
            const int thread = omp_get_thread_num();
            for (int i = 0; i < threads; i++) {
                const int owner = (thread + i) % threads;
                while (__atomic_load_n(&shares[owner].next, __ATOMIC_RELAXED) < shares[owner].end) {
                    const ptrdiff_t task = __atomic_fetch_add(&shares[owner].next, 1, __ATOMIC_RELAXED);
                    if (task < shares[owner].end) function(buffers, task, thread);
                }
            }
        }
        return;
    }
#endif
    (void)threads;
    for (ptrdiff_t task = 0; task < tasks; task++) function(buffers, task, 0);
}
