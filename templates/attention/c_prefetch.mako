## A head's rows are short and far apart, so the processor's own prefetcher misses them.
<%! from kernelwright.gen.expressions import Expr %>

<%def name="queue()">
/* The pieces of memory that will be copied next. The products prefetch one every other step, as they have loads to
 * spare, and so the copies need not wait. */
enum { PIECE = ${piece_bytes} };
typedef struct { uint64_t *next, *end; } queue;

INLINE void enqueue(queue *ahead, const void *start, ptrdiff_t runs, ptrdiff_t distance, ptrdiff_t run_bytes) {
    uint64_t *end = ahead->end;
    for (ptrdiff_t run = 0; run < runs; run++)
        for (ptrdiff_t at = 0; at < run_bytes; at += PIECE) *end++ = (uintptr_t)start + run * distance + at;
    ahead->end = end;
}

INLINE void prefetch_piece(queue *ahead) {
    if (ahead->next == ahead->end) return;
    const uintptr_t piece = *ahead->next++;
    __builtin_prefetch((const void *)piece, 0, 2);
    __builtin_prefetch((const void *)(piece + PIECE / 2), 0, 2);
    __builtin_prefetch((const void *)(piece + PIECE - 1), 0, 2);
}
</%def>

## What follows this panel and block. A thread's next task is most often the one with the next number.
<%def name="look_ahead()">
/* What the next copies will touch. */
const int is_last_panel = query + PANEL >= own.end_query, is_last_block = first_key + BLOCK >= own.end_key;
if (keys_left <= BLOCK) {
    ${_rows("y", "own.y", "query", "count", "WIDTH")}
}
if (is_last_panel ? is_last_block : first_key == 0) {
    const place *whose = is_last_panel ? &next : &own;
    const ptrdiff_t first = is_last_panel ? next.first_query : query + PANEL;
    ${_rows("q", "whose->q", "first", "MIN(PANEL, QUERIES - first)", "DEPTH")}
}
if (query == own.first_query) {
    const place *whose = is_last_block ? &next : &own;
    const ptrdiff_t first = is_last_block ? 0 : first_key + BLOCK;
    ${_rows("k", "whose->k", "first", "MIN(BLOCK, KEYS - first)", "DEPTH")}
    ${_rows("v", "whose->v", "first", "MIN(BLOCK, KEYS - first)", "WIDTH")}
}
</%def>

<%def name="_rows(name, start, first, rows, columns)">
<%
    matrix, size = matrices[name], f"(ptrdiff_t)sizeof *{name}"
    address = f"&{name}[{start + matrix.at(first, 0)}]"
%>
% if matrix.row_stride == 1:
    enqueue(&ahead, ${address}, ${columns}, ${size * Expr(matrix.column_stride)}, ${rows} * ${size});
% else:
    enqueue(&ahead, ${address}, ${rows}, ${size * Expr(matrix.row_stride)}, ${columns} * ${size});
% endif
</%def>
