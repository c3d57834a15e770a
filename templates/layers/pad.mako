## A row's segments are the padding before the data, the data, and the padding after it.
<%! from kernelwright.gen.layers.vectors import offset %>
<%namespace name="walk" file="/layers/sweep.mako"/>
${walk.vocabulary()}
<%walk:function sweep="${sweeps[0]}" args="vectors, run">
<%
    sources = [axis.source(problem.mode, f"at{i}") for i, axis in enumerate(axes)]
    if run.segment == 1:
        sources[-1] = f"at{len(axes) - 1}"
    inside = [f"at{i} >= 0 && at{i} < {axis.size}" for i, axis in enumerate(axes[:-1]) if axis.before or axis.after]
%>\
% if problem.mode == "constant" and run.segment != 1:
const vfloat result = ${vectors.splat("fill[0]")};
% else:
% for axis in axes:
const int at${loop.index} = ${axis.place} - ${axis.before};
% endfor
<% load = vectors.load("x", offset(sources, [axis.stride for axis in axes]), run.length) %>\
% if problem.mode != "constant":
const vfloat result = ${load};
% else:
vfloat result = ${vectors.splat("fill[0]")};
if (${" && ".join(inside) or 1}) result = ${load};
% endif
% endif
</%walk:function>
