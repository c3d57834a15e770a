## Bilinear resizing: stretch input rows to the output's width, then blend them. See gen/movement/c/bilinear.py.
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="common" file="../common.mako"/>
${common.extents()}
${dialect.constants(STRIP_WIDTH=strip_width, STRIPS=strips, TASK_ROWS=task_rows)}
${dialect.constants(STRETCHED_PITCH=stretched_pitch, TABLE_TASK=table_task)}

${vector.basics(lanes)}
${vector.elements(dtype.name, lanes)}
% if stream:
    ${vector.streaming(lanes)}
% endif
${common.types()}
${conversions()}
<%include file="../positions.mako" args="positions=positions"/>

INLINE vfloat blend(vfloat a, vfloat b, vfloat weight) { return a * (1.0f - weight) + b * weight; }

% if source.depth > 1:
    ${interpolate_along_channels()}
% else:
    % if permutes:
        ${interpolate_by_permuting()}
    % endif
    % if gathers:
        ${interpolate_by_gathering()}
    % endif
% endif
% if is_volume:
    ${rows_between_slices()}
% else:
    ${plain_rows()}
% endif
${stretch()}
% if stream:
    ${blend_rows_streaming()}
% else:
    ${blend_rows_cached()}
% endif

/* Tabulates each output column's left input and the right one's weight. A vector's worth of the last one follows. */
${dialect.begin("locate_columns")}
    for (ptrdiff_t at = task * TABLE_TASK; at < MIN((task + 1) * TABLE_TASK, OUT_WIDTH + LANES); at++) {
        const position found = locate_column(SIZES, (u32)MIN(at, OUT_WIDTH - 1));
        lefts[at] = (i32)found.before, weights[at] = found.weight;
    }
}

${dialect.begin("bilinear")}
    const ptrdiff_t from = task % STRIPS * STRIP_WIDTH, pixels = MIN(STRIP_WIDTH, OUT_WIDTH - from);
    const ptrdiff_t count = pixels * DEPTH;
    const ptrdiff_t first = task / STRIPS * TASK_ROWS, end = MIN(first + TASK_ROWS, OUT_PLANES * OUT_HEIGHT);
    /* Input row r, once stretched, is kept in slot r % 2. */
    ptrdiff_t kept[2] = {-1, -1};
    for (ptrdiff_t row = first; row < end; row++) {
        /* Find the two input rows. */
        const position found = locate_row(SIZES, (u32)(${Expr("row") % OUT_HEIGHT}));
        const ptrdiff_t above = ${Expr("row") // OUT_HEIGHT} * IN_HEIGHT + found.before;
        const ptrdiff_t below = above + (found.before + 1 < (u32)IN_HEIGHT);
        /* Stretch those that are not kept already. */
        for (ptrdiff_t needed = above; needed <= below; needed++) {
            if (kept[needed & 1] == needed) continue;
            kept[needed & 1] = needed;
            stretch(SIZES, input_row_at(SIZES, x, needed), lefts + from, weights + from, pixels, widened,
                    stretched + (needed & 1) * STRETCHED_PITCH);
        }
        /* Blend them. */
        const float *upper = stretched + (above & 1) * STRETCHED_PITCH;
        const float *lower = stretched + (below & 1) * STRETCHED_PITCH;
        blend_rows(y + row * OUT_ROW + from * DEPTH, upper, lower, splat(found.weight), count);
    }
    % if stream:
        stream_fence();
    % endif
}

<%def name="conversions()">
/* get and put move up to a vector of values between memory and floats. */
typedef ${dialect.type(dtype.name)} value;
% if dtype.is_float:
    INLINE vfloat get(const value *from, int count) { return load_${dtype.name}(from, count); }
    INLINE void put(value *to, vfloat v, int count) { store_${dtype.name}(to, v, count); }
