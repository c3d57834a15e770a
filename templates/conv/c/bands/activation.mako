## The formula of a stage that is not the block's last. Its constants are packed in rows of `pitch`, after the bias.
<%! from kernelwright.gen.expressions import Expr %>

<%def name="function(name, formula, pitch)">
<% vectors = dialect.vectors(schedule.lanes) %>
<% code = vectors.formula(formula) %>
INLINE vec ${name}(vec ${vectors.variable("input0")}, const scalar *constants) {
    (void)constants;
    % for row, constant in enumerate(formula.constants, 1):
        const vec ${vectors.variable(constant)} = load_vec(${Expr("constants") + row * pitch});
    % endfor
    % for statement in code.statements:
        ${statement}
    % endfor
    return ${code.result};
}
</%def>
