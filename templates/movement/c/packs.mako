## Vectors of elements as they lie in memory, and the way that tasks write their output.
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="common" file="../common.mako"/>

<%def name="packs(vector_bytes, lanes)">
${vector.basics(vector_bytes // 4)}
${common.types()}

enum { PACK = ${lanes} };
typedef element pack __attribute__((vector_size(${lanes * size})));

% if size == 4:
/* Floats have the cheaper two-vector shuffles, which leave all bits as they are. */
#define MIX(a, b, ...) ((pack)SHUFFLE(pack, (vfloat)(a), (vfloat)(b), __VA_ARGS__))
% else:
#define MIX(a, b, ...) SHUFFLE(pack, a, b, __VA_ARGS__)
% endif

INLINE pack splat_pack(element value) { return value + (pack){0}; }
INLINE pack load_pack(const element *from) { pack v; memcpy(&v, from, sizeof v); return v; }
INLINE void store_pack(element *to, pack v) { memcpy(to, &v, sizeof v); }
INLINE pack pick_pack(pack mask, pack yes, pack no) { return (mask & yes) | (~mask & no); }

/* A hint, which may point beyond the buffer. */
INLINE void prefetch(const element *from, size_t ahead) { __builtin_prefetch((const void *)((uintptr_t)from + ahead * sizeof *from)); }

/* Where a run is not whole vectors, its last overlaps the one before. */
INLINE void copy_run(element *restrict to, const element *restrict from, ptrdiff_t count) {
    if (count < PACK) {
        memcpy(to, from, (size_t)count * sizeof *to);
        return;
    }
#pragma GCC unroll 4
    for (ptrdiff_t at = 0; at < count - PACK; at += PACK) store_pack(to + at, load_pack(from + at));
    store_pack(to + count - PACK, load_pack(from + count - PACK));
}

INLINE void fill_run(element *to, element value, ptrdiff_t count) {
    if (count < PACK) {
        for (ptrdiff_t at = 0; at < count; at++) to[at] = value;
        return;
    }
    for (ptrdiff_t at = 0; at < count - PACK; at += PACK) store_pack(to + at, splat_pack(value));
    store_pack(to + count - PACK, splat_pack(value));
}
</%def>

## A writer takes one stretch of output: put bytes at its `next`, then advance it, and close it at the end.
<%def name="writers()">
% if stream:
${vector.streaming(vector_bytes // 4)}

/* Stores that bypass the cache save reading each line first, but pay only as whole, aligned lines. So output
 * gathers in `stage`, whose start stands for the line at `to`. The first `skip` bytes there are another task's. */
typedef struct { char *next, *stage, *to; size_t skip; } writer;

INLINE writer open_writer(void *to, void *stage) {
    const size_t skip = (uintptr_t)to % 64;
    return (writer){(char *)stage + skip, stage, (char *)((uintptr_t)to - skip), skip};
}

INLINE void drain(writer *w) {
    const size_t lines = (size_t)(w->next - w->stage) / 64 * 64;
    if (!lines) return;
    if (w->skip) memcpy(w->to + w->skip, w->stage + w->skip, 64 - w->skip);
    for (size_t at = w->skip ? 64 : 0; at < lines; at += 64) {
% for part in range(0, 64, vector_bytes):
        stream(w->to + at + ${part}, load(w->stage + at + ${part}));
% endfor
    }
    memcpy(w->stage, w->stage + lines, 64);
    w->to += lines, w->next -= lines, w->skip = 0;
}

INLINE void advance(writer *w, size_t bytes) {
    w->next += bytes;
    if (w->next - w->stage >= ${drain_bytes}) drain(w);
}

INLINE void close_writer(writer *w) {
    drain(w);
    memcpy(w->to + w->skip, w->stage + w->skip, (size_t)(w->next - w->stage) - w->skip);
}
% else:
typedef struct { char *next; } writer;
INLINE writer open_writer(void *to) { return (writer){to}; }
INLINE void advance(writer *w, size_t bytes) { w->next += bytes; }
% endif
</%def>

<%def name="open(to, stage='stage')">open_writer(${to}${f", {stage}" if stream else ""})</%def>

<%def name="close(*names)">\
% if stream:
% for name in names:
    close_writer(&${name});
% endfor
    stream_fence();
% endif
</%def>

## The output is rows cut into pieces, and a task takes some pieces in turn.
<%def name="piece_functions()">
typedef struct { u32 row, from, to; } piece;

INLINE piece piece_at(u32 number) {
    const u32 from = number % ${pieces.cuts} * ${pieces.cells};
    return (piece){number / ${pieces.cuts}, from, MIN(from + ${pieces.cells}, ${pieces.width}u)};
}
INLINE u32 first_piece(ptrdiff_t task) { return (u32)MIN(task * ${pieces.per_task}, ${pieces.rows * pieces.cuts}); }
</%def>
