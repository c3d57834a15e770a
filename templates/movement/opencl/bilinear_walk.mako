<%namespace name="opencl" file="packs.mako"/>
<%namespace name="blending" file="blending.mako"/>
<%
    whole, n = source.depth % width == 0, width if width > 1 else ""
    lanes = range(1 if whole else width)

    def stretched(row):
        parts = [f"stretch(x, {row}, c{at}.left, c{at}.right, c{at}.weight)" for at in lanes]
        return parts[0] if whole else f"(float{n})(\n" + ",\n".join(" " * 16 + part for part in parts) + ")"
%>
${blending.basics(whole)}

${dialect.begin("bilinear_walk")}
    const u32 vector = item_vector(), first = item_row(0), end = MIN(first + ITEM_ROWS, (u32)ROWS);
    if (vector >= ${groups.vectors} || first >= ROWS) return;
% if whole:
    const columns c0 = columns_of(vector * WIDTH);
% else:
    /* The lanes lie far apart, so that neighbouring work items store neighbouring elements. */
% for at in lanes:
    const columns c${at} = columns_of(MIN(vector + ${at * groups.vectors}, LENGTH - 1u));
% endfor
% endif
    /* The input rows that start at `upper` and `lower`, stretched. */
    float${n} above = 0, below = 0;
    u32 upper = UINT_MAX, lower = UINT_MAX;
    for (u32 row = first; row < end; row++) {
        const rows now = rows_of(row);
        if (now.upper != upper) {
            above = below;
            if (now.upper != lower) above = ${stretched("now.upper")};
            below = ${stretched("now.lower")};
            upper = now.upper, lower = now.lower;
        }
        const pack made = narrow(above * (1 - now.weight) + below * now.weight);
        __global element *out = (__global element *)y + (row * LENGTH + vector${" * WIDTH" if whole else ""});
% if whole:
        store_pack(out, made);
% else:
% for at in lanes:
<% room = length - at * groups.vectors %>\
% if room > 0:
        ${f"if (vector < {room}) " if room < groups.vectors else ""}out[${at * groups.vectors}] = ${opencl.module.lane("made", at, width)};
% endif
% endfor
% endif
    }
}
