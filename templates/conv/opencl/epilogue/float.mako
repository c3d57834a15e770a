## The epilogue of floats: adds the bias, applies the activation or the fused formula, and rounds to the output's dtype.
<%inherit file="base.mako"/>

<%def name="definitions()"></%def>

<%def name="load_constants(lanes)" filter="trim">
<% vector = dialect.vectors(lanes) %>
const ${vector.type} channel_bias = ${self.per_channel(lanes, "bias")};
% for name in problem.epilogue.constants:
    const ${vector.type} ${vector.variable(name)} = ${self.per_channel(lanes, name)};
% endfor
</%def>

<%def name="store(lanes, sums)" filter="trim">
<% vector = dialect.vectors(lanes); formula = vector.formula(problem.epilogue) %>
const ${vector.type} ${vector.variable("input0")} = ${sums} + channel_bias;
% for name in problem.epilogue.other_inputs:
    const ${vector.type} ${vector.variable(name)} = ${vector.load_aligned(problem.dtype, f"{name} + offset")};
% endfor
% for statement in formula.statements:
    ${statement}
% endfor
${vector.store_aligned(problem.dtype, "y + offset", formula.result)}
</%def>
