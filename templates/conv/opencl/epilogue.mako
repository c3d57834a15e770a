## From sums to outputs. Every result of every OpenCL convolution passes through here.
## Both pieces expand inside a kernel that has all the problem's inputs and constants, less x and the weights.
<%!
from kernelwright.ops.convolution import QUANT_FIELDS
%>
<%namespace name="v" file="vector.mako"/>
<%namespace name="quantized" file="quantized.mako"/>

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
<% vector = capture(v.sum, lanes) %>
const ${vector} channel_bias = ${per_channel(lanes, "bias", channel)};
% if problem.quantized:
const ${vector} channel_multiplier = ${per_channel(lanes, "multiplier", channel)};
const ${vector} channel_exponent = ${per_channel(lanes, "exponent", channel)};
const int output_zero = ${quant("output_zero")}, output_low = ${quant("output_low")}, output_high = ${quant("output_high")};
${quantized.terms(lanes)}
% else:
% for name in problem.epilogue.constants:
const ${vector} ${dialect.vectors(lanes).variable(name)} = ${per_channel(lanes, name, channel)};
% endfor
% endif
</%def>

## Writes `lanes` neighbours, from `offset` in y on. The offset is in range and a multiple of `lanes`.
<%def name="store(lanes, sums, offset)" filter="trim">
<% n = capture(v.suffix, lanes) %>
% if problem.quantized:
int${n} value = as_int${n}(as_uint${n}(${sums}) + as_uint${n}(channel_bias));
${quantized.rescale(lanes)}
% else:
const float${n} ${dialect.vectors(lanes).variable("input0")} = ${sums} + channel_bias;
% for name in problem.epilogue.other_inputs:
const float${n} ${dialect.vectors(lanes).variable(name)} = ${v.load(lanes, problem.dtype, f"{name} + {offset}")};
% endfor
<% code = dialect.vectors(lanes).formula(problem.epilogue) %>\
% for statement in code.statements:
${statement}
% endfor
const float${n} value = ${code.result};
% endif
${v.store(lanes, problem.dtype, f"y + {offset}", "value")}
</%def>
