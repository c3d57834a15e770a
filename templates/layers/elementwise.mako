<%namespace name="sweep" file="sweep.mako"/>
<% code = dialect.vectors(lanes).formula(problem.formula) %>
<%sweep:kernel functions="${code.calls_functions}" args="vectors, run">
    % for name, read in reads.items():
        const int ${name}_at = ${read.at};
        const vfloat ${vectors.variable(name)} = ${vectors.load(name, f"{name}_at", run.length, read.stride)};
    % endfor
    % for statement in code.statements:
        ${statement}
    % endfor
    const vfloat result = ${code.result};
</%sweep:kernel>
