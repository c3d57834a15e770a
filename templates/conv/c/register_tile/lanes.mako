## Arm: one load brings four scalars of a row, and the multiply-adds take them from its lanes.
<%!
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>
<%inherit file="broadcast.mako"/>

<%def name="add_products(row, scalars)">
${self.load_inputs(row, scalars)}
${self.multiply(schedule.lane_steps(scalars))}
</%def>

## Fewer scalars than lanes are loaded one by one: a whole vector could reach past the end of the input.
<%def name="load_inputs(row, scalars)">
% for m in range(schedule.mr):
    % if scalars == schedule.lanes:
        const vec x${m} = load_vec(${row.format(m=m)} + k);
    % else:
        const vec x${m} = {${listed((Expr("k") + i for i in range(scalars)), row.format(m=m) + "[{}]")}};
    % endif
% endfor
</%def>

## Weights are loaded ahead of their step, so that a core which runs in order does not wait for them.
<%def name="multiply(steps)">
% for i, step in enumerate(steps):
    % for ahead in step.loads:
        const vec w${ahead} = load_vec(${Expr("weights") + ahead * schedule.lanes});
    % endfor
    ${self.multiply_weights(i, step)}
% endfor
</%def>

<%def name="multiply_weights(i, step, sums='sum')">
% for lane in step.lanes:
    % for m in range(schedule.mr):
        ${sums}${m}_${step.column} = multiply_lane${lane}(${sums}${m}_${step.column}, w${i}, x${m});
    % endfor
% endfor
</%def>
