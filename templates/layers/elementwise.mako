<%namespace name="walk" file="/layers/sweep.mako"/>
<% code = dialect.vectors(lanes).formula(problem.formula) %>
${walk.vocabulary(code.calls_functions)}
<%walk:function sweep="${sweeps[0]}" args="vectors, run">
% for name, read in reads.items():
const int ${name}_at = ${read.at};
const vfloat ${vectors.variable(name)} = ${vectors.load(name, f"{name}_at", run.length, read.stride)};
% endfor
% for statement in code.statements:
${statement}
% endfor
const vfloat result = ${code.result};
</%walk:function>
