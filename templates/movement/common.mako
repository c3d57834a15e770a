## What the C and OpenCL templates of this folder say in the same words.

## Integer types, and `element`: the bits of one value, whatever its dtype.
<%def name="types()">
% if dialect.opencl:
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL __global
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;
% else:
#define GLOBAL
typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
% endif
typedef ${dialect.type(f"u{8 * size}")} element;
</%def>

<%def name="zero()">${"(element)zero_point[0]" if problem.constants else "0"}</%def>

## The functions of a gen.movement.sources.Source.
<%def name="source_functions(source, suffix)">
<%
    functions = {
        "u32 row_start": ("row", source.row_offset),
        "u32 cell_offset": ("cell", source.cell_offset),
        "int row_has_source": ("row", source.row_valid),
        "int cell_has_source": ("row cell", source.cell_valid),
    }
%>
% for head, (parameters, expression) in functions.items():
% if expression:
INLINE ${head}${suffix}(${", ".join(f"u32 {name}" for name in parameters.split())}) {
% for name, digit in source.coordinates(expression).items():
    const u32 ${name} = ${digit};
% endfor
% if "row" in parameters and not source.coordinates(expression):
    (void)row;
% elif expression == "0":
    (void)cell;
% endif
    return ${expression};
}
% endif
% endfor
</%def>

## Where a bilinear output reads along each axis.
<%def name="positions()">
/* Output `at` lies between input `before` and the next, which has `weight`. */
typedef struct { u32 before; float weight; } position;
% for name, (numerator, divisor) in lines.items():
<% unsigned = numerator[1:4] %>
INLINE position locate_${name}(u32 at) {
    const ${unsigned} numerator = ${numerator};
    const position found = {(u32)(numerator / ${divisor}), (float)(numerator % ${divisor}) * ${dialect.number(1 / divisor)}};
    return found;
}
% endfor
</%def>

## Pooling's indices.
<%def name="index_origin()">
/* The index of cell (y, x) of a plane${", at channel 0" if source.depth > 1 else ""}, for the window that starts there. */
INLINE u32 index_origin(u32 plane, u32 y, u32 x) {
% if problem.index_mode == "window":
    (void)plane, (void)y, (void)x;
    return 0;
% elif problem.layout == "NHWC":
    return plane * ${steps.image} + y * ${steps.y} + x * ${steps.x};
% else:
    return plane / ${problem.input[1]} * ${steps.image} + plane % ${problem.input[1]} * ${steps.channel} + y * ${steps.y} + x * ${steps.x};
% endif
}
</%def>

<%def name="first_tap()">
/* The first tap of a window from `start` that is not in the padding before the input. */
INLINE i32 first_tap(i32 start, i32 dilation) { return start < 0 ? (dilation - 1 - start) / dilation : 0; }
</%def>

## land(x, indices, y, at) stores input `at` where its index says, unless that is out of range.
<%def name="landing()">
<%
    channels, area = problem.input[1], result.height * result.width
    mode = problem.index_mode
%>
INLINE void land(GLOBAL const element *x, GLOBAL const u32 *indices, GLOBAL element *y, u32 at) {
    const u32 index = indices[at];
    if (index >= ${problem.index_limit}u) return;
% if mode == "tensor" and source.depth == 1:
    y[index] = x[at];
% elif mode == "tensor":
    y[(index / ${result.plane} * ${area} + index % ${area}) * ${channels} + index / ${area} % ${channels}] = x[at];
% elif mode == "image":
    y[at / ${problem.inputs[0].size // problem.input[0]} * ${channels * area} + index] = x[at];
% else:
% if mode == "window":
    /* A position in the padding before the output wraps round, and fails the test too. */
    const u32 row = at / ${source.row} % ${source.height} * ${problem.stride[0]} + index / ${problem.kernel[1]} - ${problem.pads[0]};
    const u32 column = at / ${source.depth} % ${source.width} * ${problem.stride[1]} + index % ${problem.kernel[1]} - ${problem.pads[1]};
    if (row >= ${result.height} || column >= ${result.width}) return;
    const u32 cell = row * ${result.width} + column;
% else:
    const u32 cell = index;
% endif
    y[at / ${source.plane} * ${result.plane} + cell${f" * {channels} + at % {channels}" if source.depth > 1 else ""}] = x[at];
% endif
}
</%def>
