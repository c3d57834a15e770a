## broadcast.mako for weights that keep their zero point. Each row also sums its inputs times that zero point, as if
## the panel had one more vector, and that is subtracted from all of the row's sums.
<%inherit file="broadcast.mako"/>

<%def name="start_sums()">
${parent.start_sums()}
const vec weight_zeros = broadcast(zero_weights(weight_zero));
% for m in range(schedule.mr):
    vec excess${m} = {0};
% endfor
</%def>

<%def name="broadcast_input(row, step, m)">
${parent.broadcast_input(row, step, m)}
excess${m} = multiply_add(excess${m}, x${m}, weight_zeros);
</%def>

<%def name="finish_sum(m, v)">
sum${m}_${v} -= excess${m};
</%def>
