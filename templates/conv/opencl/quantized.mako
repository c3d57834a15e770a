## The fixed-point scaling of 8-bit results, as the epilogue's two pieces need it.
<%namespace name="v" file="vector.mako"/>

<%def name="helpers()">
% if problem.quantized:
% if target.has("sm_80"):
#ifndef PTX_PROVIDED
// Of a * b + (high, low), in one instruction. Left to itself a compiler multiplies all 64 bits.
static inline int high_word(int a, int b, uint low, int high)
{
    int result;
    __asm__("{.reg .b32 unused; mad.lo.cc.s32 unused, %1, %2, %3; madc.hi.s32 %0, %1, %2, %4;}"
        : "=r"(result) : "r"(a), "r"(b), "r"(low), "r"(high));
    return result;
}

static inline uint saturate_${problem.dtype}(int4 values)
{
    uint bytes;
    __asm__("{.reg .b32 upper; cvt.pack.sat.${problem.dtype.replace("i", "s")}.s32.b32 upper, %4, %3, 0; cvt.pack.sat.${problem.dtype.replace("i", "s")}.s32.b32 %0, %2, %1, upper;}"
        : "=r"(bytes) : "r"(values.x), "r"(values.y), "r"(values.z), "r"(values.w));
    return bytes;
}
#endif

% endif
// sum * multiplier * 2^(exponent - 31). Both roundings come to one addition and one shift; a tie of the second,
// which only a negative exponent has, goes away from zero. Sums beyond the limit would saturate anyway.
static ${"__attribute__((noinline))" if target.has("sm_80") else "inline"} int rescale(int sum, int multiplier, int exponent)
{
    const int shift = 31 - exponent, limit = exponent < 0 ? INT_MAX : (1 << 30) >> exponent;
    const long rounding = (1L << (shift - 1)) + (exponent >= 0 ? 0 : sum < 0 ? -(1 << 30) : 1 << 30);
    return ((long)clamp(sum, ~limit, limit) * multiplier + rounding) >> shift;
}
% endif
</%def>

<%def name="terms(lanes)" filter="trim">
% if target.has("sm_80"):
<% vector = capture(v.sum, lanes) %>\
// With the usual exponents the result lies in the product's high word, and the zero point fits there too.
const ${vector} high_shift = -1 - channel_exponent;
const ${vector} high_rounding = as_${vector}(as_u${vector}((${vector})(2 * output_zero + 1)) << as_u${vector}(high_shift - 1));
const bool usual = ${" & ".join(f"((uint){capture(v.lane, 'high_shift', lanes, lane)} - 1 < 22)" for lane in range(lanes))};
% endif
</%def>

## Takes `value` from sums to outputs.
<%def name="rescale(lanes)" filter="trim">
<% named = [[capture(v.lane, name, lanes, lane) for name in ("value", "channel_multiplier", "channel_exponent", "high_rounding", "high_shift")] for lane in range(lanes)] %>
% if target.has("sm_80"):
if (usual) {
% for value, multiplier, _, rounding, shift in named:
    ${value} = high_word(${value}, ${multiplier}, (${value} & INT_MIN) | 1 << 30, ${rounding} + (${value} >> 31)) >> ${shift};
% endfor
} else {
% endif
% for value, multiplier, exponent, _, _ in named:
${value} = rescale(${value}, ${multiplier}, ${exponent}) + output_zero;
% endfor
% if target.has("sm_80"):
}
% endif
## The store that packs four values saturates them as well.
% if problem.activation or lanes < 4 or not target.has("sm_80"):
value = min(max(value, (${v.sum(lanes)})output_low), (${v.sum(lanes)})output_high);
% endif
</%def>
