## Matrices of inputs are loaded from the patch. Each run of its pixels is made ready just after it was copied.
<%! from kernelwright.gen.dialects.simd import listed %>
<%namespace name="gemm" file="../gemm/input_patch.mako"/>
<%namespace name="patch" file="../patch.mako"/>

<%def name="functions()">
% if schedule.has_surplus:
    ${_without_surplus()}
% endif
% if schedule.splits:
    ${_splitting()}
% elif schedule.has_surplus:
    ${_clearing()}
% endif
${patch.filling(finishes=schedule.splits or schedule.has_surplus)}

/* The buffer that strips lie in: the pixels in an image and in a row, and the scalars from one pixel to the next. */
enum { IMAGE_PIXELS = ${schedule.image_pixels}, ROW_PIXELS = ${schedule.row_pixels}, PITCH = ${schedule.pitch} };
</%def>

<%def name="begin_task()">${gemm.begin_task()}</%def>

<%def name="_without_surplus()">
/* A pixel's scalars from k on, with zeros after its last channel. A NaN there would survive its weight of zero. */
INLINE vec without_surplus(const scalar *pixel, int k) {
    const vint channel = ((vint){${listed(range(schedule.lanes))}} + k) * LANE_CHANNELS;
    const vint low = channel < GROUP_INPUTS, high = channel + (LANE_CHANNELS - 1) < GROUP_INPUTS;
    return (vec)(load_int(pixel + k) & ((low & 0xffff) | high));
}
</%def>

<%def name="_clearing()">
INLINE void finish_pixel(scalar *pixel) {
    enum { LAST = (DEPTH - 1) / LANES * LANES };
    store_vec(pixel + LAST, without_surplus(pixel, LAST));
}
</%def>

<%def name="_splitting()">
INLINE void finish_pixel(scalar *pixel) {
    % if schedule.has_surplus:
        for (int k = DEPTH - 2 * LANES; k < DEPTH; k += LANES) store_vec(pixel + k, without_surplus(pixel, k));
    % endif
    for (int k = 0; k < DEPTH; k += 2 * LANES) split(pixel + k, pixel + k + LANES);
}
</%def>
