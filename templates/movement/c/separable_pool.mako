## Max pooling along the rows and then down the columns. See gen/movement/c/separable_pool.py.
<%namespace name="windows" file="../windows.mako"/>
<%include file="bits.mako"/>
${windows.geometry()}
${windows.taps()}
${windows.index_origin(OUT_SLICES)}
<%include file="maximum.mako"/>
${tiling()}
${stage_inputs()}
${compare()}
${pool_rows()}
${pool_columns()}
${store_values()}
% if problem.indices:
    ${store_indices()}
% endif

INLINE void pool_tile(SIZES_PARAMETER, tile t, buffers b, int may_be_nan) {
    pool_rows(SIZES, t, b, may_be_nan);
    for (i32 row = t.row; row < t.row + t.height; row++) {
        pool_columns(SIZES, t, b, row, may_be_nan);
        store_values(SIZES, t, b, row);
        % if problem.indices:
            store_indices(SIZES, t, b, row);
        % endif
    }
}

${dialect.begin(problem.op)}
    const tile t = tile_at(SIZES, (u32)task);
    % if problem.indices:
        const buffers b = {staged, maxima, taps, (element *)y, indices};
    % else:
        const buffers b = {staged, maxima, NULL, (element *)y, NULL};
    % endif
    stage_inputs(SIZES, t, (const element *)x, staged);
    % if has_plain_maximum:
        if (has_nan(staged, t.in_rows * STAGED_ROW))
            pool_tile(SIZES, t, b, 1);
        else
            pool_tile(SIZES, t, b, 0);
    % else:
        pool_tile(SIZES, t, b, 1);
    % endif
}

<%def name="tiling()">
${dialect.constants(TILE_HEIGHT=tiles.height, TILE_WIDTH=tiles.width, TILE_DEPTH=tiles.depth)}
${dialect.constants(TILES_DOWN=tiles.down, TILES_ACROSS=tiles.across, TILES_DEEP=tiles.deep)}

/* `staged` is [input row][phase of the stride][column][channel]. */
${dialect.constants(STAGED_COLUMNS=tiles.staged_columns, PHASE_PITCH=tiles.phase_pitch, STAGED_ROW=tiles.staged_row)}

/* `maxima` and `taps` are [input row][column][channel]. At FINISHED is one row for whole windows. */
${dialect.constants(ROW_PITCH=tiles.row_pitch, FINISHED=tiles.input_rows * tiles.row_pitch)}

typedef struct { const element *staged; element *maxima; u32 *taps; element *y; u32 *indices; } buffers;

typedef struct {
    u32 plane;
    i32 row, height, column, width; /* of the output */
    i32 channel, skip; /* The last channels overlap those of the tile before, which stores the first `skip`. */
    i32 in_row, in_rows; /* the input rows that it reads */
} tile;

INLINE tile tile_at(SIZES_PARAMETER, u32 task) {
    tile t;
    const i32 own_channel = (i32)(task % TILES_DEEP) * TILE_DEPTH;
    t.channel = MIN(own_channel, DEPTH - TILE_DEPTH), t.skip = own_channel - t.channel;
    t.column = (i32)(task / TILES_DEEP % TILES_ACROSS) * TILE_WIDTH, t.width = MIN(TILE_WIDTH, OUT_WIDTH - t.column);
    t.row = (i32)(task / TILES_DEEP / TILES_ACROSS % TILES_DOWN) * TILE_HEIGHT;
    t.height = MIN(TILE_HEIGHT, OUT_HEIGHT - t.row);
    t.plane = task / TILES_DEEP / TILES_ACROSS / TILES_DOWN;
    const i32 last_in_row = (t.row + t.height - 1) * STRIDE_Y - PAD_TOP + (KERNEL_HEIGHT - 1) * DILATION_Y;
    t.in_row = MAX(t.row * STRIDE_Y - PAD_TOP, 0), t.in_rows = MIN(last_in_row + 1, IN_HEIGHT) - t.in_row;
    return t;
}
</%def>

