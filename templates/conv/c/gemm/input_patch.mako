## The GEMM reads a patch: a copy of the tile's inputs as scalars, with the padding filled in.
<%namespace name="patch" file="../patch.mako"/>

<%def name="functions()">
${patch.filling()}

/* The address of the tile's position (n, i, j), in the patch. */
INLINE int position_at(SIZES_PARAMETER, struct tile tile, int n, int i, int j) {
    (void)tile;
    return n * PATCH_IMAGE + i * PATCH_ROW + j * PATCH_PITCH;
}
</%def>

<%def name="position(at)">inputs + ${at}</%def>

<%def name="begin_task()">
fill_patch(SIZES, patch, INPUT, tile, group * GROUP_INPUTS, INPUT_ZERO_POINT);
const scalar *inputs = patch;
</%def>
