## A task prefetches the next task's inputs, a few cache lines before each call of the microkernel.
## A thread mostly takes consecutive tasks, so those inputs are then in its cache. The input is NHWC.

<%def name="functions()">
<% shape = schedule.shape %>
/* The first pixel that a task reads. It may lie outside the input, which is harmless for a prefetch. */
INLINE ptrdiff_t first_pixel(SIZES_PARAMETER, ptrdiff_t task) {
    /* The first taps' offsets. */
    enum { FRONT = ${shape.z.offsets[0]}, TOP = ${shape.y.offsets[0]}, LEFT = ${shape.x.offsets[0]} };
    const struct tile tile = tile_of(SIZES, task);
    const ptrdiff_t image = (ptrdiff_t)BATCH_INDEX(0) * IN_DEPTH + INPUT_Z(0) + FRONT;
    const ptrdiff_t row = image * IN_HEIGHT + tile.row * STEP_Y + TOP;
    return row * IN_WIDTH + tile.column * STEP_X + LEFT;
}
% for name, size in schedule.lookaheads.items():

    /* Prefetches a few more cache lines of a tile's inputs, after the `done` first ones. Returns the new count. */
    INLINE size_t look_ahead_in_${name}(SIZES_PARAMETER, const element *tensor, ptrdiff_t first, size_t done) {
        enum { ROW_LINES = ${size.row_lines}, LINES = ${size.lines}, PER_CALL = ${size.per_call} };
        for (const size_t end = MIN(done + PER_CALL, LINES); done < end;) {
            % if shape.is_volume:
                const size_t below = done / ROW_LINES / ${size.rows} * IN_HEIGHT + done / ROW_LINES % ${size.rows};
            % else:
                const size_t below = done / ROW_LINES;
            % endif
            const uintptr_t row = (uintptr_t)tensor + (first + below * IN_WIDTH) * sizeof(element[${size.channels}]);
            for (size_t line = done % ROW_LINES; line < ROW_LINES && done < end; line++, done++)
                __builtin_prefetch((const void *)(row + line * CACHE_LINE), 0, 2);
        }
        return done;
    }
% endfor
</%def>

<%def name="begin_task()">
const ptrdiff_t next_pixel = first_pixel(SIZES, task + 1);
% for name in schedule.lookaheads:
    size_t prefetched_${name} = 0;
% endfor
</%def>

<%def name="prefetch()">
% for name in schedule.lookaheads:
    prefetched_${name} = look_ahead_in_${name}(SIZES, ${name}, next_pixel, prefetched_${name});
% endfor
</%def>
