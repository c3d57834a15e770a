## A whole C file: the algorithm's functions, then the entry points that hand their tasks to threads.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

% if dialect.open_sizes:
<%include file="/dialects/sizes.mako"/>
% endif
${body}

/* Entry points. `buffers` holds ${", ".join(dialect.buffers)}${", and then the sizes" if dialect.open_sizes else ""}.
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
${read_sizes(launch.takes_sizes)}\
    ${launch.function}(${dialect.arguments(launch.function)}, task);
}
    % endfor

void KW_ENTRY(${entry})(void *const *buffers, kw_parallel *parallel, int threads) {
${read_sizes(dialect.open_sizes and entry == "run")}\
    % for step, launch in enumerate(launches):
    parallel(kw_${entry}_step${step}, buffers, ${launch.grid[0]}, threads);
    % endfor
    % if not launches:
    (void)buffers, (void)parallel, (void)threads;
    % endif
}
% endfor

<%def name="read_sizes(needed)">\
    % if needed:
    SIZES_PARAMETER = *(const extents *)buffers[${len(dialect.buffers)}];
    % endif
</%def>
