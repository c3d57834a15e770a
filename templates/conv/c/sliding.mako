## Depthwise convolution straight from an NHWC input. gen/conv/c/sliding.py gives the idea.
<%!
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>
<%namespace name="arithmetic" file="arithmetic.mako"/>
<%namespace name="task" file="task.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="output" file="output.mako"/>
<% run, axis = schedule.run, schedule.shape.x %>
${arithmetic.vocabulary()}
${task.sizes()}
${panels.layout()}
${panels.packing()}
${output.writing()}

/* A run is RUN neighbouring positions, which read REACH columns. The taps' offsets go from FIRST_DX to LAST_DX. */
enum { RUN = ${run.positions}, REACH = ${axis.reach(run.positions)} };
enum { FIRST_DX = ${axis.offsets[0]}, LAST_DX = ${axis.offsets[-1]} };
% if schedule.prefetch:
    ${dialect.constants(PREFETCHING=schedule.prefetching)}
% endif

/* Each vertical tap's input offset. */
static const int y_offset[] = {${listed(schedule.all_y_taps, "{0.dy}")}};
% if schedule.shape.is_volume:
    static const int z_offset[] = {${listed(schedule.all_y_taps, "{0.dz}")}};
    #define TAP_Z(n, tap) (INPUT_Z(n) + z_offset[tap])
% else:
    #define TAP_Z(n, tap) 0
% endif

/* Computes `count` channels of the run at (position_y, position_x) of the tile's image n, in the vertical phase py.
 * Columns are tested against the image's sides only if `edge` is set. */
INLINE void slide(
    SIZES_PARAMETER, const element *restrict x, const scalar *restrict packed, EPILOGUE_PARAMETERS,
    struct tile tile, int n, int position_y, int py, int position_x, int channel, int count, int edge) {
    const scalar *weights = packed + slice_at(0, channel / LANES * ROW_PHASES + py);
    const int rows = y_first[py + 1] - y_first[py];
    const ptrdiff_t left = INPUT_X(position_x);
    % for out in range(run.outputs):
        vec sum${out} = {0};
    % endfor

    /* Add the products of each row of taps, unless it reads padding. */
    #pragma GCC unroll 1
    for (int row = 0; row < rows; row++) {
        const ptrdiff_t iz = TAP_Z(n, y_first[py] + row), iy = INPUT_Y(position_y) + y_offset[y_first[py] + row];
        if (iz < 0 || iz >= IN_DEPTH || iy < 0 || iy >= IN_HEIGHT) continue;
        const ptrdiff_t image = (ptrdiff_t)BATCH_INDEX(n) * IN_DEPTH + iz;
        const element *from = x + ((image * IN_HEIGHT + iy) * IN_WIDTH) * IN_CHANNELS + channel;
        % if schedule.prefetch:
            ${prefetch_inputs()}
        % endif

        /* Load this row's weights: w<kernel column>. */
        % for kx, index in schedule.weight_rows.items():
            const vec w${kx} = load_vec(weights + ${index * "NR"});
        % endfor

        /* Load each input once, and add it to every sum that needs it. */
        % for offset, uses in run.uses.items():
            <% column = Expr("left") + offset %>
            if (!edge || (size_t)(${column}) < (size_t)IN_WIDTH) {
                const element *pixel = from + ${column * "IN_CHANNELS"};
                const vec input = (vec)(load_${problem.dtype}(pixel, count) - INPUT_ZERO_POINT);
                % for out, kx in uses:
                    sum${out} = multiply_add(sum${out}, input, w${kx});
                % endfor
            }
        % endfor
    }

    /* Write the run's outputs. */
    const ptrdiff_t oy = (ptrdiff_t)position_y * PHASES_Y + PHASE_Y(py), ox = (ptrdiff_t)position_x * PHASES_X;
    const ptrdiff_t at = output_at(SIZES, BATCH_INDEX(n), channel, OUTPUT_Z(n, py), oy, ox);
    % if schedule.prefetch:
        ${prefetch_outputs()}
    % endif
    % for out in range(run.outputs):
        if (!edge || ${Expr("ox") + out} < OUT_WIDTH)
            write_vector(EPILOGUE, ${Expr("at") + Expr("(ptrdiff_t)OUT_CHANNELS") * out}, channel, sum${out}, count);
    % endfor
}

/* One task: all channels of one tile, run by run. */
${dialect.begin("convolve")}
    enum { WHOLE = OUT_CHANNELS / LANES * LANES }; /* the channels that fill whole vectors */
    const struct tile tile = tile_of(SIZES, task);
    for (int n = 0; n < tile.images; n++)
        for (int i = tile.row; i < tile.row + tile.rows; i++)
            for (int py = 0; py < ROW_PHASES; py++) {
                if (OUTPUT_Z(n, py) >= OUT_DEPTH || (ptrdiff_t)i * PHASES_Y + PHASE_Y(py) >= OUT_HEIGHT) continue;
                for (int j = tile.column; j < tile.column + tile.columns; j += RUN) {
                    /* A run that touches neither side gets a copy of `slide` without tests. */
                    const ptrdiff_t left = INPUT_X(j) + FIRST_DX;
                    if (left >= 0 && left + REACH <= IN_WIDTH && ((ptrdiff_t)j + RUN) * PHASES_X <= OUT_WIDTH)
                        for (int c = 0; c < WHOLE; c += LANES)
                            slide(SIZES, x, packed, EPILOGUE, tile, n, i, py, j, c, LANES, 0);
                    else
                        for (int c = 0; c < WHOLE; c += LANES)
                            slide(SIZES, x, packed, EPILOGUE, tile, n, i, py, j, c, LANES, 1);
                    % if problem.out_channels % schedule.lanes:
                        slide(SIZES, x, packed, EPILOGUE, tile, n, i, py, j, WHOLE, OUT_CHANNELS - WHOLE, 1);
                    % endif
                }
            }
}

## The next run's inputs in one row are contiguous, and so are its outputs. Each vector of channels prefetches an equal
## share of those bytes.

<%def name="prefetch_inputs()">
/* Prefetch for the next run, in the rows that the positions above have not read. */
enum { INPUT_SHARE = RUN * STEP_X * LANES * sizeof *x };
if (PREFETCHING && row >= rows - STEP_Y)
    for (int i = 0; i < INPUT_SHARE; i += CACHE_LINE) {
        const uintptr_t next = (uintptr_t)(from - channel) +
            sizeof *x * (left + (RUN * STEP_X + LAST_DX)) * IN_CHANNELS;
        __builtin_prefetch((const void *)(next + (size_t)channel / LANES * INPUT_SHARE + i));
    }
</%def>

<%def name="prefetch_outputs()">
enum { OUTPUT_SHARE = RUN * PHASES_X * LANES * sizeof *y };
for (int i = 0; PREFETCHING && i < OUTPUT_SHARE; i += CACHE_LINE) {
    const uintptr_t next = (uintptr_t)(y + at - channel) + sizeof *y * RUN * PHASES_X * OUT_CHANNELS;
    __builtin_prefetch((const void *)(next + (size_t)channel / LANES * OUTPUT_SHARE + i), 1);
}
</%def>
