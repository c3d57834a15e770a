## From sums to outputs. Every result of every OpenCL convolution passes through here.
## Both pieces expand inside a kernel that has all the problem's inputs and constants, less x and the weights.
<%!
from kernelwright.ops.activation import clamp_bounds
from kernelwright.ops.convolution import QUANT_FIELDS
%>
<%namespace name="v" file="vector.mako"/>

<%def name="quant(field)">quant[${QUANT_FIELDS.index(field)}]</%def>

## A per-channel constant for `lanes` neighbours in y: they are successive channels in NHWC, one channel in NCHW.
<%def name="per_channel(lanes, name, channel)" filter="trim">
% if problem.layout == "NHWC":
${v.load_raw(lanes, dialect.buffers[name].dtype, f"{name} + {channel}")}
% else:
(${v.sum(lanes)})${name}[${channel}]
% endif
</%def>

## Declares what depends on the channel alone, once for all the `store`s that follow in its scope.
<%def name="channel_terms(lanes, channel)" filter="trim">
<% vector, wide = capture(v.sum, lanes), "long" + capture(v.suffix, lanes) %>
const ${vector} channel_bias = ${per_channel(lanes, "bias", channel)};
% if problem.quantized:
// Both roundings of the fixed-point product come to one sum and one shift in 64 bits. A tie of the
// second goes away from zero, hence the nudge to negative sums. Sums beyond the limit saturate anyway.
const ${vector} channel_multiplier = ${per_channel(lanes, "multiplier", channel)};
const ${vector} channel_exponent = ${per_channel(lanes, "exponent", channel)};
const ${vector} channel_shift = 31 - channel_exponent;
const ${vector} shifts_right = channel_exponent >> 31;
const ${vector} channel_limit = ((${vector})(1 << 30) >> max(channel_exponent, 0)) | (shifts_right & INT_MAX);
const ${vector} channel_nudge = shifts_right & INT_MIN;
const ${wide} channel_rounding = ((${wide})1 << convert_${wide}(channel_shift - 1)) + convert_${wide}(shifts_right & (1 << 30));
const int output_zero = ${quant("output_zero")}, output_low = ${quant("output_low")}, output_high = ${quant("output_high")};
% endif
</%def>

## Writes `lanes` neighbours, from `offset` in y on. The offset is in range and a multiple of `lanes`.
<%def name="store(lanes, sums, offset)" filter="trim">
<% n = capture(v.suffix, lanes) %>
% if problem.quantized:
int${n} value = clamp(as_int${n}(as_uint${n}(${sums}) + as_uint${n}(channel_bias)), ~channel_limit, channel_limit);
long${n} scaled = convert_long${n}(value) * convert_long${n}(channel_multiplier) + channel_rounding;
scaled += convert_long${n}(as_int${n}(as_uint${n}(value) >> 31)) * convert_long${n}(channel_nudge);
value = clamp(convert_int${n}(scaled >> convert_long${n}(channel_shift)) + output_zero, output_low, output_high);
% else:
float${n} value = ${sums} + channel_bias;
${activate(f"float{n}", problem.activation)}\
% endif
${v.store(lanes, problem.dtype, f"y + {offset}", "value")}
</%def>

## Comparisons, unlike fmin and fmax, keep a NaN.
<%def name="activate(vector, activation)">\
% if activation == "sigmoid":
value = 1.0f / (1.0f + exp(-value));
% elif activation == "tanh":
value = tanh(value);
% elif clamp_bounds(activation) is None:
value = value < 0.0f ? value * ${dialect.number(activation[1])} : value;
% else:
% for bound, beyond in zip(clamp_bounds(activation), "<>"):
% if abs(bound) != float("inf"):
value = value ${beyond} ${dialect.number(bound)} ? (${vector})(${dialect.number(bound)}) : value;
% endif
% endfor
% endif
</%def>
