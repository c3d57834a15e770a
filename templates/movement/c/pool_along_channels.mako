## pool_piece with vectors along the channels. All lanes share a window, so taps in the padding are skipped.
<%namespace name="windows" file="../windows.mako"/>
/* Pools columns `first` up to `end` of the window at `left`, into the outputs from element `start` on. */
INLINE void pool_pixel(SIZES_PARAMETER, window_rows rows, i32 left, i32 first, i32 end,
                       element *restrict out, u32 *restrict index_out, ptrdiff_t start) {
    enum { COUNT = MIN((int)DEPTH, (int)VECTOR) };
    for (i32 next = 0; next < DEPTH; next += VECTOR) {
        /* The last vector overlaps the one before. */
        const ptrdiff_t channel = MIN(next, DEPTH - COUNT), at = start + channel;
        /* Find the maximum. If no value is above the lowest, the first tap in the input has it. */
        maximum best = {splat_bits(LOWEST), ${windows.tap("rows.slices.first", "rows.first", "first")}};
        <%windows:each_slice slices="rows.slices">
            #pragma GCC unroll ${unroll_y}
            for (i32 ky = rows.first; ky < rows.end; ky++) {
                const element *row = rows.x + row_start(SIZES, rows, ${"kz, ky" if is_volume else "ky"}) + channel;
                #pragma GCC unroll ${unroll_x}
                for (i32 kx = first; kx < end; kx++) {
                    vbits value = {0};
                    memcpy(&value, row + (ptrdiff_t)(left + kx * DILATION_X) * DEPTH, COUNT * sizeof(element));
                    update(&best, value, ${windows.tap("kz", "ky", "kx")});
                }
            }
        </%windows:each_slice>
        /* Store it. */
        const vbits value = best.value;
        memcpy(out + at, &value, COUNT * sizeof *out);
        % if problem.indices:
            const vuint channels = (u32)channel + (vuint){${", ".join(map(str, range(lanes)))}};
            const u32 origin = index_origin(SIZES, rows.plane, (u32)rows.top, (u32)left);
            const vuint found = origin + channels * (u32)INDEX_STEP_CHANNEL + best.tap;
            memcpy(index_out + at, &found, COUNT * sizeof *index_out);
        % else:
            (void)index_out;
        % endif
    }
}

INLINE void pool_piece(SIZES_PARAMETER, window_rows rows, piece p, element *restrict out, u32 *restrict index_out) {
    for (u32 pixel = p.from; pixel < p.to; pixel++) {
        const i32 left = (i32)pixel * STRIDE_X - PAD_LEFT;
        const ptrdiff_t start = (ptrdiff_t)(pixel - p.from) * DEPTH;
        % if splits_interior:
            if (left >= 0 && left + (KERNEL_WIDTH - 1) * DILATION_X < IN_WIDTH) {
                pool_pixel(SIZES, rows, left, 0, KERNEL_WIDTH, out, index_out, start);
                continue;
            }
        % endif
        pool_pixel(SIZES, rows, left, first_kx(left), end_kx(SIZES, left), out, index_out, start);
    }
}
