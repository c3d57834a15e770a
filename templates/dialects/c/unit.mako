## A whole C file: the algorithm's functions, then the entry points that hand their tasks to threads.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

% if target.has("neon32") and flushes_subnormals:
/* This NEON takes subnormals for zero, so GCC uses it for floats only under the first option. The others undo the rest
 * of that option: nothing may be reordered. */
#ifndef __clang__
#pragma GCC optimize("unsafe-math-optimizations", "no-associative-math", "no-reciprocal-math", "signed-zeros")
#endif

% endif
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

        % if launch.is_repeated:
static void kw_${entry}_step${step}(void *const *buffers_and_repeat, ptrdiff_t task, int thread) {
    void *const *buffers = buffers_and_repeat[0];
    (void)thread;
${read_sizes(launch.takes_sizes)}\
    ${launch.function}(${dialect.arguments(launch.function)}, *(const int *)buffers_and_repeat[1], task);
}
        % else:
static void kw_${entry}_step${step}(void *const *buffers, ptrdiff_t task, int thread) {
    (void)thread;
${read_sizes(launch.takes_sizes)}\
    ${launch.function}(${dialect.arguments(launch.function)}, task);
}
        % endif
    % endfor

void KW_ENTRY(${entry})(void *const *buffers, kw_parallel *parallel, int threads) {
${read_sizes(dialect.open_sizes and entry == "run")}\
    % for step, launch in enumerate(launches):
        % if launch.is_repeated:
    for (int repeat = 0; repeat < ${launch.grid[1]}; repeat++)
        parallel(kw_${entry}_step${step}, (void *[]){(void *)buffers, &repeat}, ${launch.grid[0]}, threads);
        % else:
    parallel(kw_${entry}_step${step}, buffers, ${launch.grid[0]}, threads);
        % endif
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
