## Grid sampling in C, a block of pixels at a time. See gen/sampling/grid.py.
<%! from kernelwright.gen.dialects.simd import even_lanes, listed, zipped_lanes %>
<%namespace name="taps" file="taps.mako"/>
<% vectors = dialect.vectors(lanes) %>
<%include file="${dialect.vocabulary}" args="lanes=lanes, functions=True"/>
INLINE vint whole_numbers(vfloat v) { return __builtin_convertvector(v, vint); }

${taps.functions(vectors)}

enum { BLOCK = ${block} };
typedef ${dialect.type(problem.dtype)} value;
typedef struct { vint offsets[BLOCK / LANES][TAPS]; vfloat weights[BLOCK / LANES][TAPS]; } block_taps;

${load_coordinates()}
% if problem.layout == "NHWC":
    ${sum_along_channels()}
% else:
    ${sum_pairs() if pair_bits else pick_nearest()}
    ${sum_along_pixels()}
% endif

${dialect.begin(problem.op)}
    const int image = ${Expr("(int)task") // blocks}, first = ${Expr("(int)task") % blocks * "BLOCK"};
    const int count = MIN(BLOCK, PIXELS - first);

    /* Find the block's taps. */
    block_taps block;
    for (int at = 0; at < count; at += LANES) {
        const int pixel = first + at;
        % for axis in axes:
            const vfloat ${axis.name}_coordinate = load_coordinates(&grid[${axis.coordinate}], count - at);
        % endfor
        ${taps.along_each_axis()}
        #pragma GCC unroll 8
        for (int number = 0; number < TAPS; number++) {
            ${taps.numbered("number")}
            block.offsets[at / LANES][number] = found.offset, block.weights[at / LANES][number] = found.weight;
        }
        % if pair_bits:
            for (int number = 0; number < TAPS; number += 2)
                pair_up(SIZES, &block.offsets[at / LANES][number], &block.weights[at / LANES][number]);
        % endif
    }

    /* Sum them. */
    sum_block(SIZES, x + image * (CHANNELS * AREA), &block, y + image * (CHANNELS * PIXELS), first, count);
}

<%def name="load_coordinates()">
<% dtype = problem.grid_dtype %>
/* One coordinate of each of `count` pixels. */
INLINE vfloat load_coordinates(const ${dialect.type(dtype)} *from, int count) {
    % if grid_step == 1:
        return load_${dtype}(from, count);
    % else:
        % if grid_step == 2:
            if (count > LANES) {
                const vfloat low = load_${dtype}(from, LANES), high = load_${dtype}(from + LANES, LANES);
                return SHUFFLE(vint, low, high, ${listed(even_lanes(lanes))});
            }
        % endif
        vfloat v = {0};
        for (int lane = 0; lane < MIN(count, LANES); lane++) v[lane] = load_${dtype}(from + lane * ${grid_step}, 1)[0];
        return v;
    % endif
}
</%def>

<%def name="begin_sum_block()" filter="trim">
INLINE void sum_block(
    SIZES_PARAMETER, const value *x, const block_taps *block, value *restrict y, int first, int count) {
</%def>

<%def name="sum_along_channels()">
/* `count` channels of the block's pixel `at`. */
INLINE void sum_channels(const value *x, const block_taps *block, unsigned at, value *restrict y, int count) {
    vfloat sum = {0};
    #pragma GCC unroll 8
    for (int number = 0; number < TAPS; number++) {
        const int offset = block->offsets[at / LANES][number][at % LANES];
        % if problem.padding == "zeros":
            if (offset < 0) continue;
        % endif
        sum += load_${problem.dtype}(x + offset, count) * block->weights[at / LANES][number][at % LANES];
    }
    store_${problem.dtype}(y, sum, count);
}

${begin_sum_block()}
    enum { REST = CHANNELS % LANES, WHOLE = CHANNELS - REST };
    for (int at = 0; at < count; at++) {
        value *out = y + (first + at) * CHANNELS;
        for (int channel = 0; channel < WHOLE; channel += LANES)
            sum_channels(x + channel, block, at, out + channel, LANES);
        if (REST != 0) sum_channels(x + WHOLE, block, at, out + WHOLE, REST);
    }
}
</%def>

<%def name="sum_along_pixels()">
${begin_sum_block()}
    for (int channel = 0; channel < CHANNELS; channel++) {
        /* A plane of one pixel has no pair to load. */
        const value lone[2] = {x[channel * AREA]}, *plane = AREA > 1 ? x + channel * AREA : lone;
        for (int at = 0; at < count; at += LANES) {
            const vfloat sum = sum_pixels(plane, block->offsets[at / LANES], block->weights[at / LANES]);
            store_${problem.dtype}(y + (channel * PIXELS + first + at), sum, count - at);
        }
    }
}
</%def>

<%def name="pick_nearest()">
INLINE vfloat sum_pixels(const value *plane, const vint *offsets, const vfloat *weights) {
    const int *at = (const int *)offsets;
    const raw_${problem.dtype} raw = {
        % for lane in range(lanes):
            plane[MAX(at[${lane}], 0)],
        % endfor
    };
    return pick(offsets[0] < 0, splat(0), widen_${problem.dtype}(raw) * weights[0]);
}
</%def>

<%def name="sum_pairs()">
/* Two taps that follow one another along x read one pair of adjacent inputs, wherever the padding puts them. This gives
 * the first tap the pair's offset. The weights become those of the pairs, for the lower and the upper half of the
 * pixels. */
INLINE void pair_up(SIZES_PARAMETER, vint *offsets, vfloat *weights) {
    const vint a = offsets[0], b = offsets[1], last = splat_int(MAX(AREA - 2, 0));
    vint start = pick_int((vuint)a < (vuint)b, a, b);
    offsets[0] = start = pick_int((vuint)start < (vuint)last, start, last);
    const vfloat left = pick(a == start, weights[0], splat(0)) + pick(b == start, weights[1], splat(0));
    const vfloat right = pick(a == start + 1, weights[0], splat(0)) + pick(b == start + 1, weights[1], splat(0));
    % for half in (0, 1):
        weights[${half}] = SHUFFLE(vint, left, right, ${listed(zipped_lanes(lanes, half))});
    % endfor
}

typedef uint${pair_bits}_t pair;
typedef pair vpairs __attribute__((vector_size(sizeof(raw_${problem.dtype}))));
INLINE pair pair_at(const value *from) { pair p; memcpy(&p, from, sizeof p); return p; }

/* The pairs of half a vector of pixels, weighted. An input that no tap reads adds nothing, even if it is not finite. */
INLINE vfloat weighted_pairs(const value *plane, const int *offsets, vfloat weights) {
    const vpairs pairs = {
        % for lane in range(lanes // 2):
            pair_at(plane + offsets[${lane}]),
        % endfor
    };
    return pick(weights != 0, widen_${problem.dtype}((raw_${problem.dtype})pairs), splat(0)) * weights;
}

INLINE vfloat sum_pixels(const value *plane, const vint *offsets, const vfloat *weights) {
    vfloat lower = {0}, upper = {0};
    #pragma GCC unroll 2
    for (int number = 0; number < TAPS; number += 2) {
        const int *starts = (const int *)&offsets[number];
        lower += weighted_pairs(plane, starts, weights[number]);
        upper += weighted_pairs(plane, starts + LANES / 2, weights[number + 1]);
    }
    return SHUFFLE(vint, lower, upper, ${listed(even_lanes(lanes))})
        + SHUFFLE(vint, lower, upper, ${listed(lane + 1 for lane in even_lanes(lanes))});
}
</%def>
