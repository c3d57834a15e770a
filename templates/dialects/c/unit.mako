## A whole C file: the algorithm's functions, then the entry points that hand their tasks to threads.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

${body}

/* Entry points. `buffers` holds ${", ".join(dialect.buffers)}.
 * Define KW_ENTRY to give them other names. */
#ifndef KW_ENTRY
#define KW_ENTRY(name) kw_${"##"}name
#endif

typedef void kw_task(void *const *buffers, ptrdiff_t task, int thread);
typedef void kw_parallel(kw_task *function, void *const *buffers, ptrdiff_t tasks, int threads);
% for entry, launches in entries.items():
    % for step, launch in enumerate(launches):

static void kw_${entry}_step${step}(void *const *buffers, ptrdiff_t task, int thread) {
    (void)thread;
    ${launch.function}(${dialect.arguments(launch.function)}, task);
}
    % endfor

void KW_ENTRY(${entry})(void *const *buffers, kw_parallel *parallel, int threads) {
    % for step, launch in enumerate(launches):
    parallel(kw_${entry}_step${step}, buffers, ${launch.grid[0]}, threads);
    % endfor
    % if not launches:
    (void)buffers, (void)parallel, (void)threads;
    % endif
}
% endfor
