## Grid sampling in C, a block of pixels at a time. See gen/sampling/grid.py.
<%! from kernelwright.gen.dialects.simd import even_lanes, listed %>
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
/* The values at these offsets, and zero where an offset is negative. */
INLINE vfloat gather(const value *x, vint offsets) {
    vfloat v = {0};
    % if gathers:
        ${gather_instruction()}
    % else:
        raw_${problem.dtype} raw = {0};
        #pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) raw[lane] = x[MAX(offsets[lane], 0)];
        v = pick(offsets < 0, v, widen_${problem.dtype}(raw));
    % endif
    return v;
}

${begin_sum_block()}
    for (int channel = 0; channel < CHANNELS; channel++) {
        for (int at = 0; at < count; at += LANES) {
            vfloat sum = {0};
            #pragma GCC unroll 8
            for (int number = 0; number < TAPS; number++) {
                const vfloat values = gather(x + channel * AREA, block->offsets[at / LANES][number]);
                sum += values * block->weights[at / LANES][number];
            }
            store_${problem.dtype}(y + (channel * PIXELS + first + at), sum, count - at);
        }
    }
}
</%def>

## It reads only the lanes whose mask has its sign bit set, and clears the mask.
<%def name="gather_instruction()">
    % if lanes == 16:
        uint16_t mask;
        __asm__("vpmovd2m %1, %0" : "=Yk"(mask) : "v"(~offsets));
        __asm__("vgatherdps (%2, %3, 4), %0%{%1%}" : "+&v"(v), "+Yk"(mask) : "r"(x), "v"(offsets) : "memory");
    % else:
        vint mask = ~offsets;
        __asm__("vgatherdps %1, (%2, %3, 4), %0" : "+&x"(v), "+&x"(mask) : "r"(x), "x"(offsets) : "memory");
    % endif
</%def>
