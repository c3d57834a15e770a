## The epilogue of 8-bit data on NVIDIA's GPUs from sm_80 on, where 64-bit arithmetic is slow.
##
## With an exponent from -23 to -2, as nearly all layers have, the result lies wholly in the high word of the 64-bit
## product, and the zero point fits there too. Other exponents take the general function.
<%inherit file="quantized.mako"/>

<%def name="definitions()" filter="trim">
${parent.definitions("__attribute__((noinline))")}

#ifndef PTX_PROVIDED
// The high word of a * b + (high, low). The compiler's own code for this multiplies all 64 bits.
static inline int high_word(int a, int b, uint low, int high)
{
    int result;
    __asm__("{.reg .b32 unused; mad.lo.cc.s32 unused, %1, %2, %3; madc.hi.s32 %0, %1, %2, %4;}"
        : "=r"(result) : "r"(a), "r"(b), "r"(low), "r"(high));
    return result;
}
#endif

// As `requantize`, with the zero point added. The first rounding adds 2^30 with the sign of the sum.
static inline int requantize_high(int sum, int multiplier, int rounding, int shift)
{
    return high_word(sum, multiplier, (sum & INT_MIN) | 1 << 30, rounding + (sum >> 31)) >> shift;
}
</%def>

<%def name="load_constants(lanes)" filter="trim">
<% vector, unsigned = dialect.vectors(lanes, "i32"), dialect.vectors(lanes, "u32") %>
${parent.load_constants(lanes)}
// The shift of the high word, and what is added before it: the zero point and a half.
const ${vector.type} high_shift = -1 - channel_exponent;
const ${vector.type} high_rounding =
    as_${vector.type}(${unsigned.splat("2 * output_zero + 1")} << as_${unsigned.type}(high_shift - 1));
bool all_fit = true;  // whether each lane's shift is from 1 to 22
% for s in vector.selectors:
    all_fit &= (uint)high_shift${s} - 1 < 22;
% endfor
</%def>

<%def name="requantize(vector)" filter="trim">
if (all_fit) {
    % for s in vector.selectors:
        value${s} = requantize_high(value${s}, channel_multiplier${s}, high_rounding${s}, high_shift${s});
    % endfor
} else {
    ${parent.requantize(vector)}
}
</%def>
