## A task prefetches the next task's inputs, a few cache lines before each call of the microkernel.
## A thread mostly takes consecutive tasks, so those inputs are then in its cache. The input is NHWC.

<%def name="functions()">
<% size, shape = schedule.lookahead, schedule.shape %>
/* The address of the first input that a task reads. It may lie outside x, which is harmless for a prefetch. */
INLINE uintptr_t first_input(SIZES_PARAMETER, const element *x, ptrdiff_t task) {
    /* The first taps' offsets. */
    enum { FRONT = ${shape.z.offsets[0]}, TOP = ${shape.y.offsets[0]}, LEFT = ${shape.x.offsets[0]} };
    const struct tile tile = tile_of(SIZES, task);
    const ptrdiff_t image = (ptrdiff_t)BATCH_INDEX(0) * IN_DEPTH + INPUT_Z(0) + FRONT;
    const ptrdiff_t row = image * IN_HEIGHT + tile.row * STEP_Y + TOP;
    return (uintptr_t)x + sizeof *x * IN_CHANNELS * (row * IN_WIDTH + tile.column * STEP_X + LEFT);
}

/* Prefetches a few more cache lines of a tile's inputs, after the `done` first ones. Returns the new count. */
INLINE size_t look_ahead(SIZES_PARAMETER, uintptr_t first, size_t done) {
    enum { ROW_LINES = ${size.row_lines}, LINES = ${size.lines}, PER_CALL = ${size.per_call} };
    for (const size_t end = MIN(done + PER_CALL, LINES); done < end;) {
        % if shape.is_volume:
            const size_t below = done / ROW_LINES / ${size.rows} * IN_HEIGHT + done / ROW_LINES % ${size.rows};
        % else:
            const size_t below = done / ROW_LINES;
        % endif
        const uintptr_t row = first + below * IN_WIDTH * IN_CHANNELS * sizeof(element);
        for (size_t line = done % ROW_LINES; line < ROW_LINES && done < end; line++, done++)
            __builtin_prefetch((const void *)(row + line * CACHE_LINE), 0, 2);
    }
    return done;
}
</%def>

<%def name="begin_task()">
const uintptr_t next_inputs = first_input(SIZES, x, task + 1);
size_t prefetched = 0;
</%def>

<%def name="prefetch()">
prefetched = look_ahead(SIZES, next_inputs, prefetched);
</%def>
