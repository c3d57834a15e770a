## Max unpooling for windows that tile the output. See gen/movement/c/unpool.py.
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="common" file="../common.mako"/>
<%namespace name="windows" file="../windows.mako"/>
<%namespace name="output" file="output.mako"/>
<%include file="bits.mako"/>
${windows.geometry()}
${windows.index_origin(IN_SLICES)}
${windows.scatter_one()}
${output.functions()}

enum { WINDOW_ROW = STRIDE_X * DEPTH }; /* elements in one row of a window */

/* MARGIN elements lie to the right of all windows. */
${dialect.constants(MARGIN=margin, TASKS=pieces.tasks, FLAGS_AT_ONCE=flags_at_once)}

/* An output row's place in its plane. */
INLINE u32 y_of(SIZES_PARAMETER, u32 row) { return ${Expr("row") % OUT_HEIGHT}; }
% if is_volume:
    ${rows_of_volumes()}
% else:
    ${rows_of_images()}
% endif

/* The input row that an output row comes from, or -1 beyond all windows. */
INLINE ptrdiff_t input_row(SIZES_PARAMETER, u32 row) {
    const u32 y = y_of(SIZES, row) / STRIDE_Y;
    % if is_volume:
        if (z_of(SIZES, row) / STRIDE_Z >= (u32)IN_SLICES) return -1;
    % endif
    return y < (u32)IN_HEIGHT ? (ptrdiff_t)(plane_of(SIZES, row) * IN_HEIGHT + y) : -1;
}

${narrow_mask()}
${select_row()}
${select_piece()}

${dialect.begin("select_taps")}
    ${common.declare_zero()}
    const u32 first = first_piece(SIZES, task), end = first_piece(SIZES, task + 1);
    const piece opening = piece_at(SIZES, first);
    element *start = (element *)y + (size_t)opening.row * OUT_ROW + (size_t)opening.from * WINDOW_ROW;
    ${output.open("out", "start", "stage")}
    vint in_window = splat_int(-1);
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(SIZES, number);
        const u32 ky = row_in_window(SIZES, p.row);
        const ptrdiff_t count = (ptrdiff_t)(p.to - p.from) * WINDOW_ROW, margin = p.to == (u32)IN_WIDTH ? MARGIN : 0;
        element *place = (element *)out.next;
        /* Write the piece. The first row of each window also checks its index. */
        if (input_row(SIZES, p.row) < 0)
            fill_run(place, zero, count);
        else if (ky == 0)
            in_window &= select_piece(SIZES, (const element *)x, indices, place, zero, p, 0);
        else
            select_piece(SIZES, (const element *)x, indices, place, zero, p, ky);
        fill_run(place + count, zero, margin);
        advance(&out, (size_t)(count + margin) * sizeof(element));
    }
    ${output.close("out")}
    /* Flag this task if any index was outside its own window. */
    flags[task] = 0;
    for (int lane = 0; lane < LANES; lane++) flags[task] |= !in_window[lane];
}

/* Scatters the inputs whose indices the flagged tasks checked. */
${dialect.begin("scatter_flagged")}
    for (ptrdiff_t flag = task * FLAGS_AT_ONCE; flag < MIN((task + 1) * FLAGS_AT_ONCE, TASKS); flag++) {
        for (u32 number = first_piece(SIZES, flag); flags[flag] && number < first_piece(SIZES, flag + 1); number++) {
            const piece p = piece_at(SIZES, number);
            if (input_row(SIZES, p.row) < 0 || row_in_window(SIZES, p.row)) continue;
            const u32 start = (u32)input_row(SIZES, p.row) * IN_ROW;
            for (u32 at = p.from * DEPTH; at < p.to * DEPTH; at++)
                scatter_one(SIZES, (const element *)x, indices, (element *)y, start + at);
        }
    }
}

