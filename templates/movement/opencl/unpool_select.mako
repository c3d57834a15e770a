## Max unpooling for windows that tile the output. See gen/movement/opencl/unpool.py.
<%namespace name="common" file="../common.mako"/>
<%namespace name="windows" file="../windows.mako"/>
<%namespace name="items" file="work_items.mako"/>
<% bits, index = dialect.vectors(width, dtype.bits), dialect.vectors(width, "u32") %>
<%include file="prelude.mako"/>
${items.places()}
${windows.geometry()}
${windows.index_origin()}
${windows.scatter_one()}

typedef ${index.type} vindex;
enum {
    EXTRA_ROWS = OUT_HEIGHT - IN_HEIGHT * STRIDE_Y, /* below all windows */
    FLAGS = ROWS * ROW_VECTORS, FLAGS_AT_ONCE = ${flags_at_once}
};

${dialect.begin("select_taps")}
    if (item_vector() >= ROW_VECTORS || item_row(0) >= ROWS) return;
    ${common.declare_zero()}
    const u32 start = item_vector() * VECTOR, channel = start % DEPTH, left = start / DEPTH * STRIDE_X;

    /* Load all rows before the first store, so that the loads are in flight together. */
    vbits all_values[ITEM_ROWS];
    vindex all_indices[ITEM_ROWS];
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 at = MIN(item_row(turn), ROWS - 1u) * LENGTH + start;
        all_values[turn] = ${bits.load_aligned(dtype.bits, "(__global const element *)x + at", words=True)};
        all_indices[turn] = ${index.load_aligned("u32", "indices + at", words=True)};
    }
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = item_row(turn), plane = row / IN_HEIGHT, top = row % IN_HEIGHT * STRIDE_Y;
        if (row >= ROWS) return;

        /* Make each index relative to its own window. */
        const vbits values = all_values[turn];
        const u32 origin = index_origin(plane, top, left) + channel * INDEX_STEP_CHANNEL;
        const vindex lane_origins = ${index.join(origins)};
        const vindex tap = all_indices[turn] - origin - lane_origins;

        /* Write the windows row by row, and count the values that find their tap. */
        __global element *out = (__global element *)y + (plane * OUT_PLANE + top * OUT_ROW + left * DEPTH + channel);
        u32 placed = 0;
        #pragma unroll
        for (u32 ky = 0; ky < STRIDE_Y + EXTRA_ROWS; ky++, out += OUT_ROW) {
            % if extra_rows:
                /* The last windows also fill the rows below them. */
                if (ky >= STRIDE_Y && top != (IN_HEIGHT - 1) * STRIDE_Y) break;
            % endif
            ${write_row()}
            % if extra_columns:
                ${fill_margin()}
            % endif
        }
        flags[row * ROW_VECTORS + item_vector()] = placed != VECTOR;
    }
}

/* Scatters the values of the flagged vectors. */
${dialect.begin("scatter_flagged")}
    const u32 first = (u32)get_global_id(0) * FLAGS_AT_ONCE, end = MIN(first + FLAGS_AT_ONCE, (u32)FLAGS);
    <% some_flags = dialect.vectors(flags_at_once, "u8").load_aligned("u8", "flags + first", words=True) %>
    if (end == first + FLAGS_AT_ONCE && !any(${some_flags} != (uchar)0)) return;
    for (u32 flag = first; flag < end; flag++) {
        for (u32 lane = 0; flags[flag] && lane < VECTOR; lane++)
            scatter_one((__global const element *)x, indices, (__global element *)y, flag * VECTOR + lane);
    }
}

<%def name="write_row()">
<% inputs, stored = dialect.vectors(width, dtype.bits), dialect.vectors(store_lanes, dtype.bits) %>
    const u32 row_tap = ky * INDEX_STEP_Y;
    % for store in stores:
        % for tap in store.taps:
            const bool hit_${tap.name} = ky < STRIDE_Y && ${inputs.lane("tap", tap.lane)} == ${tap.step};
            const element ${tap.name} = hit_${tap.name} ? ${inputs.lane("values", tap.lane)} : zero;
            placed += hit_${tap.name};
        % endfor
        ${stored.store_aligned(dtype.bits, str(store.pointer), stored.join(store.names), words=True)}
    % endfor
</%def>

<%def name="fill_margin()">
<% zeros = dialect.vectors(width, dtype.bits) %>
    /* The last windows of a row also fill the pixels to their right. */
    #pragma unroll
    for (u32 extra = 0; extra < OUT_WIDTH - IN_WIDTH * STRIDE_X; extra++) {
        % if source.depth > 1:
            if (left == (IN_WIDTH - 1) * STRIDE_X)
                ${zeros.store_aligned(dtype.bits, "out + (STRIDE_X + extra) * DEPTH", zeros.splat("zero"), words=True)}
        % else:
            if (start == LENGTH - VECTOR) out[VECTOR * STRIDE_X + extra] = zero;
        % endif
    }
</%def>
