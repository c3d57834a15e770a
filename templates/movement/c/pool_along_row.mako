## pool_piece with vectors along the row, in blocks of neighbouring windows.
<%namespace name="windows" file="../windows.mako"/>
/* A block makes BLOCK_PIXELS outputs in BLOCK_VECTORS vectors. It reads SPAN elements of each input row. */
enum {
    BLOCK_PIXELS = ${block.pixels}, BLOCK_VECTORS = ${len(block.vectors)},
    SPAN_PIXELS = ${block.span}, SPAN = SPAN_PIXELS * DEPTH
};
${edges()}

/* Pools `count` windows from `pixel` on, into element `at` of the outputs. */
INLINE void pool_block(SIZES_PARAMETER, window_rows rows, i32 pixel, i32 count, int at_edge,
                       element *restrict out, u32 *restrict index_out, i32 at) {
    const i32 left = pixel * STRIDE_X - PAD_LEFT;
    ${start_maxima()}
    <%windows:each_slice slices="rows.slices">
        #pragma GCC unroll ${unroll_y}
        for (i32 ky = rows.first; ky < rows.end; ky++) {
            ${load_span()}
            ${update_maxima()}
        }
    </%windows:each_slice>
    ${store_maxima()}
}

INLINE void pool_piece(SIZES_PARAMETER, window_rows rows, piece p, element *restrict out, u32 *restrict index_out) {
    if (p.to - p.from < BLOCK_PIXELS) {
        pool_block(SIZES, rows, (i32)p.from, (i32)(p.to - p.from), 1, out, index_out, 0);
        return;
    }
    for (i32 next = (i32)p.from; next < (i32)p.to; next += BLOCK_PIXELS) {
        /* The last block overlaps the one before. */
        const i32 pixel = MIN(next, (i32)p.to - BLOCK_PIXELS), at = (pixel - (i32)p.from) * DEPTH;
        % if overhang.left or overhang.right:
            const i32 left = pixel * STRIDE_X - PAD_LEFT;
            if (left < 0 || left + SPAN_PIXELS > IN_WIDTH) {
                pool_block(SIZES, rows, pixel, BLOCK_PIXELS, 1, out, index_out, at);
                continue;
            }
        % endif
        pool_block(SIZES, rows, pixel, BLOCK_PIXELS, 0, out, index_out, at);
    }
}

<%def name="edges()">
/* At an edge of the image a block's loads run on into the neighbouring row. Masks loaded from here drop that part. */
static const element INSIDE[3 * SPAN] = {[SPAN ... 2 * SPAN - 1] = (element)-1};

/* A copy of the span, for the few blocks that would read past an end of the whole tensor. */
static __attribute__((noinline)) const element *clipped(
    element *copy, const element *x, ptrdiff_t start, ptrdiff_t size) {
    for (ptrdiff_t at = 0; at < SPAN; at++) copy[at] = x[MIN(MAX(start + at, 0), size - 1)];
    return copy;
}
</%def>

<%def name="start_maxima()">
    element copy[SPAN];
    /* If no value is above the lowest, the first tap in the input has the maximum. */
    maximum best[BLOCK_VECTORS];
    for (int v = 0; v < BLOCK_VECTORS; v++)
        best[v] = (maximum){splat_bits(LOWEST), ${windows.tap("rows.slices.first", "rows.first", 0)}};
    const element *after_start = INSIDE + SPAN + MIN(left, 0) * DEPTH;
    const element *before_end = INSIDE + 2 * SPAN - MIN(IN_WIDTH - left, SPAN_PIXELS) * DEPTH;
    % if problem.indices and overhang.left:
        for (int i = 0; at_edge && left < 0 && i < BLOCK_VECTORS * VECTOR; i++)
            best[i / VECTOR].tap[i % VECTOR] += (u32)first_kx(left + i / DEPTH * STRIDE_X) * TAP_STEP_X;
    % endif
</%def>

<%def name="load_span()">
    /* Load this row's span, with the lowest value in place of the padding. */
    const ptrdiff_t start = row_start(SIZES, rows, ${"kz, ky" if is_volume else "ky"}) + left * DEPTH;
    const element *in =
        at_edge && (start < 0 || start + SPAN > IN_SIZE) ? clipped(copy, rows.x, start, IN_SIZE) : rows.x + start;
    % if prefetched_rows != 0:
        /* The processor's own prefetcher loses track of short rows that are read side by side. */
        const size_t rows_ahead = ${prefetched_rows};
        __builtin_prefetch((const void *)((uintptr_t)in + rows_ahead * IN_ROW * sizeof *in));
    % endif
    % for name, offset in block.loads.items():
        vbits ${name} = load_bits(&in[${offset}]);
        if (at_edge) {
            const vbits inside = load_bits(&after_start[${offset}]) & load_bits(&before_end[${offset}]);
            ${name} = pick_bits(inside, ${name}, splat_bits(LOWEST));
        }
    % endfor
</%def>

<%def name="update_maxima()">
    /* Shuffle each column of the windows into place, and compare it. */
    % for number, vector in enumerate(block.vectors):
        % for kx, shuffled in enumerate(vector.taps):
            update(&best[${number}], ${shuffled}, ${windows.tap("kz", "ky", kx)});
        % endfor
    % endfor
</%def>

<%def name="store_maxima()">
    /* Store the first `count` pixels. */
    out += at;
    % if problem.indices:
        index_out += at;
        const u32 origin = index_origin(SIZES, rows.plane, (u32)rows.top, (u32)left);
    % else:
        (void)index_out;
    % endif
    % for number, vector in enumerate(block.vectors):
        if (count * DEPTH > ${vector.start}) {
            enum { START = ${vector.start} };
            const size_t held = (size_t)MIN(count * DEPTH - START, VECTOR);
            const vbits value = best[${number}].value;
            memcpy(out + START, &value, held * sizeof *out);
            % if problem.indices:
                const vuint lane_origins = {${", ".join(vector.origins)}};
                const vuint found = origin + lane_origins + best[${number}].tap;
                memcpy(index_out + START, &found, held * sizeof *index_out);
            % endif
        }
    % endfor
</%def>