<%def name="rows_of_images()">
/* Its plane, and which row of its windows it is. */
INLINE u32 plane_of(SIZES_PARAMETER, u32 row) { return ${Expr("row") // OUT_HEIGHT}; }
INLINE u32 row_in_window(SIZES_PARAMETER, u32 row) { return y_of(SIZES, row) % STRIDE_Y; }
</%def>

<%def name="rows_of_volumes()">
/* Its slice, the input plane that it comes from, and which row of its windows it is, counted through their slices. */
INLINE u32 z_of(SIZES_PARAMETER, u32 row) { return ${Expr("row") // OUT_HEIGHT % OUT_SLICES}; }
INLINE u32 plane_of(SIZES_PARAMETER, u32 row) {
    return ${Expr("row") // OUT_HEIGHT // OUT_SLICES} * IN_SLICES + z_of(SIZES, row) / STRIDE_Z;
}
INLINE u32 row_in_window(SIZES_PARAMETER, u32 row) {
    return z_of(SIZES, row) % STRIDE_Z * STRIDE_Y + y_of(SIZES, row) % STRIDE_Y;
}
</%def>

<%def name="narrow_mask()">
/* From the 32-bit lanes of indices to those of values. */
% if dtype.itemsize == 1 and target.has("avx2"):
    ## gcc would convert these lane by lane.
    ${vector.elements("i8", lanes)}
    INLINE vbits narrow_mask(vint mask) {
        const raw_i8 bytes = narrow_i8(mask);
        return load_bits((const element *)&bytes);
    }
% else:
    INLINE vbits narrow_mask(vint mask) { return __builtin_convertvector(mask, vbits); }
% endif
</%def>

<%def name="select_row()">
/* Writes row `ky` of VECTOR windows, the first of which has the index `origin`. For row 0, it returns the lanes whose
 * index is in their own window. */
INLINE vint select_row(
    SIZES_PARAMETER, const element *x, const u32 *indices, element *restrict out, element zero, u32 origin, u32 ky) {
    const vbits values = load_bits(x), zeros = splat_bits(zero);
    const vuint tap = (vuint)load_int(indices) - (origin + (vuint){${", ".join(origins)}});
    const u32 row_tap = ${"ky / STRIDE_Y * INDEX_STEP_Z + ky % STRIDE_Y" if is_volume else "ky"} * INDEX_STEP_Y;
    % for kx, wanted in enumerate(column_taps):
        const vbits column${kx} = pick_bits(narrow_mask(tap == ${wanted}), values, zeros);
    % endfor
    % for start, stored in stored_vectors.items():
        store_bits(&out[${start}], ${stored});
    % endfor
    if (ky) return splat_int(-1);
    vint in_window = {0};
    % for wanted in taps:
        in_window |= tap == (u32)${wanted};
    % endfor
    return in_window;
}
</%def>

<%def name="select_piece()">
INLINE vint select_piece(
    SIZES_PARAMETER, const element *x, const u32 *indices, element *restrict out, element zero, piece p, u32 ky) {
    const u32 plane = plane_of(SIZES, p.row), top = y_of(SIZES, p.row) - ${"ky % STRIDE_Y" if is_volume else "ky"};
    const ptrdiff_t start = input_row(SIZES, p.row) * IN_ROW;
    vint in_window = splat_int(-1);
    % if source.depth > 1:
        /* Vectors run along the channels. The last overlaps the one before. */
        for (u32 pixel = p.from; pixel < p.to; pixel++) {
            for (i32 next = 0; next < DEPTH; next += VECTOR) {
                const u32 channel = (u32)MIN(next, DEPTH - VECTOR);
                const u32 origin = index_origin(SIZES, plane, top, pixel * STRIDE_X) + channel * INDEX_STEP_CHANNEL;
                const ptrdiff_t at = start + (ptrdiff_t)pixel * DEPTH + channel;
                element *place = out + (size_t)(pixel - p.from) * STRIDE_X * DEPTH + channel;
                in_window &= select_row(SIZES, x + at, indices + at, place, zero, origin, ky);
            }
        }
    % else:
        % if may_be_short:
            /* A piece that does not fill a vector is zeroed, and left to the second launch. */
            if (p.to - p.from < VECTOR) {
                fill_run(out, zero, (ptrdiff_t)(p.to - p.from) * STRIDE_X);
                return splat_int(0);
            }
        % endif
        /* Vectors run along the row. The last overlaps the one before. */
        for (u32 next = p.from; next < p.to; next += VECTOR) {
            const u32 pixel = MIN(next, p.to - VECTOR), origin = index_origin(SIZES, plane, top, pixel * STRIDE_X);
            element *place = out + (size_t)(pixel - p.from) * STRIDE_X;
            in_window &= select_row(SIZES, x + start + pixel, indices + start + pixel, place, zero, origin, ky);
        }
    % endif
    return in_window;
}
</%def>
