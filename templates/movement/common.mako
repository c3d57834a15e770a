## What every data-movement kernel starts with, in both languages. See gen/movement/planes.py.

<%def name="types()">
typedef ${dialect.type("i32")} i32;
typedef ${dialect.type("u32")} u32;
typedef ${dialect.int64} i64;
typedef ${dialect.uint64} u64;
/* The bits of one value, whatever its dtype. */
typedef ${dialect.type(dtype.bits)} element;
</%def>

<%def name="extents()">
/* Each tensor is planes of rows of pixels, and a pixel is DEPTH adjacent elements. ROW, PLANE and SIZE count those. */
enum { CHANNELS = ${problem.input[1]}, DEPTH = ${source.depth}, OUT_DEPTH = ${result.depth} };
${dialect.constants(**source.extents("IN"))}
${dialect.constants(**result.extents("OUT"))}
% if is_volume:
    /* A volume is SLICES consecutive planes. */
    ${dialect.constants(IN_SLICES=source.slices, OUT_SLICES=result.slices)}
% endif
</%def>

## A statement that declares `zero`: the value of an output that no input reaches.
<%def name="declare_zero()" filter="trim">
% if problem.constants:
    const element zero = (element)zero_point[0];
% else:
    const element zero = 0;
% endif
</%def>
