## A scalar is two 8-bit values less their zero point, each widened to 16 bits.
<%! from kernelwright.gen.dialects.simd import x86_register %>
<%namespace name="vnni" file="vnni.mako"/>
<%namespace name="by_lane" file="by_lane.mako"/>

% if target.is_arm:
    ${_on_arm()}
% elif target.has_vnni:
    ${vnni.multiply_add("vpdpwssd")}
% else:
    ${_on_x86(x86_register(target))}
% endif

INLINE scalar padding_scalar(int zero) { (void)zero; return 0; }

INLINE vec load_channels(const element *from, int zero) {
    typedef element bytes __attribute__((vector_size(2 * LANES)));
    typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
    bytes raw;
    memcpy(&raw, from, sizeof raw);
    return (vec)(__builtin_convertvector(raw, shorts) - (int16_t)zero);
}

INLINE vec load_pixels(const element *from, int slot, int zero) {
    return ((vec)(load_${problem.dtype}(from, LANES) - zero) & 0xffff) << 16 * slot;
}

<%def name="_on_x86(reg)">
INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
    % if target.has("avx2"):
        /* One statement, or the compiler would compute all products before adding any, and run out of registers. */
        vec products;
        __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+${reg}"(sum), "=&${reg}"(products) : "${reg}"(inputs), "${reg}"(weights));
        return sum;
    % else:
        __asm__("pmaddwd %1, %0" : "+x"(inputs) : "x"(weights));
        return sum + inputs;
    % endif
}
</%def>

<%def name="_on_arm()">
/* An even lane multiplies a vector's low half, and an odd lane its high half. So the vector's pairs are split: their
 * first values go into the low half. */
INLINE vec load_split(const scalar *from) {
    vec v = load_vec(from);
    % if target.has("neon32"):
        __asm__("vuzp.16 %e0, %f0" : "+w"(v));
    % else:
        const vec bytes = {0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a};
        __asm__("tbl %0.16b, {%0.16b}, %1.16b" : "+w"(v) : "w"(bytes));
    % endif
    return v;
}
INLINE void arrange_weights(scalar *row, int columns) {
    for (int j = 0; j < columns; j += LANES) store_vec(row + j, load_split(row + j));
}
% for lane in range(8):
    % if target.has("neon32"):
        ${by_lane.function(lane, f"vmlal.s16 %q0, %{'ef'[lane % 2]}1, %{'ef'[lane // 4]}2[{lane % 4}]", "x")}
    % elif lane % 2:
        ${by_lane.function(lane, f"smlal2 %0.4s, %1.8h, %2.h[{lane}]", "x")}
    % else:
        ${by_lane.function(lane, f"smlal %0.4s, %1.4h, %2.h[{lane}]", "x")}
    % endif
% endfor
</%def>
