## The GEMM reads the input where it lies. It is NHWC, already consists of scalars, and no tap reads padding.
## So a patch would be a mere copy.

<%def name="functions()">
/* The address of the tile's position (n, i, j), in the input. */
INLINE int position_at(SIZES_PARAMETER, struct tile tile, int n, int i, int j) {
    const int image = BATCH_INDEX(n) * IN_DEPTH + (int)INPUT_Z(n);
    const int row = image * IN_HEIGHT + (tile.row + i) * STEP_Y;
    return (row * IN_WIDTH + (tile.column + j) * STEP_X) * (IN_CHANNELS / LANE_CHANNELS);
}
</%def>

<%def name="position(at)">inputs + ${at}</%def>

<%def name="begin_task()">
const scalar *inputs = (const scalar *)(${schedule.shape.source} + group * GROUP_INPUTS);
</%def>
