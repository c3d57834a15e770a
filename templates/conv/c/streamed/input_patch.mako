## The microkernel reads a patch of one chunk. That serves narrow floats, and an input that is assembled.
<%! from kernelwright.gen.dialects.simd import listed %>
<%namespace name="patch" file="../patch.mako"/>

<%def name="functions()">
${patch.filling()}

/* Where the input lies that the tile's position (n, i, j) reads through the tap (ty, tx). */
static const int y_tap_at[] = {${listed(schedule.patch.row_taps_at(schedule.all_y_taps))}};
static const int x_tap_at[] = {${listed(schedule.patch.columns_at(schedule.all_x_taps))}};
INLINE int input_of(SIZES_PARAMETER, struct tile tile, int n, int i, int j, int ty, int tx) {
    (void)tile;
    return n * PATCH_IMAGE + i * PATCH_ROW + j * PATCH_PITCH + y_tap_at[ty] + x_tap_at[tx];
}
</%def>

<%def name="begin_chunk()">
fill_patch(SIZES, patch, INPUT, tile, channel, INPUT_ZERO_POINT);
const scalar *inputs = patch;
</%def>

<%def name="prefetch(m)"/>
