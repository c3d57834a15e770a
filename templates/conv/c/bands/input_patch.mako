## The expand stage reads a patch: the inputs of the tile's region as floats, with their padding, in the layout of x.
<%! from kernelwright.gen.expressions import Expr %>

<%def name="functions()">
<% window = schedule.window %>
/* The patch is [row][plane][column][channel]. A planar x has one channel in a plane, and any other has one plane. */
${dialect.constants(X_HEIGHT=window.y.inputs, X_WIDTH=window.x.inputs)}
enum {
    X_PLANES = ${window.planes}, X_PIXEL = ${window.pixel}, PATCH_PITCH = ${schedule.patch_pitch},
    WINDOW_HEIGHT = ${window.y.taps}, WINDOW_STEP_Y = ${window.y.step},
    WINDOW_WIDTH = ${window.x.taps}, WINDOW_STEP_X = ${window.x.step},
};

/* Where the inputs of the region's pixel (i, j) start. */
INLINE int input_of(SIZES_PARAMETER, struct region region, int i, int j) {
    (void)region;
    return i * WINDOW_STEP_Y * X_PLANES * PATCH_PITCH + j * WINDOW_STEP_X * X_PIXEL;
}

NOINLINE void fill_patch(SIZES_PARAMETER, scalar *restrict patch, const element *restrict x, struct region region) {
    const ptrdiff_t top = ${Expr("(ptrdiff_t)region.row * WINDOW_STEP_Y") + (window.y.origin + window.y.offsets[0])};
    const ptrdiff_t left =
        ${Expr("(ptrdiff_t)region.column * WINDOW_STEP_X") + (window.x.origin + window.x.offsets[0])};
    const int rows = region.rows ? (region.rows - 1) * WINDOW_STEP_Y + WINDOW_HEIGHT : 0;
    const int length = ((region.columns - 1) * WINDOW_STEP_X + WINDOW_WIDTH) * X_PIXEL;
    for (ptrdiff_t iy = top; iy < top + rows; iy++)
        for (int plane = 0; plane < X_PLANES; plane++, patch += PATCH_PITCH) {
            /* The scalars from `first` up to `end` lie inside the image. Each loop may write into the next one's. */
            const int first = (int)MIN(length, MAX(-left, 0) * X_PIXEL);
            const int end = iy < 0 || iy >= X_HEIGHT ? first : (int)MAX(first, MIN(length, (X_WIDTH - left) * X_PIXEL));
            const ptrdiff_t row = ((ptrdiff_t)region.image * X_PLANES + plane) * X_HEIGHT + iy;
            const ptrdiff_t at = (row * X_WIDTH + left) * X_PIXEL, below = at + (ptrdiff_t)6 * X_WIDTH * X_PIXEL;
            for (int k = 0; k < first; k += LANES) store_vec(patch + k, (vec){0});
            for (int k = first; k < end; k += LANES) {
                __builtin_prefetch((const void *)((uintptr_t)x + sizeof *x * (below + k)));
                store_vec(patch + k, load_${problem.dtype}(x + (at + k), end - k));
            }
            for (int k = end; k < length; k += LANES) store_vec(patch + k, (vec){0});
        }
}
</%def>

<%def name="begin_task()">
fill_patch(SIZES, patch, x, region);
const scalar *inputs = patch;
</%def>
