## Bilinear resizing by work items that walk down a few columns. See gen/movement/opencl/bilinear.py.
<%include file="blending.mako"/>

## Each of these defines locate_lanes, stretch_lanes and store_lanes.
% if loads_vectors:
    ${adjacent_lanes()}
% else:
    ${spread_lanes()}
% endif

${dialect.begin("bilinear_walk")}
    const u32 vector = item_vector(SIZES), first = item_row(SIZES, 0), end = MIN(first + ITEM_ROWS, (u32)ROWS);
    if (vector >= ROW_VECTORS || first >= ROWS) return;
    columns c[POSITIONS];
    locate_lanes(SIZES, c, vector);

    /* `above` and `below` hold the input rows `upper` and `lower`, stretched. */
    vfloat above = 0, below = 0;
    u32 upper = UINT_MAX, lower = UINT_MAX;
    for (u32 row = first; row < end; row++) {
        /* Move down the input if this row needs it. The old lower row is often the new upper one. */
        const rows now = rows_of(SIZES, row);
        if (now.upper != upper) {
            above = below;
            if (now.upper != lower) above = stretch_lanes(SIZES, x, now.upper, c);
            below = stretch_lanes(SIZES, x, now.lower, c);
            upper = now.upper, lower = now.lower;
        }

        /* Blend the two rows. */
        const vbits made = narrow(above * (1 - now.weight) + below * now.weight);
        store_lanes(SIZES, (__global element *)y, row, vector, made);
    }
}

<%def name="adjacent_lanes()">
/* The lanes are channels of one pixel. */
enum { POSITIONS = 1 };

INLINE void locate_lanes(SIZES_PARAMETER, columns *c, u32 vector) { c[0] = columns_of(SIZES, vector * VECTOR); }

INLINE vfloat stretch_lanes(SIZES_PARAMETER, __global const value *x, u32 row, const columns *c) {
    return stretch(SIZES, x, row, c[0].left, c[0].right, c[0].weight);
}

INLINE void store_lanes(SIZES_PARAMETER, __global element *y, u32 row, u32 vector, vbits made) {
    __global element *out = y + (row * LENGTH + vector * VECTOR);
    ${dialect.vectors(width, dtype.bits).store_aligned(dtype.bits, "out", "made", words=True)}
}
</%def>

<%def name="spread_lanes()">
<% bits = dialect.vectors(width, dtype.bits) %>
/* The lanes lie ROW_VECTORS apart, so that neighbouring work items store neighbouring elements. */
enum { POSITIONS = VECTOR };

INLINE u32 lane_start(SIZES_PARAMETER, u32 lane) { return lane * ROW_VECTORS; }

INLINE void locate_lanes(SIZES_PARAMETER, columns *c, u32 vector) {
    % for lane in range(width):
        c[${lane}] = columns_of(SIZES, MIN(vector + lane_start(SIZES, ${lane}), LENGTH - 1u));
    % endfor
}

INLINE vfloat stretch_lanes(SIZES_PARAMETER, __global const value *x, u32 row, const columns *c) {
    % for lane in range(width):
        const float lane${lane} = stretch(SIZES, x, row, c[${lane}].left, c[${lane}].right, c[${lane}].weight);
    % endfor
    return (vfloat)(${", ".join(lane_names)});
}

INLINE void store_lanes(SIZES_PARAMETER, __global element *y, u32 row, u32 vector, vbits made) {
    __global element *out = y + (row * LENGTH + vector);
    % for lane, count in enumerate(items_with_lane):
        % if count != groups.vectors:
            if (vector < ${count}) out[lane_start(SIZES, ${lane})] = ${bits.lane("made", lane)};
        % else:
            out[lane_start(SIZES, ${lane})] = ${bits.lane("made", lane)};
        % endif
    % endfor
}
</%def>
