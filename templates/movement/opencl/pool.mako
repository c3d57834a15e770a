## Max pooling, window by window. See gen/movement/opencl/pool.py.
<%namespace name="windows" file="../windows.mako"/>
<%namespace name="items" file="work_items.mako"/>
<%include file="prelude.mako"/>
${items.places()}
${windows.geometry()}
${windows.taps()}
${windows.index_origin(OUT_SLICES)}
<%include file="maximum.mako"/>

${dialect.begin(problem.op)}
    ${items.either_width(pool_windows)}
}

<%def name="pool_windows(lanes)">
    if (item_vector(SIZES) >= ROW_VECTORS) return;
    const u32 start = item_vector(SIZES) * VECTOR, channel = start % DEPTH;
    const i32 left = (i32)(start / DEPTH) * STRIDE_X - PAD_LEFT;
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = item_row(SIZES, turn), plane = ${Expr("row") // OUT_HEIGHT};
        if (row >= ROWS) return;
        const i32 top = (i32)(${Expr("row") % OUT_HEIGHT}) * STRIDE_Y - PAD_TOP;
        % if is_volume:
            const window_slices slices = slices_of(SIZES, plane);
        % endif

        /* If no value is above the lowest, the first tap in the input has the maximum. */
        % for lane, left in enumerate(lanes.lefts):
            maximum best${lane} = {LOWEST, ${windows.tap("slices.first", "first_ky(top)", f"first_kx({left})")}};
        % endfor

        /* Compare each row of the windows that is in the input. */
        <%windows:each_slice slices="slices">
            #pragma unroll ${unroll_y}
            for (i32 ky = 0; ky < KERNEL_HEIGHT; ky++) {
                ${compare_row(lanes)}
            }
        </%windows:each_slice>

        /* Store the maxima. */
        const u32 at = row * LENGTH + start;
        ${store_values(lanes)}
        % if problem.indices:
            ${store_indices(lanes)}
        % endif
    }
</%def>

<%def name="compare_row(lanes)">
<% plane = "(u32)(slices.plane + kz * DILATION_Z)" if is_volume else "plane" %>
    const u32 in_y = (u32)(top + ky * DILATION_Y);
    % if overhang.top or overhang.bottom:
        if (in_y >= IN_HEIGHT) continue;
    % endif
    __global const element *in = (__global const element *)x + (${plane} * IN_PLANE + in_y * IN_ROW + channel);
    % if lanes.tiled:
        ${compare_tiled_row(lanes.tiled)}
    % elif source.depth > 1:
        ${compare_along_channels(lanes)}
    % else:
        ${compare_along_row(lanes)}
    % endif
</%def>

<%def name="compare_tiled_row(tiled)">
<% loaded = dialect.vectors(tiled.load_lanes, dtype.bits) %>
    % for name, column in tiled.loads.items():
        const ${loaded.type} ${name} = ${loaded.load_aligned(dtype.bits, f"in + {column}", words=True)};
    % endfor
    % for tap in tiled.taps:
        update(&best${tap.lane}, ${loaded.lane(tap.load, tap.load_lane)}, ${windows.tap("kz", "ky", tap.kx)});
    % endfor
</%def>

<%def name="compare_along_channels(lanes)">
<% bits = dialect.vectors(lanes.width, dtype.bits) %>
    #pragma unroll ${unroll_x}
    for (i32 kx = 0; kx < KERNEL_WIDTH; kx++) {
        const u32 pixel = (u32)(left + kx * DILATION_X), tap = ${windows.tap("kz", "ky", "kx")};
        % if overhang.left or overhang.right:
            if (pixel >= IN_WIDTH) continue;
        % endif
        const vbits values = ${bits.load_aligned(dtype.bits, "in + pixel * DEPTH", words=True)};
        % for lane in range(lanes.width):
            update(&best${lane}, ${bits.lane("values", lane)}, tap);
        % endfor
    }
</%def>

<%def name="compare_along_row(lanes)">
    #pragma unroll ${unroll_x}
    for (i32 kx = 0; kx < KERNEL_WIDTH; kx++) {
        const u32 pixel = (u32)(left + kx * DILATION_X), tap = ${windows.tap("kz", "ky", "kx")};
        % for lane, column in enumerate(lanes.tap_columns):
            % if overhang.left or overhang.right:
                if (${column} < IN_WIDTH) update(&best${lane}, in[${column}], tap);
            % else:
                update(&best${lane}, in[${column}], tap);
            % endif
        % endfor
    }
</%def>

<%def name="store_values(lanes)">
<% bits = dialect.vectors(lanes.width, dtype.bits) %>
    const vbits maxima = ${bits.join(lanes.best("value"))};
    ${bits.store_aligned(dtype.bits, "(__global element *)y + at", "maxima", words=True)}
</%def>

<%def name="store_indices(lanes)">
<% index = dialect.vectors(lanes.width, "u32") %>
    const u32 origin = index_origin(SIZES, plane, (u32)top, (u32)left) + channel * INDEX_STEP_CHANNEL;
    const ${index.type} taps = ${index.join(lanes.best("tap"))};
    const ${index.type} lane_origins = ${index.join(lanes.origins)};
    ${index.store_aligned("u32", "indices + at", "origin + (taps + lane_origins)", words=True)}
</%def>
