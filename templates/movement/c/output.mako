## How tasks divide and write the output. See gen/movement/c/base.py.
<%namespace name="vector" file="/dialects/c/vector.mako"/>

<%def name="functions()">
/* The output is ROWS × COLUMNS. Each row is cut into pieces, and a task takes TASK_PIECES consecutive ones. */
${dialect.constants(ROWS=pieces.rows, COLUMNS=pieces.columns)}
${dialect.constants(PIECE_COLUMNS=pieces.length, ROW_PIECES=pieces.per_row, TASK_PIECES=pieces.per_task)}
typedef struct { u32 row, from, to; } piece;

INLINE piece piece_at(SIZES_PARAMETER, u32 number) {
    % if pieces.row_pieces.value is not None:
        if (ROW_PIECES == 1) return (piece){number, 0, (u32)COLUMNS};
    % endif
    const u32 from = ${Expr("number") % pieces.row_pieces} * PIECE_COLUMNS;
    return (piece){${Expr("number") // pieces.row_pieces}, from, MIN(from + PIECE_COLUMNS, (u32)COLUMNS)};
}

INLINE u32 first_piece(SIZES_PARAMETER, ptrdiff_t task) { return (u32)MIN(task * TASK_PIECES, ROWS * ROW_PIECES); }

/* A writer takes one stretch of output: store bytes at its `next`, and then advance it. */
% if stream:
    ${_streaming_writer()}
% else:
    typedef struct { char *next; } writer;
    INLINE writer open_writer(void *to) { return (writer){to}; }
    INLINE void advance(writer *w, size_t bytes) { w->next += bytes; }
% endif
</%def>

<%def name="_streaming_writer()">
typedef struct { char *next, *stage, *to; size_t skip; } writer;
${vector.streaming(vector_bytes // 4)}

/* Stores that bypass the cache save reading each line first, but only as whole, aligned lines. So output gathers in
 * `stage`, whose start stands for the line at `to`. The first `skip` bytes of that line are another task's. */
INLINE writer open_writer(void *to, void *stage) {
    const size_t skip = (uintptr_t)to % 64;
    return (writer){(char *)stage + skip, stage, (char *)((uintptr_t)to - skip), skip};
}

/* Writes the whole lines that are staged, and moves the rest to the start of the stage. */
INLINE void flush(writer *w) {
    const size_t bytes = (size_t)(w->next - w->stage) / 64 * 64;
    if (!bytes) return;
    if (w->skip) memcpy(w->to + w->skip, w->stage + w->skip, 64 - w->skip);
    for (size_t at = w->skip ? 64 : 0; at < bytes; at += 64) {
        stream(w->to + at, load(w->stage + at));
        % for part in range(vector_bytes, 64, vector_bytes):
            stream(w->to + at + ${part}, load(w->stage + at + ${part}));
        % endfor
    }
    memcpy(w->stage, w->stage + bytes, 64);
    w->to += bytes, w->next -= bytes, w->skip = 0;
}

INLINE void advance(writer *w, size_t bytes) {
    w->next += bytes;
    if (w->next - w->stage >= ${flush_bytes}) flush(w);
}

INLINE void close_writer(writer *w) {
    flush(w);
    memcpy(w->to + w->skip, w->stage + w->skip, (size_t)(w->next - w->stage) - w->skip);
}
</%def>

## A statement that declares the writer `name`, for the output from the pointer `to` on.
<%def name="open(name, to, stage)" filter="trim">
% if stream:
    writer ${name} = open_writer(${to}, ${stage});
% else:
    writer ${name} = open_writer(${to});
% endif
</%def>

## The lines that end a task's writing.
<%def name="close(*names)">
% if stream:
    % for name in names:
            close_writer(&${name});
    % endfor
        stream_fence();
% endif
</%def>
