## What a quadratic mean does otherwise than a plain one.
<%namespace name="exponential" file="/dialects/c/functions.mako"/>

<%def name="vocabulary()">
% if problem.quadratic and dialect.opencl:
#define square(v) ((v) * (v))
% elif problem.quadratic:
${exponential.functions()}
INLINE vfloat square(vfloat v) { return v * v; }
% endif
</%def>

<%def name="term(value)">${f"square({value})" if problem.quadratic else value}</%def>

<%def name="result(mean)">${dialect.vectors(lanes).call("sqrt", mean) if problem.quadratic else mean}</%def>
