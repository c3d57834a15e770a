## NHWC: finish_panel() passes each block's sums through the epilogue, straight into y.
<%! from kernelwright.gen.dialects.simd import listed %>
<%namespace name="output" file="../output.mako"/>

<%def name="functions()">
${output.writing()}
</%def>

<%def name="parameters()"/>
<%def name="arguments()"/>

<%def name="store_block()">
const ptrdiff_t oz = OUTPUT_Z(blocks[b].image, py);
if (oz >= OUT_DEPTH) continue;
const ptrdiff_t top = (ptrdiff_t)(tile.row + blocks[b].row) * PHASES_Y + PHASE_Y(py) - SHIFT_Y;
const ptrdiff_t left = (ptrdiff_t)(tile.column + blocks[b].column) * PHASES_X + px - SHIFT_X;
% if schedule.narrowing:
    ${_store_whole_block()}
% endif
for (int i = 0; i < BLOCK_Y; i++)
    for (int j = 0; j < BLOCK_X; j++) {
        const ptrdiff_t oy = top + ROWS_ON(i) * PHASES_Y, ox = left + COLUMNS_ON(i, j) * PHASES_X;
        if (oy < 0 || oy >= OUT_HEIGHT || ox < 0 || ox >= OUT_WIDTH) continue;
        const ptrdiff_t at = output_at(SIZES, BATCH_INDEX(blocks[b].image), channel + c, oz, oy, ox);

        /* Prefetch the place of the next NR channels. */
        if (PREFETCH_OUTPUTS)
            __builtin_prefetch((const void *)((uintptr_t)(y + at) + NR * sizeof *y), 1, 2);
        write_vector(
            EPILOGUE, at, channel + c, remove_gain(block_sums[i][j]), ${output.lanes_to_write("channels - c")});
    }
</%def>

<%def name="end_panel()"/>

<%def name="_store_whole_block()">
/* Most blocks lie inside the output, and their vectors can be narrowed to bytes together. */
if (top >= 0 && top + ROWS_ON(BLOCK_Y - 1) * PHASES_Y < OUT_HEIGHT && channels - c >= LANES &&
    left >= 0 && left + COLUMNS_ON(BLOCK_Y - 1, BLOCK_X - 1) * PHASES_X < OUT_WIDTH) {
    const ptrdiff_t first = output_at(SIZES, BATCH_INDEX(blocks[b].image), channel + c, oz, top, left);
    #define FROM_FIRST(i, j) output_at(SIZES, 0, 0, 0, ROWS_ON(i) * PHASES_Y, COLUMNS_ON(i, j) * PHASES_X)
    #define FINISHED(i, j) first + FROM_FIRST(i, j), channel + c, remove_gain(block_sums[i][j])
    % for group in schedule.write_groups(schedule.block_positions):
        % if len(group) == 4:
            write_four(EPILOGUE, (struct finished[]){${listed(group, "{{FINISHED{}}}")}});
        % else:
            write_vector(EPILOGUE, FINISHED${group[0]}, LANES);
        % endif
    % endfor
    continue;
}
</%def>
