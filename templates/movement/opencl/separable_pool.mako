## Max pooling along the rows and then down the columns. See gen/movement/opencl/separable_pool.py.
<%namespace name="windows" file="../windows.mako"/>
<%namespace name="items" file="work_items.mako"/>
<%include file="prelude.mako"/>
${windows.geometry()}
${windows.taps()}
${windows.index_origin(OUT_SLICES)}
<%include file="maximum.mako"/>

/* `maxima` has the input's rows and the output's columns. `taps` holds what each one's kx adds to an index. */
${dialect.constants(MAXIMA_SIZE=maxima_size, ROW_VECTOR=row_width)}

${pool_rows(dialect.vectors(row_width, dtype.bits))}

/* The maximum of the rows that each window has in the input. A work item takes VECTOR elements of one row. */
${dialect.begin("pool_columns")}
    ${items.either_width(pool_columns)}
}

<%def name="pool_rows(bits)">
/* In each input row, the maximum of each window's columns. A work item takes ROW_VECTOR channels of one pixel. */
${dialect.begin("pool_rows")}
    const u32 at = (u32)get_global_id(0) * ROW_VECTOR;
    if (at >= MAXIMA_SIZE) return;
    const u32 row = ${Expr("at") // OUT_ROW}, start = ${Expr("at") % OUT_ROW};
    const i32 left = (i32)(start / DEPTH) * STRIDE_X - PAD_LEFT, first = first_kx(left), end = end_kx(SIZES, left);
    __global const element *in = (__global const element *)x + (row * IN_ROW + at % DEPTH);

    /* If no value is above the lowest, the first tap in the input has the maximum. */
    % for lane in range(bits.lanes):
        maximum best${lane} = {LOWEST, tap_at(SIZES, 0, first)};
    % endfor
    for (i32 kx = first; kx < end; kx++) {
        const u32 from = (u32)(left + kx * DILATION_X) * DEPTH;
        const ${bits.type} values = ${bits.load_aligned(dtype.bits, "in + from", words=True)};
        % for lane in range(bits.lanes):
            update(&best${lane}, ${bits.lane("values", lane)}, tap_at(SIZES, 0, kx));
        % endfor
    }
    ${store_values(bits, "maxima")}
    % if problem.indices:
        % for lane in range(bits.lanes):
            (taps + at)[${lane}] = best${lane}.tap;
        % endfor
    % endif
}
</%def>

<%def name="pool_columns(lanes)">
<% bits = dialect.vectors(lanes, dtype.bits) %>
    const u32 at = (u32)get_global_id(0) * VECTOR;
    if (at >= OUT_SIZE) return;
    const u32 plane = ${Expr("at") // OUT_PLANE}, start = ${Expr("at") % OUT_ROW};
    const i32 top = (i32)(${Expr("at") // OUT_ROW % OUT_HEIGHT}) * STRIDE_Y - PAD_TOP;
    const i32 first = first_ky(top), end = end_ky(SIZES, top);

    /* Here a maximum's tap is just its row in the window. */
    % for lane in range(bits.lanes):
        maximum best${lane} = {LOWEST, (u32)first};
    % endfor
    for (i32 ky = first; ky < end; ky++) {
        const u32 from = (plane * IN_HEIGHT + (u32)(top + ky * DILATION_Y)) * OUT_ROW + start;
        const vbits values = ${bits.load_aligned(dtype.bits, "maxima + from", words=True)};
        % for lane in range(bits.lanes):
            update(&best${lane}, ${bits.lane("values", lane)}, (u32)ky);
        % endfor
    }
    ${store_values(bits, "(__global element *)y")}
    % if problem.indices:
        ${store_indices(lanes)}
    % endif
</%def>

<%def name="store_values(bits, buffer)">
    ${bits.type} found;
    % for lane in range(bits.lanes):
        ${bits.lane("found", lane)} = best${lane}.value;
    % endfor
    ${bits.store_aligned(dtype.bits, f"{buffer} + at", "found", words=True)}
</%def>

<%def name="store_indices(lanes)">
    /* An index is the window's own, plus the steps to the winning row and to that row's winning column. */
    const u32 winning_rows[VECTOR] = {
        % for lane in range(lanes):
            best${lane}.tap,
        % endfor
    };
    #pragma unroll
    for (u32 lane = 0; lane < VECTOR; lane++) {
        const u32 ky = winning_rows[lane], pixel = (start + lane) / DEPTH, channel = (start + lane) % DEPTH;
        const u32 origin = index_origin(SIZES, plane, (u32)top, pixel * STRIDE_X - PAD_LEFT)
            + channel * INDEX_STEP_CHANNEL;
        const u32 row = plane * IN_HEIGHT + (u32)top + ky * DILATION_Y;
        indices[at + lane] = origin + ky * TAP_STEP_Y + taps[row * OUT_ROW + start + lane];
    }
</%def>
