## What both bilinear kernels start with. `whole` says that a vector's lanes are channels of one cell.
<%namespace name="opencl" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>

<%def name="basics(whole)">
<%
    depth, dtype, scalar = source.depth, problem.dtype, dialect.type(problem.dtype)
    n = width if width > 1 else ""
    m = n if whole else ""  # the lanes of one blend
%>
${opencl.packs(width)}
${opencl.places()}
${common.positions()}

INLINE float${m} get(__global const ${scalar} *from) {
% if dtype == "f16":
    return vload${"a" if m and not target.has("cpu") else ""}_half${m}(0, from);
% elif whole:
    return convert_float${m}(as_${scalar}${m}(load_pack((__global const element *)from)));
% else:
    return *from;
% endif
}

INLINE pack narrow(float${n} v) {
% if dtype == "f32":
    return as_uint${n}(v);
% elif dtype == "f16":
    pack halves;
    vstore${"a" if n else ""}_half${n}_rte(v, 0, (half *)&halves);
    return halves;
% else:
    return convert_uchar${n}(convert_int${n}(floor(v + 0.5f)) & 0xff);
% endif
}

/* The starts of the two input rows of an output row, and the second one's weight. */
typedef struct { u32 upper, lower; float weight; } rows;

INLINE rows rows_of(u32 row) {
    const position found = locate_row(row % ${result.height});
    const u32 upper = row / ${result.height} * ${source.plane} + found.before * ${source.row};
    const rows both = {upper, upper + (found.before < ${source.height - 1}u ? ${source.row} : 0), found.weight};
    return both;
}

/* Where an output column reads in an input row, and the second element's weight. */
typedef struct { u32 left, right; float weight; } columns;

INLINE columns columns_of(u32 column) {
    const position found = locate_column(column / ${depth});
    const u32 left = found.before * ${depth} + column % ${depth};
    const columns both = {left, left + (found.before < ${source.width - 1}u ? ${depth} : 0), found.weight};
    return both;
}

INLINE float${m} stretch(__global const ${scalar} *x, u32 row, u32 left, u32 right, float weight) {
    return get(x + (row + left)) * (1 - weight) + get(x + (row + right)) * weight;
}
</%def>