<%def name="stage_inputs()">
/* Step 1: copy the tile's inputs. Staged column j of a phase is input column left + j * STRIDE_X. */
INLINE void stage_inputs(SIZES_PARAMETER, tile t, const element *restrict x, element *restrict staged) {
    fill_run(staged, LOWEST, (ptrdiff_t)t.in_rows * STAGED_ROW);
    for (i32 phase = 0; phase < STRIDE_X; phase++) {
        /* The staged columns from `first` up to `end` are in the input. */
        const i32 left = t.column * STRIDE_X - PAD_LEFT + phase;
        const i32 first = (MAX(-left, 0) + STRIDE_X - 1) / STRIDE_X;
        const i32 end = MIN(STAGED_COLUMNS, (IN_WIDTH - left + STRIDE_X - 1) / STRIDE_X);
        if (first >= end) continue;
        for (ptrdiff_t row = 0; row < t.in_rows; row++) {
            const element *from = x + (ptrdiff_t)t.plane * IN_PLANE + (t.in_row + row) * IN_ROW
                + (ptrdiff_t)(left + first * STRIDE_X) * DEPTH + t.channel;
            element *to = staged + row * STAGED_ROW + phase * PHASE_PITCH + first * TILE_DEPTH;
            % if tiles.copies_whole_rows:
                copy_run(to, from, (end - first) * TILE_DEPTH);
            % else:
                for (ptrdiff_t column = 0; column < end - first; column++)
                    copy_run(to + column * TILE_DEPTH, from + column * STRIDE_X * DEPTH, TILE_DEPTH);
            % endif
        }
    }
}
</%def>

<%def name="compare()">
% if has_plain_maximum:
    INLINE int has_nan(const element *values, ptrdiff_t count) {
        vint found = {0};
        for (ptrdiff_t at = 0; at < count; at += VECTOR) found |= load(values + at) != load(values + at);
        int any = 0;
        for (int lane = 0; lane < VECTOR; lane++) any |= found[lane];
        return any;
    }

    /* The greater of two numbers, and of equal ones the earlier. */
    INLINE vfloat greater(vfloat earlier, vfloat later) {
        % if target.has("avx2"):
            __asm__("vmaxps %2, %1, %0" : "=x"(earlier) : "x"(later), "x"(earlier));
            return earlier;
        % elif target.has("sse2"):
            __asm__("maxps %1, %0" : "+x"(later) : "x"(earlier));
            return later;
        % else:
            return pick(later > earlier, later, earlier);
        % endif
    }

    INLINE void compare(maximum *best, maximum later, int may_be_nan) {
        if (may_be_nan)
            update(best, later.value, later.tap);
        else
            best->value = (vbits)greater((vfloat)best->value, (vfloat)later.value);
    }
% else:
    INLINE void compare(maximum *best, maximum later, int may_be_nan) {
        (void)may_be_nan;
        update(best, later.value, later.tap);
    }
% endif

/* Taps are kept as their number in the window, ky * KERNEL_WIDTH + kx. */
% if problem.indices:
    INLINE maximum load_maximum(buffers b, ptrdiff_t at, i32 ky) {
        return (maximum){load_bits(b.maxima + at), (vuint)load_int(b.taps + at) + (u32)ky * KERNEL_WIDTH};
    }
    INLINE void store_maximum(buffers b, ptrdiff_t at, maximum best) {
        store_bits(b.maxima + at, best.value);
        store(b.taps + at, (vfloat)best.tap);
    }
% else:
    INLINE maximum load_maximum(buffers b, ptrdiff_t at, i32 ky) {
        (void)ky;
        return (maximum){load_bits(b.maxima + at), splat_tap(0)};
    }
    INLINE void store_maximum(buffers b, ptrdiff_t at, maximum best) { store_bits(b.maxima + at, best.value); }
% endif
</%def>

