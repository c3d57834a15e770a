## The functions that gen/dialects/opencl_vectors.py calls. Only those in `dialect.helpers` are written.
<%namespace name="ptx" file="ptx.mako"/>

<%def name="round_to_bf16x()">
// To the nearest, ties to even. A NaN is made quiet instead: a carry, or the loss of its low bits, would end it.
% for lanes in (1, 2, 4, 8, 16):
<% n = lanes if lanes > 1 else "" %>\
static inline ushort${n} round_to_bf16x${lanes}(float${n} v)
{
    const uint${n} bits = as_uint${n}(v), quiet = bits | 0x400000u, rounded = bits + 0x7fffu + (bits << 15 >> 31);
    return convert_ushort${n}((${dialect.vectors(lanes, "u32").pick("isnan(v)", "quiet", "rounded")}) >> 16);
}
% endfor
</%def>

% for helper in sorted(dialect.helpers):
${getattr(ptx if hasattr(ptx, helper) else local, helper)()}
% endfor
