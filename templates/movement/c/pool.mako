## Max pooling, window by window. See gen/movement/c/pool.py.
<%namespace name="windows" file="../windows.mako"/>
<%namespace name="output" file="output.mako"/>
<%include file="bits.mako"/>
${windows.geometry()}
${windows.taps()}
${windows.index_origin(OUT_SLICES)}
<%include file="maximum.mako"/>
${output.functions()}

/* The windows of one output row. They start at row `top` of a plane, and their rows `first` up to `end` are in it. */
typedef struct {
    const element *x;
    u32 plane;
    i32 top, first, end;
    % if is_volume:
        window_slices slices;
    % endif
} window_rows;

INLINE window_rows rows_of(SIZES_PARAMETER, const element *x, u32 row) {
    const i32 top = (i32)(${Expr("row") % OUT_HEIGHT}) * STRIDE_Y - PAD_TOP;
    const u32 plane = ${Expr("row") // OUT_HEIGHT};
    % if is_volume:
        return (window_rows){x, plane, top, first_ky(top), end_ky(SIZES, top), slices_of(SIZES, plane)};
    % else:
        return (window_rows){x, plane, top, first_ky(top), end_ky(SIZES, top)};
    % endif
}

% if is_volume:
    /* Where the windows' row `ky` of slice `kz` starts in x. */
    INLINE ptrdiff_t row_start(SIZES_PARAMETER, window_rows rows, i32 kz, i32 ky) {
        const ptrdiff_t plane = rows.slices.plane + kz * DILATION_Z;
        return plane * IN_PLANE + (ptrdiff_t)(rows.top + ky * DILATION_Y) * IN_ROW;
    }
% else:
    /* Where the windows' row `ky` starts in x. */
    INLINE ptrdiff_t row_start(SIZES_PARAMETER, window_rows rows, i32 ky) {
        return (ptrdiff_t)rows.plane * IN_PLANE + (ptrdiff_t)(rows.top + ky * DILATION_Y) * IN_ROW;
    }
% endif

## Each of these defines pool_piece.
% if block:
    <%include file="pool_along_row.mako"/>
% else:
    <%include file="pool_along_channels.mako"/>
% endif

INLINE void write_piece(SIZES_PARAMETER, const element *x, piece p, element *restrict out, u32 *restrict index_out) {
    const window_rows rows = rows_of(SIZES, x, p.row);
    % if splits_interior:
        /* Most windows have all their rows, and this copy of the code has those as constants. */
        if (rows.first == 0 && rows.end == KERNEL_HEIGHT) {
            window_rows all_rows = rows;
            all_rows.first = 0, all_rows.end = KERNEL_HEIGHT;
            pool_piece(SIZES, all_rows, p, out, index_out);
            return;
        }
    % endif
    pool_piece(SIZES, rows, p, out, index_out);
}

${dialect.begin(problem.op)}
    const u32 first = first_piece(SIZES, task), end = first_piece(SIZES, task + 1);
    const size_t start = ((size_t)piece_at(SIZES, first).row * OUT_WIDTH + piece_at(SIZES, first).from) * DEPTH;
    % if problem.indices:
        ${write_values_and_indices()}
    % else:
        ${write_values()}
    % endif
}

<%def name="write_values()">
    ${output.open("out", "y + start", "stage")}
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(SIZES, number);
        write_piece(SIZES, (const element *)x, p, (element *)out.next, NULL);
        advance(&out, (size_t)(p.to - p.from) * DEPTH * sizeof(element));
    }
    ${output.close("out")}
</%def>

<%def name="write_values_and_indices()">
    ${output.open("out", "y + start", "stage")}
    ${output.open("index_out", "indices + start", "index_stage")}
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(SIZES, number);
        write_piece(SIZES, (const element *)x, p, (element *)out.next, (u32 *)index_out.next);
        advance(&out, (size_t)(p.to - p.from) * DEPTH * sizeof(element));
        advance(&index_out, (size_t)(p.to - p.from) * DEPTH * sizeof(u32));
    }
    ${output.close("out", "index_out")}
</%def>
