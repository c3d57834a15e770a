## Bilinear resizing, from the four neighbours of each output. See gen/movement/opencl/bilinear.py.
<%namespace name="items" file="work_items.mako"/>
<%include file="blending.mako"/>
% if groups.straddles:
    ${items.straddling()}
% endif

/* Element `at` of the output row between the input rows that start at `upper` and `lower`. */
INLINE vshared blend(SIZES_PARAMETER, __global const value *x, u32 upper, u32 lower, float weight, u32 at) {
    const columns c = columns_of(SIZES, at);
    return stretch(SIZES, x, upper, c.left, c.right, c.weight) * (1 - weight)
        + stretch(SIZES, x, lower, c.left, c.right, c.weight) * weight;
}

/* The vector that starts at element `start` of an output row. */
INLINE vbits resize(SIZES_PARAMETER, __global const value *x, u32 row, u32 start) {
    const rows a = rows_of(SIZES, row);
    % if loads_vectors:
        return narrow(blend(SIZES, x, a.upper, a.lower, a.weight, start));
    % elif groups.straddles:
        ${lanes_from_two_rows()}
    % else:
        ${lanes_from_one_row()}
    % endif
}

${dialect.begin("bilinear")}
    ${items.write_vectors("resize(SIZES, x, row, start)")}
}

<%def name="lanes_from_one_row()">
    const float lane0 = blend(SIZES, x, a.upper, a.lower, a.weight, start);
    % for lane in range(1, width):
        const float lane${lane} = blend(SIZES, x, a.upper, a.lower, a.weight, start + ${lane});
    % endfor
    return narrow((vfloat)(${", ".join(lane_names)}));
</%def>

<%def name="lanes_from_two_rows()">
    /* The lanes from `room` on are in the next row. */
    const rows b = rows_of(SIZES, MIN(row + 1, ROWS - 1u));
    const u32 room = room_at(SIZES, start);
    const float lane0 = blend(SIZES, x, a.upper, a.lower, a.weight, start);
    % for lane in range(1, width):
        const float lane${lane} = blend(
            SIZES, x, ${lane} < room ? a.upper : b.upper, ${lane} < room ? a.lower : b.lower,
            ${lane} < room ? a.weight : b.weight,
            ${lane} < room ? start + ${lane} : in_next_row(SIZES, ${lane}, room));
    % endfor
    return narrow((vfloat)(${", ".join(lane_names)}));
</%def>