% else:
    INLINE vfloat get(const value *from, int count) {
        return __builtin_convertvector(load_${dtype.name}(from, count), vfloat);
    }
    INLINE void put(value *to, vfloat v, int count) {
        /* The conversion truncates, which rounds down only above zero. */
        store_${dtype.name}(to, __builtin_convertvector(v + 128.5f, vint) - 128, count);
    }
% endif
</%def>

## Three ways to make `count` output pixels from `widened`, which holds the input pixels from `first` to `last` + 1.
<%def name="begin_interpolate(how)" filter="trim">
INLINE void interpolate_${how}(
    const float *widened, ptrdiff_t first, ptrdiff_t last,
    const i32 *lefts, const float *weights, ptrdiff_t count, float *out) {
</%def>

<%def name="interpolate_along_channels()">
/* A pixel's last vector may overhang it. The next pixel then overwrites that part. */
${begin_interpolate("along_channels")}
    (void)last;
    for (ptrdiff_t pixel = 0; pixel < count; pixel++) {
        const float *left = widened + (lefts[pixel] - first) * DEPTH;
        const vfloat weight = splat(weights[pixel]);
        #pragma GCC unroll 4
        for (ptrdiff_t at = 0; at < DEPTH; at += LANES)
            store(out + pixel * DEPTH + at, blend(load(left + at), load(left + DEPTH + at), weight));
    }
}
</%def>

<%def name="interpolate_by_permuting()">
INLINE vfloat permute(vfloat v, vint from) {
#if defined(__clang__)
    return (vfloat){
        % for lane in range(lanes):
            v[from[${lane}]],
        % endfor
    };
#else
    return __builtin_shuffle(v, from);
#endif
}

/* The image grows, so one load holds the left inputs of a whole vector of outputs. */
${begin_interpolate("by_permuting")}
    (void)last;
    for (ptrdiff_t pixel = 0; pixel < count; pixel += LANES) {
        const float *left = widened + (lefts[pixel] - first);
        const vint from = load_int(lefts + pixel) - lefts[pixel];
        store(out + pixel, blend(permute(load(left), from), permute(load(left + 1), from), load(weights + pixel)));
    }
}
</%def>

<%def name="interpolate_by_gathering()">
INLINE vfloat gather(const float *values, vint at, int shift) {
    return (vfloat){
        % for lane in range(lanes):
            values[at[${lane}] + shift],
        % endfor
    };
}

/* Each lane loads its own inputs. Lanes beyond the strip repeat its last ones. */
${begin_interpolate("by_gathering")}
    for (ptrdiff_t pixel = 0; pixel < count; pixel += LANES) {
        const vint wanted = load_int(lefts + pixel);
        const vint from = pick_int(wanted > (i32)last, splat_int((i32)last), wanted) - (i32)first;
        const vfloat left = gather(widened, from, 0), right = gather(widened, from, 1);
        store(out + pixel, blend(left, right, load(weights + pixel)));
    }
}
</%def>

## Two kinds of input_row. Rows are numbered through all planes of the output, with IN_HEIGHT in each.
<%def name="plain_rows()">
typedef const value *input_row;
INLINE input_row input_row_at(SIZES_PARAMETER, const value *x, ptrdiff_t number) { return x + number * IN_ROW; }
INLINE vfloat read_row(input_row row, ptrdiff_t at, int count) { return get(row + at, count); }
</%def>

<%def name="rows_between_slices()">
/* The same row in two neighbouring slices, and the second one's weight. */
typedef struct { const value *front, *back; float weight; } input_row;

