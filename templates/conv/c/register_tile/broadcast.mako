## A register tile whose inputs are broadcast one by one. The other files here replace some of its defs.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="start" file="../${context['schedule'].start_file}"/>

## Declares the registers that the steps add to.
<%def name="start_sums()">
% for m, v in schedule.sums:
    vec sum${m}_${v} = ${start.load(v * schedule.lanes)};
% endfor
</%def>

## Adds the products of this many scalars of each row, from scalar k on.
<%def name="add_products(row, scalars)">
% for step in range(scalars):
    {
        ## The shorter side of the outer product stays in registers while the other is loaded piece by piece.
        % if schedule.vectors <= schedule.mr:
            ${_holding_weights(row, step)}
        % else:
            ${_holding_inputs(row, step)}
        % endif
    }
% endfor
</%def>

## Makes sum<m>_<v> ready to be stored.
<%def name="finish_sum(m, v)"/>

<%def name="_holding_weights(row, step)">
% for v in range(schedule.vectors):
    ${_load_weights(step, v)}
% endfor
% for m in range(schedule.mr):
    ${self.broadcast_input(row, step, m)}
    % for v in range(schedule.vectors):
        sum${m}_${v} = multiply_add(sum${m}_${v}, x${m}, w${v});
    % endfor
% endfor
</%def>

<%def name="_holding_inputs(row, step)">
% for m in range(schedule.mr):
    ${self.broadcast_input(row, step, m)}
% endfor
% for v in range(schedule.vectors):
    ${_load_weights(step, v)}
    % for m in range(schedule.mr):
        sum${m}_${v} = multiply_add(sum${m}_${v}, x${m}, w${v});
    % endfor
% endfor
</%def>

<%def name="_load_weights(step, v)">
const vec w${v} = load_vec(${Expr("weights") + (step * schedule.nr + v * schedule.lanes)});
</%def>

<%def name="broadcast_input(row, step, m)">
const vec x${m} = broadcast(${row.format(m=m)}[${Expr("k") + step}]);
</%def>
