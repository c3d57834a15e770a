## Pooling's windows and indices, in both languages. See gen/movement/windows.py.

<%def name="geometry()">
enum {
    KERNEL_HEIGHT = ${problem.kernel[-2]}, KERNEL_WIDTH = ${problem.kernel[-1]},
    STRIDE_Y = ${problem.stride[-2]}, STRIDE_X = ${problem.stride[-1]}
};
${dialect.constants(PAD_TOP=problem.pads_before[-2], PAD_LEFT=problem.pads_before[-1])}
% if is_volume:
    ${dialect.constants(KERNEL_SLICES=problem.kernel[0], STRIDE_Z=problem.stride[0], PAD_FRONT=problem.pads[0])}
% endif

/* What a step along each axis adds to an index. */
${dialect.constants(INDEX_STEP_IMAGE=steps.image, INDEX_STEP_CHANNEL=steps.channel)}
${dialect.constants(INDEX_STEP_Y=steps.y, INDEX_STEP_X=steps.x)}
% if is_volume:
    ${dialect.constants(INDEX_STEP_Z=steps.z)}
% endif
</%def>

## `slices` is the pooled tensor's.
<%def name="index_origin(slices)">
/* For a window of a pooled plane that starts at (y, x): the index of its first tap, for the pixel's first element. */
INLINE u32 index_origin(SIZES_PARAMETER, u32 plane, u32 y, u32 x) {
    % if problem.index_mode == "window":
        (void)plane, (void)y, (void)x;
        return 0;
    % elif is_volume:
        const u32 volume = ${Expr("plane") // slices}, z = (u32)(${Expr("plane") % slices}) * STRIDE_Z - PAD_FRONT;
        const u32 image = volume / (CHANNELS / DEPTH), channel = volume % (CHANNELS / DEPTH);
        return image * INDEX_STEP_IMAGE + channel * INDEX_STEP_CHANNEL
            + z * INDEX_STEP_Z + y * INDEX_STEP_Y + x * INDEX_STEP_X;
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
enum { DILATION_Y = ${problem.dilation[-2]}, DILATION_X = ${problem.dilation[-1]} };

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
% if is_volume:
    ${_slices()}
% endif
</%def>

<%def name="_slices()">
enum { DILATION_Z = ${problem.dilation[0]} };
#define TAP_STEP_Z ((u32)INDEX_STEP_Z${"" if problem.index_mode == "window" else " * DILATION_Z"})
${_first_tap("first_kz", "front", "DILATION_Z", overhang.front)}
${_end_tap("end_kz", "front", "DILATION_Z", "KERNEL_SLICES", "IN_SLICES", overhang.back)}

/* The windows of an output plane start in the input's `plane`, and their slices `first` up to `end` are in it. */
typedef struct { i32 plane, first, end; } window_slices;

INLINE window_slices slices_of(SIZES_PARAMETER, u32 plane) {
    const i32 front = (i32)(${Expr("plane") % OUT_SLICES}) * STRIDE_Z - PAD_FRONT;
    const i32 volume = (i32)(${Expr("plane") // OUT_SLICES});
    const window_slices slices = {volume * IN_SLICES + front, first_kz(front), end_kz(SIZES, front)};
    return slices;
}
</%def>

## In a volume, repeats the caller's body for each slice `kz` of the windows.
<%def name="each_slice(slices)">
    % if is_volume:
        for (i32 kz = ${slices}.first; kz < ${slices}.end; kz++) {
            ${caller.body()}
        }
    % else:
        ${caller.body()}
    % endif
</%def>

## What a tap adds to its window's index. An image has no `kz`.
<%def name="tap(kz, ky, kx)" filter="trim">
    tap_at(SIZES, ${ky}, ${kx})${f" + (u32){kz} * TAP_STEP_Z" if is_volume else ""}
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
<% in_whole, out_whole = (IN_VOLUME, OUT_VOLUME) if is_volume else (IN_PLANE, OUT_PLANE) %>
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
        const u32 image = ${index // out_whole}, pixel = ${index % OUT_AREA}, plane = ${index // OUT_AREA};
        y[(image * OUT_AREA + pixel) * CHANNELS + plane % CHANNELS] = x[at];
    % elif problem.index_mode == "image":
        y[${at // IN_IMAGE} * (CHANNELS * OUT_AREA) + index] = x[at];
    % elif problem.index_mode == "plane":
        y[${at // in_whole} * ${out_whole} + index * DEPTH + at % DEPTH] = x[at];
    % else:
        /* A position in the padding before the output wraps round, and so fails the test too. */
        % if is_volume:
            const u32 kz = index / (KERNEL_HEIGHT * KERNEL_WIDTH), ky = index / KERNEL_WIDTH % KERNEL_HEIGHT;
            const u32 slice = ${at // IN_PLANE % IN_SLICES} * (u32)STRIDE_Z + kz - PAD_FRONT;
            if (slice >= (u32)OUT_SLICES) return;
            const u32 plane = ${at // IN_VOLUME} * OUT_SLICES + slice;
        % else:
            const u32 ky = index / KERNEL_WIDTH, plane = ${at // IN_PLANE};
        % endif
        const u32 row = ${at // IN_ROW % IN_HEIGHT} * (u32)STRIDE_Y + ky - PAD_TOP;
        const u32 column = ${at // "DEPTH" % IN_WIDTH} * (u32)STRIDE_X + index % KERNEL_WIDTH - PAD_LEFT;
        if (row >= (u32)OUT_HEIGHT || column >= (u32)OUT_WIDTH) return;
        const u32 pixel = row * OUT_WIDTH + column;
        y[plane * OUT_PLANE + pixel * DEPTH + at % DEPTH] = x[at];
    % endif
}
</%def>
