## A block with a project stage: a band's filtered values go into a small buffer, and are projected from there.
<%!
    from kernelwright.gen.conv.c.bands_schedule import ADDED_PIXELS
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>
<%namespace name="activation" file="activation.mako"/>

<%def name="functions()">
${activation.function("after_filtering", problem.stages["depthwise"].epilogue, schedule.lanes)}

/* The sums of a band are [BAND_POSITIONS][SUMS_PITCH], with room for whole register tiles. */
enum { BAND_POSITIONS = ${schedule.band_positions} };

/* Passes one pixel's sums through the epilogue. */
INLINE void write_pixel(SIZES_PARAMETER, EPILOGUE_PARAMETERS, ptrdiff_t pixel, const scalar *sums) {
    #pragma GCC unroll 4
    for (int c = 0; c < OUT_CHANNELS; c += LANES) {
        const ptrdiff_t at = pixel * OUT_CHANNELS + c, next_band = at + (ptrdiff_t)BAND * OUT_WIDTH * OUT_CHANNELS;
        if (BANDS > 1) __builtin_prefetch((const void *)((uintptr_t)y + sizeof *y * next_band), 1, 2);
        write_vector(EPILOGUE, at, c, load_vec(sums + c), ${_lanes_from_c()});
    }
}
% if schedule.sums_parts:

    /* Where PARTS is more than 1, a task's sums are only partial ones. Those are [PARTS][PIXELS][PARTIAL_PITCH]. */
    #define PIXELS ((ptrdiff_t)BATCH * OUT_HEIGHT * OUT_WIDTH)
    enum { PARTIAL_PITCH = (OUT_CHANNELS + LANES - 1) / LANES * LANES };
    INLINE void keep_pixel(SIZES_PARAMETER, scalar *partial_sums, int part, ptrdiff_t pixel, const scalar *sums) {
        scalar *to = partial_sums + (part * PIXELS + pixel) * PARTIAL_PITCH;
        #pragma GCC unroll 4
        for (int c = 0; c < OUT_CHANNELS; c += LANES) store_vec(to + c, load_vec(sums + c));
    }
% endif
</%def>

<%def name="_lanes_from_c()">OUT_CHANNELS % LANES ? OUT_CHANNELS - c : LANES</%def>

## In filter_row. A row's last run may write past its end, where the next row or spare positions lie.

<%def name="parameters()">scalar *restrict filtered</%def>
<%def name="start()">load_vec(filter)</%def>

<%def name="begin_vector()">
/* The last chunk's spare channels become zeros. An infinity there would make NaN of all sums. */
const vint lanes = {${listed(range(schedule.lanes))}};
const vint exists = lanes < (IN_CHANNELS % CHUNK ? IN_CHANNELS - channel - c : LANES);
</%def>

<%def name="store(out)">
store_vec(filtered + (${Expr("j") + out}) * CHUNK + c, pick(exists, after_filtering(sum${out}, filter), splat(0)));
</%def>

## In the task.

<%def name="arguments()">filtered + i * tile.columns * CHUNK</%def>

<%def name="end_band()">
/* Project the band. A task with one chunk is then done with the band's sums, and the next band reuses their place. */
scalar *band_sums = sums + (TASK_CHUNKS > 1 ? band : 0) * BAND_POSITIONS * SUMS_PITCH;
for (int c = 0; c < PROJECT_ROWS; c += PROJECT_NR) {
    const scalar *panel = weights + (EXPAND_ROWS + FILTER_ROWS + c) * CHUNK;
    for (int p = 0; p < rows * tile.columns; p += PROJECT_MR)
        ahead = project(band_sums + p * SUMS_PITCH + c, filtered + p * CHUNK, panel, chunk == first_chunk, ahead);
}
% if problem.adds_expanded:
    ${_add_expanded()}
% endif
if (chunk == end_chunk - 1)
    for (int i = 0; i < rows; i++) {
        const ptrdiff_t pixel = ((ptrdiff_t)tile.image * OUT_HEIGHT + row + i) * OUT_WIDTH + tile.column;
        for (int j = 0; j < tile.columns; j++, band_sums += SUMS_PITCH)
            % if schedule.sums_parts:
                if (PARTS > 1) keep_pixel(SIZES, partial_sums, tile.part, pixel + j, band_sums);
                else write_pixel(SIZES, EPILOGUE, pixel + j, band_sums);
            % else:
                write_pixel(SIZES, EPILOGUE, pixel + j, band_sums);
            % endif
    }
</%def>

<%def name="_add_expanded()">
/* The residual is the expanded pixel in each position's own place, which is still in the ring. */
for (int i = 0; i < rows; i++) {
    const scalar *from = ring + (row + i - region.row) % RING_ROWS * RING_PITCH;
    from += (tile.column - region.column + region.margin) * CHUNK;
    scalar *to = band_sums + i * tile.columns * SUMS_PITCH + channel;
    for (int j = 0; j < tile.columns; j++, from += CHUNK, to += SUMS_PITCH)
        for (int c = 0; c < CHUNK && channel + c < OUT_CHANNELS; c += LANES)
            store_vec(to + c, load_vec(to + c) + load_vec(from + c));
}
</%def>

<%def name="launches()">
% if schedule.sums_parts:
    /* Adds up the partial sums of a few pixels, and passes them through the epilogue. */
    ${dialect.begin("add_parts")}
        enum { TASK_PIXELS = ${ADDED_PIXELS} };
        if (PARTS == 1) return;
        for (ptrdiff_t pixel = task * TASK_PIXELS; pixel < MIN(PIXELS, (task + 1) * TASK_PIXELS); pixel++)
            for (int c = 0; c < OUT_CHANNELS; c += LANES) {
                vec sum = {0};
                for (int part = 0; part < PARTS; part++)
                    sum += load_vec(partial_sums + (part * PIXELS + pixel) * PARTIAL_PITCH + c);
                write_vector(EPILOGUE, pixel * OUT_CHANNELS + c, c, sum, ${_lanes_from_c()});
            }
    }
% endif
</%def>
