## Max unpooling for windows that tile the output. See gen/movement/opencl/unpool.py.
<%namespace name="common" file="../common.mako"/>
<%namespace name="windows" file="../windows.mako"/>
<%namespace name="items" file="work_items.mako"/>
<%include file="prelude.mako"/>
${items.places()}
${windows.geometry()}
${windows.index_origin(IN_SLICES)}

/* The rows and columns beyond all windows. */
${dialect.constants(EXTRA_ROWS=extra_rows, EXTRA_COLUMNS=extra_columns)}
enum { MOST_EXTRA_ROWS = ${most_extra[0]}, MOST_EXTRA_COLUMNS = ${most_extra[1]} };

${dialect.begin("select_taps")}
    ${items.either_width(select_taps)}
}
% if may_stray:
    ${scatter_flagged()}
% endif

<%def name="scatter_flagged()">
${windows.scatter_one()}

/* Each flag stands for FLAG_LANES inputs. */
${dialect.constants(FLAGS=groups.rows * groups.vectors, FLAG_LANES=flag_lanes, FLAGS_AT_ONCE=flags_at_once)}

/* Scatters the values of the flagged vectors. */
${dialect.begin("scatter_flagged")}
    const u32 first = (u32)get_global_id(0) * FLAGS_AT_ONCE, end = MIN(first + FLAGS_AT_ONCE, (u32)FLAGS);
    <% some_flags = dialect.vectors(flags_at_once, "u8").load_aligned("u8", "flags + first", words=True) %>
    if (end == first + FLAGS_AT_ONCE && !any(${some_flags} != (uchar)0)) return;
    for (u32 flag = first; flag < end; flag++) {
        for (u32 lane = 0; flags[flag] && lane < FLAG_LANES; lane++)
            scatter_one(SIZES, (__global const element *)x, indices, (__global element *)y, flag * FLAG_LANES + lane);
    }
}
</%def>

<%def name="select_taps(lanes)">
<% bits, index = dialect.vectors(lanes.width, dtype.bits), dialect.vectors(lanes.width, "u32") %>
    typedef ${index.type} vindex;
    if (item_vector(SIZES) >= ROW_VECTORS || item_row(SIZES, 0) >= ROWS) return;
    ${common.declare_zero()}
    const u32 start = item_vector(SIZES) * VECTOR, channel = start % DEPTH, left = start / DEPTH * STRIDE_X;

    /* Load all rows before the first store, so that the loads are in flight together. */
    vbits all_values[ITEM_ROWS];
    vindex all_indices[ITEM_ROWS];
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 at = MIN(item_row(SIZES, turn), ROWS - 1u) * LENGTH + start;
        all_values[turn] = ${bits.load_aligned(dtype.bits, "(__global const element *)x + at", words=True)};
        all_indices[turn] = ${index.load_aligned("u32", "indices + at", words=True)};
    }
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = item_row(SIZES, turn), plane = ${Expr("row") // IN_HEIGHT};
        const u32 top = ${Expr("row") % IN_HEIGHT} * STRIDE_Y;
        if (row >= ROWS) return;

        /* Make each index relative to its own window. */
        const vbits values = all_values[turn];
        const u32 origin = index_origin(SIZES, plane, top, left) + channel * INDEX_STEP_CHANNEL;
        const vindex lane_origins = ${index.join(lanes.origins)};
        const vindex tap = all_indices[turn] - origin - lane_origins;

        /* Write the windows row by row, and count the values that find their tap. */
        u32 placed = 0;
        % if is_volume:
            #pragma unroll
            for (u32 kz = 0; kz < STRIDE_Z; kz++) {
                ${write_rows(lanes, "(plane * STRIDE_Z + kz)")}
            }
        % else:
            ${write_rows(lanes, "plane")}
        % endif
        % if may_stray:
            flags[row * ROW_VECTORS + item_vector(SIZES)] = placed != VECTOR;
        % else:
            (void)placed;
        % endif
    }
</%def>

<%def name="write_rows(lanes, plane)">
    __global element *out = (__global element *)y + (${plane} * OUT_PLANE + top * OUT_ROW + left * DEPTH + channel);
    #pragma unroll
    for (u32 ky = 0; ky < STRIDE_Y + MOST_EXTRA_ROWS; ky++, out += OUT_ROW) {
        % if extra_rows != 0:
            /* The last windows also fill the rows below them. */
            if (ky >= STRIDE_Y && (top != (IN_HEIGHT - 1) * STRIDE_Y || ky >= STRIDE_Y + EXTRA_ROWS)) break;
        % endif
        ${write_row(lanes)}
        % if extra_columns != 0:
            ${fill_margin(lanes)}
        % endif
    }
</%def>

<%def name="write_row(lanes)">
<% inputs, stored = dialect.vectors(lanes.width, dtype.bits), dialect.vectors(lanes.store_lanes, dtype.bits) %>
    const u32 row_tap = ${"kz * INDEX_STEP_Z + ky" if is_volume else "ky"} * INDEX_STEP_Y;
    % for store in lanes.stores:
        % for tap in store.taps:
            const bool hit_${tap.name} = ky < STRIDE_Y && ${inputs.lane("tap", tap.lane)} == ${tap.step};
            const element ${tap.name} = hit_${tap.name} ? ${inputs.lane("values", tap.lane)} : zero;
            placed += hit_${tap.name};
        % endfor
        ${stored.store_aligned(dtype.bits, str(store.pointer), stored.join(store.names), words=True)}
    % endfor
</%def>

<%def name="fill_margin(lanes)">
<% zeros = dialect.vectors(lanes.width, dtype.bits) %>
    /* The last windows of a row also fill the pixels to their right. */
    #pragma unroll
    for (u32 extra = 0; extra < MOST_EXTRA_COLUMNS; extra++) {
        if (extra >= EXTRA_COLUMNS) continue;
        % if source.depth > 1:
            if (left == (IN_WIDTH - 1) * STRIDE_X)
                ${zeros.store_aligned(dtype.bits, "out + (STRIDE_X + extra) * DEPTH", zeros.splat("zero"), words=True)}
        % else:
            if (start == LENGTH - VECTOR) out[VECTOR * STRIDE_X + extra] = zero;
        % endif
    }
</%def>
