<%namespace name="opencl" file="packs.mako"/>
<%namespace name="blending" file="blending.mako"/>
<%
    scalar, whole, n = dialect.type(problem.dtype), source.depth % width == 0, width if width > 1 else ""
%>
${blending.basics(whole)}

INLINE float${n if whole else ""} blend(__global const ${scalar} *x, u32 upper, u32 lower, float weight, u32 column) {
    const columns c = columns_of(column);
    return stretch(x, upper, c.left, c.right, c.weight) * (1 - weight) + stretch(x, lower, c.left, c.right, c.weight) * weight;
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

${dialect.begin("bilinear")}
${opencl.write_vectors("resize(x, row, column)")}\
}