<%def name="pool_rows()">
/* Step 2: in each input row, the maximum of each window's columns. */
INLINE void pool_rows(SIZES_PARAMETER, tile t, buffers b, int may_be_nan) {
    for (ptrdiff_t row = 0; row < t.in_rows; row++) {
        for (ptrdiff_t at = 0; at < t.width * TILE_DEPTH; at += VECTOR) {
            const element *in = b.staged + row * STAGED_ROW + at;
            maximum best = {load_bits(in), splat_tap(0)};
            #pragma GCC unroll ${unroll}
            for (i32 kx = 1; kx < KERNEL_WIDTH; kx++) {
                const i32 phase = kx * DILATION_X % STRIDE_X, column = kx * DILATION_X / STRIDE_X;
                const maximum later = {load_bits(in + phase * PHASE_PITCH + column * TILE_DEPTH), splat_tap((u32)kx)};
                compare(&best, later, may_be_nan);
            }
            store_maximum(b, row * ROW_PITCH + at, best);
        }
    }
}
</%def>

<%def name="pool_columns()">
/* Step 3: for one output row, the maximum of the rows that its windows have in the input. */
INLINE void pool_columns(SIZES_PARAMETER, tile t, buffers b, i32 row, int may_be_nan) {
    const i32 top = row * STRIDE_Y - PAD_TOP, first = first_ky(top), end = end_ky(SIZES, top);
    for (ptrdiff_t at = 0; at < t.width * TILE_DEPTH; at += VECTOR) {
        ptrdiff_t from = (ptrdiff_t)(top + first * DILATION_Y - t.in_row) * ROW_PITCH + at;
        maximum best = load_maximum(b, from, first);
        for (i32 ky = first + 1; ky < end; ky++) {
            from += (ptrdiff_t)DILATION_Y * ROW_PITCH;
            compare(&best, load_maximum(b, from, ky), may_be_nan);
        }
        store_maximum(b, FINISHED + at, best);
    }
}
</%def>

<%def name="store_values()">
INLINE ptrdiff_t output_start(SIZES_PARAMETER, tile t, i32 row) {
    return (ptrdiff_t)t.plane * OUT_PLANE + (ptrdiff_t)row * OUT_ROW + (ptrdiff_t)t.column * DEPTH + t.channel;
}

/* Step 4: copy the finished row to the output. */
INLINE void store_values(SIZES_PARAMETER, tile t, buffers b, i32 row) {
    element *out = b.y + output_start(SIZES, t, row);
    % if tiles.deep == 1:
        copy_run(out, b.maxima + FINISHED, t.width * DEPTH);
    % else:
        for (ptrdiff_t column = 0; column < t.width; column++) {
            const element *pixel = b.maxima + FINISHED + column * TILE_DEPTH;
            copy_run(out + column * DEPTH + t.skip, pixel + t.skip, TILE_DEPTH - t.skip);
        }
    % endif
}
</%def>

<%def name="store_indices()">
INLINE void store_indices(SIZES_PARAMETER, tile t, buffers b, i32 row) {
    for (i32 column = 0; column < t.width; column++) {
        const i32 left = (t.column + column) * STRIDE_X - PAD_LEFT;
        const u32 origin = index_origin(SIZES, t.plane, (u32)(row * STRIDE_Y - PAD_TOP), (u32)left);
        u32 *out = b.indices + output_start(SIZES, t, row) + (ptrdiff_t)column * DEPTH;
        for (i32 channel = t.skip; channel < TILE_DEPTH; channel++) {
            /* If no value was above the lowest, the tap is in the padding. The first one in the input takes over. */
            const u32 tap = b.taps[FINISHED + column * TILE_DEPTH + channel];
            const u32 ky = tap / KERNEL_WIDTH, kx = MAX(tap % KERNEL_WIDTH, (u32)first_kx(left));
            out[channel] = origin + (u32)(t.channel + channel) * INDEX_STEP_CHANNEL + ky * TAP_STEP_Y + kx * TAP_STEP_X;
        }
    }
}
</%def>
