## From sums to outputs. Every result of every OpenCL convolution passes through here.
## Both pieces expand inside a kernel that has all the problem's inputs and constants, less x and the weights.
<%!
from kernelwright.gen.layers import formula
from kernelwright.ops.convolution import QUANT_FIELDS
from kernelwright.ops.formula import names
from kernelwright.ops.fused import epilogue_formula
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
const ${vector} channel_limit = ((${vector})(1 << 30) >> max(channel_exponent, (${vector})0)) | (shifts_right & INT_MAX);
const ${vector} channel_nudge = shifts_right & INT_MIN;
const ${wide} channel_rounding = ((${wide})1 << convert_${wide}(channel_shift - 1)) + convert_${wide}(shifts_right & (1 << 30));
const int output_zero = ${quant("output_zero")}, output_low = ${quant("output_low")}, output_high = ${quant("output_high")};
% else:
% for name in names(epilogue_formula(problem), "constant"):
const ${vector} ${formula.variable(name)} = ${per_channel(lanes, name, channel)};
% endfor
% endif
</%def>

## Writes `lanes` neighbours, from `offset` in y on. The offset is in range and a multiple of `lanes`.
<%def name="store(lanes, sums, offset)" filter="trim">
<% n = capture(v.suffix, lanes) %>
% if problem.quantized:
int${n} value = min(max(as_int${n}(as_uint${n}(${sums}) + as_uint${n}(channel_bias)), ~channel_limit), channel_limit);
% if target.has("sm_80"):
% for lane in range(lanes):
${v.lane("value", lanes, lane)} = rescale(${", ".join(capture(v.lane, name, lanes, lane) for name in ("value", "channel_multiplier", "channel_rounding", "channel_nudge", "channel_shift"))});
% endfor
% else:
long${n} scaled = convert_long${n}(value) * convert_long${n}(channel_multiplier) + channel_rounding;
scaled += convert_long${n}(as_int${n}(as_uint${n}(value) >> 31)) * convert_long${n}(channel_nudge);
value = convert_int${n}(scaled >> convert_long${n}(channel_shift));
% endif
value = min(max(value + output_zero, (int${n})output_low), (int${n})output_high);
% else:
const float${n} ${formula.variable("input0")} = ${sums} + channel_bias;
% for name in names(epilogue_formula(problem), "input")[1:]:
const float${n} ${formula.variable(name)} = ${v.load(lanes, problem.dtype, f"{name} + {offset}")};
% endfor
% for statement in formula.statements(epilogue_formula(problem), dialect, f"float{n}"):
${statement}
% endfor
const float${n} value = ${formula.result(epilogue_formula(problem))};
% endif
${v.store(lanes, problem.dtype, f"y + {offset}", "value")}
</%def>
