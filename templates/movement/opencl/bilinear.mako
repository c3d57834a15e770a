<%namespace name="opencl" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>
<%
    depth, dtype, scalar = source.depth, problem.dtype, dialect.type(problem.dtype)
    whole = depth % width == 0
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

INLINE float${m} blend(__global const ${scalar} *x, u32 upper, u32 lower, float weight, u32 column) {
    const position found = locate_column(column / ${depth});
    const u32 left = found.before * ${depth} + column % ${depth}, right = left + (found.before < ${source.width - 1}u ? ${depth} : 0);
    const float${m} above = get(x + (upper + left)) * (1 - found.weight) + get(x + (upper + right)) * found.weight;
    const float${m} below = get(x + (lower + left)) * (1 - found.weight) + get(x + (lower + right)) * found.weight;
    return above * (1 - weight) + below * weight;
}

INLINE pack resize(__global const ${scalar} *x, u32 row, u32 column) {
    const rows a = rows_of(row);
% if whole:
    return narrow(blend(x, a.upper, a.lower, a.weight, column));
% elif length % width == 0:
    return narrow((float${n})(
% for at in range(width):
        blend(x, a.upper, a.lower, a.weight, column + ${at})${"));" if loop.last else ","}
% endfor
% else:
    const rows b = rows_of(MIN(row + 1, ROWS - 1u));
    const u32 room = LENGTH - column;
    return narrow((float${n})(
% for at in range(width):
        blend(x, ${", ".join(f"{at} < room ? a.{field} : b.{field}" for field in ("upper", "lower", "weight"))},
              ${at} < room ? column + ${at} : ${at} - room)${"));" if loop.last else ","}
% endfor
% endif
}

${dialect.signature("bilinear")} {
${opencl.write_vectors("resize(x, row, column)")}\
}
