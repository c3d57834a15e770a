## Pooling's windows and indices, in both languages. See gen/movement/windows.py.

<%def name="geometry()">
enum {
    KERNEL_HEIGHT = ${problem.kernel[0]}, KERNEL_WIDTH = ${problem.kernel[1]},
    STRIDE_Y = ${problem.stride[0]}, STRIDE_X = ${problem.stride[1]}
};
${dialect.constants(PAD_TOP=problem.pads[0], PAD_LEFT=problem.pads[1])}

/* What a step along each axis adds to an index. */
${dialect.constants(INDEX_STEP_IMAGE=steps.image, INDEX_STEP_CHANNEL=steps.channel)}
${dialect.constants(INDEX_STEP_Y=steps.y, INDEX_STEP_X=steps.x)}
</%def>

<%def name="index_origin()">
/* The index of the first tap of the window that starts at (y, x) of a plane, for the pixel's first element. */
INLINE u32 index_origin(SIZES_PARAMETER, u32 plane, u32 y, u32 x) {
    % if problem.index_mode == "window":
        (void)plane, (void)y, (void)x;
        return 0;
    % elif problem.layout == "NHWC":
        return plane * INDEX_STEP_IMAGE + y * INDEX_STEP_Y + x * INDEX_STEP_X;
    % else:
        const u32 image = plane / CHANNELS, channel = plane % CHANNELS;
        return image * INDEX_STEP_IMAGE + channel * INDEX_STEP_CHANNEL + y * INDEX_STEP_Y + x * INDEX_STEP_X;
    % endif
}
</%def>

## For max pooling: its dilation, and which taps of a window are in the input.
<%def name="taps()">
enum { DILATION_Y = ${problem.dilation[0]}, DILATION_X = ${problem.dilation[1]} };

/* What a step from one tap to the next adds to an index. */
% if problem.index_mode == "window":
    #define TAP_STEP_Y ((u32)INDEX_STEP_Y)
    #define TAP_STEP_X ((u32)INDEX_STEP_X)
% else:
    #define TAP_STEP_Y ((u32)INDEX_STEP_Y * DILATION_Y)
    #define TAP_STEP_X ((u32)INDEX_STEP_X * DILATION_X)
% endif

/* The bits of the least value. It stands in for padding, because it never replaces a maximum. */
#define LOWEST ((element)${lowest})

/* Of a window that starts at row `top` and column `left`, the taps from `first` up to `end` are in the input. */
${_first_tap("first_ky", "top", "DILATION_Y", overhang.top)}
${_first_tap("first_kx", "left", "DILATION_X", overhang.left)}
${_end_tap("end_ky", "top", "DILATION_Y", "KERNEL_HEIGHT", "IN_HEIGHT", overhang.bottom)}
${_end_tap("end_kx", "left", "DILATION_X", "KERNEL_WIDTH", "IN_WIDTH", overhang.right)}
</%def>

<%def name="_first_tap(name, start, dilation, overhangs)" filter="trim">
% if overhangs:
    INLINE i32 ${name}(i32 ${start}) { return ${start} < 0 ? (${dilation} - ${start} - 1) / ${dilation} : 0; }
% else:
    INLINE i32 ${name}(i32 ${start}) { (void)${start}; return 0; }
% endif
</%def>

<%def name="_end_tap(name, start, dilation, taps, size, overhangs)" filter="trim">
% if overhangs:
    INLINE i32 ${name}(SIZES_PARAMETER, i32 ${start}) {
        return MIN(${taps}, (${size} + ${dilation} - 1 - ${start}) / ${dilation});
    }
% else:
    INLINE i32 ${name}(SIZES_PARAMETER, i32 ${start}) { (void)${start}; return ${taps}; }
% endif
</%def>

## For unpooling.
<%def name="scatter_one()">
<% space, at, index = dialect.global_, Expr("at"), Expr("index") %>
${dialect.constants(INDEX_LIMIT=problem.index_limit, **divisors)}

/* Stores input `at` where its index says, unless the index is out of range. */
INLINE void scatter_one(
    SIZES_PARAMETER, ${space}const element *x, ${space}const u32 *indices, ${space}element *y, u32 at) {
    const u32 index = indices[at];
    if (index >= (u32)INDEX_LIMIT) return;
    % if problem.index_mode == "tensor" and source.depth == 1:
        y[index] = x[at];
    % elif problem.index_mode == "tensor":
        /* The index counts in NCHW order. */
        const u32 image = ${index // OUT_PLANE}, pixel = ${index % OUT_AREA}, plane = ${index // OUT_AREA};
        y[(image * OUT_AREA + pixel) * CHANNELS + plane % CHANNELS] = x[at];
    % elif problem.index_mode == "image":
        y[${at // IN_IMAGE} * (CHANNELS * OUT_AREA) + index] = x[at];
    % elif problem.index_mode == "plane":
        y[${at // IN_PLANE} * OUT_PLANE + index * DEPTH + at % DEPTH] = x[at];
    % else:
        /* A position in the padding before the output wraps round, and so fails the test too. */
        const u32 row = ${at // IN_ROW % IN_HEIGHT} * (u32)STRIDE_Y + index / KERNEL_WIDTH - PAD_TOP;
        const u32 column = ${at // "DEPTH" % IN_WIDTH} * (u32)STRIDE_X + index % KERNEL_WIDTH - PAD_LEFT;
        if (row >= (u32)OUT_HEIGHT || column >= (u32)OUT_WIDTH) return;
        const u32 pixel = row * OUT_WIDTH + column;
        y[${at // IN_PLANE} * OUT_PLANE + pixel * DEPTH + at % DEPTH] = x[at];
    % endif
}
</%def>
