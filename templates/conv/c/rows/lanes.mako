## The products of `rows` on Arm: one load brings the weights of four channels, and each is used from its lane.
<%!
    from itertools import product

    from kernelwright.gen.expressions import Expr
%>

<%def name="load_inputs(load, v)">
<% function = "load_split" if schedule.arithmetic.arranges_weights else "load_vec" %>
const vec x${v} = ${function}(in${v} + ${Expr("k * PATCH_PITCH") + load.column});
</%def>

<%def name="load_weight(weight)">
% if weight.channel % 4 == 0:
    const vec w${weight.vector_name} = load_vec(weights${weight.phase} + ${Expr("k * NR") + weight.at});
% endif
</%def>

## Where a product takes two instructions, the second ones come after all the first, for which they must wait.
<%def name="add_products(weights, vectors)">
% for part, weight, v in product(range(schedule.arithmetic.instructions), weights, vectors):
    <% lane = schedule.arithmetic.lanes_of(weight.channel % 4)[part] %>
    sum${weight.name}_${v} = multiply_lane${lane}(sum${weight.name}_${v}, x${v}, w${weight.vector_name});
% endfor
</%def>
