## lanes.mako with sums in f16. One register of them widens into two vectors of sums.
<%inherit file="lanes.mako"/>

<%def name="start_sums()">
% for m in range(schedule.mr):
    % for column in range(schedule.row_registers):
        vec halves${m}_${column} = {0};
    % endfor
% endfor
</%def>

<%def name="multiply_weights(i, step)">${parent.multiply_weights(i, step, sums="halves")}</%def>

<%def name="finish_sum(m, v)">
const vec sum${m}_${v} = widen_${"high" if v % 2 else "low"}(halves${m}_${v // 2});
</%def>
