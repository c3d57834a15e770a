## smmla and bfmmla: a register holds a block of sums, two rows by two columns. For an even m, block<m>_<v> has
## the first two columns of vector v in the rows m and m + 1, and block<m + 1>_<v> has the other two.
<%inherit file="lanes.mako"/>
<%namespace name="start" file="../${context['schedule'].start_file}"/>

<%def name="start_sums()">
% for m, v in schedule.sums:
    vec block${m}_${v} = {0};
% endfor
</%def>

## pair<m>_<i> has scalars 2i and 2i + 1 of the rows m and m + 1.
<%def name="load_inputs(row, scalars)">
${parent.load_inputs(row, scalars)}
% for m in range(0, schedule.mr, 2):
    % for i in range(scalars // 2):
        const vec pair${m}_${i} = join_halves(x${m}, x${m + 1}, ${i});
    % endfor
% endfor
</%def>

## A vector of weights has two scalars of each of two columns.
<%def name="multiply_weights(i, step)">
<% pair, columns = divmod(i, 2 * schedule.vectors) %>
% for m in range(0, schedule.mr, 2):
    <% block = f"block{m + columns % 2}_{columns // 2}" %>
    ${block} = multiply_matrices(${block}, pair${m}_${pair}, w${i});
% endfor
</%def>

<%def name="finish_sum(m, v)">
<% even = m - m % 2 %>
const vec sum${m}_${v} = join_halves(block${even}_${v}, block${even + 1}_${v}, ${m % 2}) +
    (vec)${start.load(v * schedule.lanes)};
</%def>
