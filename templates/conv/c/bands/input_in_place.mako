## The first stage reads x where it lies: it is NHWC, and each pixel of the region comes from its own pixel of x.

<%def name="functions()">
/* Where the inputs of the region's pixel (i, j) start. */
INLINE int input_of(SIZES_PARAMETER, struct region region, int i, int j) {
    return ((region.image * IN_HEIGHT + region.row + i) * IN_WIDTH + region.column + j) * X_CHANNELS;
}
</%def>

<%def name="begin_task()">
const element *inputs = x;
</%def>
