## The GEMM reads the input where it lies. It is NHWC in f32 and no tap reads padding, so a patch would be a mere copy.

<%def name="functions()">
/* The address of the tile's position (n, i, j), in the input. */
INLINE int position_at(SIZES_PARAMETER, struct tile tile, int n, int i, int j) {
    const int image = BATCH_INDEX(n) * IN_DEPTH + (int)INPUT_Z(n);
    const int row = image * IN_HEIGHT + (tile.row + i) * STEP_Y;
    return (row * IN_WIDTH + (tile.column + j) * STEP_X) * IN_CHANNELS;
}
</%def>

<%def name="begin_task()">
const scalar *inputs = ${schedule.shape.source} + group * GROUP_INPUTS;
</%def>
