<%! from kernelwright.gen.layers import formula %>
<%namespace name="walk" file="/layers/sweep.mako"/>
<%namespace name="exponential" file="/dialects/c/functions.mako"/>
${walk.vocabulary()}
% if not dialect.opencl and formula.is_exponential(problem.formula):
${exponential.functions()}
% endif
<%walk:function sweep="${sweeps[0]}" args="vectors, run">
% for name, read in reads.items():
const int ${name}_at = ${read.at};
const vfloat ${formula.variable(name)} = ${vectors.load(name, f"{name}_at", run.length, read.stride)};
% endfor
% for statement in formula.statements(problem.formula, dialect, "vfloat"):
${statement}
% endfor
const vfloat result = ${formula.result(problem.formula)};
</%walk:function>