INLINE input_row input_row_at(SIZES_PARAMETER, const value *x, ptrdiff_t number) {
    const ptrdiff_t plane = ${Expr("number") // IN_HEIGHT}, y = number - plane * IN_HEIGHT;
    const position found = locate_slice(SIZES, (u32)(${Expr("plane") % OUT_SLICES}));
    const value *front = x + (${Expr("plane") // OUT_SLICES} * IN_SLICES + found.before) * IN_PLANE + y * IN_ROW;
    return (input_row){front, front + (found.before + 1 < (u32)IN_SLICES ? IN_PLANE : 0), found.weight};
}

INLINE vfloat read_row(input_row row, ptrdiff_t at, int count) {
    return blend(get(row.front + at, count), get(row.back + at, count), splat(row.weight));
}
</%def>

<%def name="stretch()">
INLINE void widen(float *restrict to, input_row row, ptrdiff_t first, ptrdiff_t count) {
    ptrdiff_t at = 0;
    for (; at + LANES <= count; at += LANES) store(to + at, read_row(row, first + at, LANES));
    if (at < count) store(to + at, read_row(row, first + at, (int)(count - at)));
}

/* Makes `count` output pixels from one input row. */
static void stretch(SIZES_PARAMETER, input_row row, const i32 *lefts, const float *weights, ptrdiff_t count,
                    float *restrict widened, float *restrict out) {
    /* Convert the left inputs to floats, and then the last one's right neighbour, which the row's end clamps. */
    const ptrdiff_t first = lefts[0], last = lefts[count - 1], held = (last - first + 1) * DEPTH;
    widen(widened, row, first * DEPTH, held);
    widen(widened + held, row, MIN(last + 1, IN_WIDTH - 1) * DEPTH, DEPTH);
    % if source.depth > 1:
        interpolate_along_channels(widened, first, last, lefts, weights, count, out);
    % elif permutes and gathers:
        if (OUT_WIDTH >= IN_WIDTH)
            interpolate_by_permuting(widened, first, last, lefts, weights, count, out);
        else
            interpolate_by_gathering(widened, first, last, lefts, weights, count, out);
    % else:
        interpolate_by_${"permuting" if permutes else "gathering"}(widened, first, last, lefts, weights, count, out);
    % endif
}
</%def>

## A store across two cache lines costs more than such a load. So both ways to blend write a head up to the first
## line's start, then whole lines, and then a tail.
<%def name="begin_blend_rows()" filter="trim">
INLINE void blend_rows(value *restrict out, const float *upper, const float *lower, vfloat weight, ptrdiff_t count) {
    enum { LINE = 64 / sizeof *out };
    const ptrdiff_t head = MIN(count, (ptrdiff_t)(-(uintptr_t)out / sizeof *out % LINE));
    ptrdiff_t at = 0;
</%def>

<%def name="blend_rows_cached()">
/* The head and the tail are whole vectors where they can be, which overlap the aligned lines between them. */
${begin_blend_rows()}
    for (; at < head; at += LANES) put(out + at, blend(load(upper + at), load(lower + at), weight), (int)(count - at));
    for (at = head; at + LINE <= count; at += LINE) {
        __builtin_prefetch((const void *)((uintptr_t)(out + at) + 384), 1);
        #pragma GCC unroll 16
        for (ptrdiff_t part = 0; part < LINE; part += LANES) {
            const vfloat v = blend(load(upper + at + part), load(lower + at + part), weight);
            put(out + at + part, v, LANES);
        }
    }
    for (; at < count; at += LANES) {
        const ptrdiff_t last = MAX(MIN(at, count - LANES), 0);
        put(out + last, blend(load(upper + last), load(lower + last), weight), (int)(count - last));
    }
}
</%def>

<%def name="blend_rows_streaming()">
/* Aligned lines bypass the cache. The head and the tail stay clear of them. */
${begin_blend_rows()}
    for (; at < head; at += LANES) put(out + at, blend(load(upper + at), load(lower + at), weight), (int)(head - at));
    for (at = head; at + LINE <= count; at += LINE) {
        #pragma GCC unroll 16
        for (ptrdiff_t part = 0; part < LINE; part += LANES) {
            const vfloat v = blend(load(upper + at + part), load(lower + at + part), weight);
            stream(out + at + part, v);
        }
    }
    for (; at < count; at += LANES) put(out + at, blend(load(upper + at), load(lower + at), weight), (int)(count - at));
}
</%def>
