## lanes.mako for weights that keep their zero point. Each row also sums its inputs times that zero point, which takes
## one dot product for four scalars, and the total is subtracted from all of the row's sums.
<%inherit file="lanes.mako"/>

<%def name="start_sums()">
${parent.start_sums()}
const vec weight_zeros = broadcast(zero_weights(weight_zero));
% for m in range(schedule.mr):
    vec excess${m} = {0};
% endfor
</%def>

<%def name="add_products(row, scalars)">
${parent.add_products(row, scalars)}
% for m in range(schedule.mr):
    excess${m} = multiply_add(excess${m}, x${m}, weight_zeros);
% endfor
</%def>

<%def name="finish_sum(m, v)">
sum${m}_${v} -= excess${m}[0] + excess${m}[1] + excess${m}[2] + excess${m}[3];
</%def>
