## The products of `rows`, with each weight broadcast.
<%!
    from itertools import product

    from kernelwright.gen.expressions import Expr
%>

<%def name="load_inputs(load, v)">
const vec x${v} = load_vec(in${v} + ${Expr("k * PATCH_PITCH") + load.column});
</%def>

<%def name="load_weight(weight)">
const vec w${weight.name} = broadcast(weights${weight.phase}[${Expr("k * NR") + weight.at}]);
</%def>

<%def name="add_products(weights, vectors)">
% for weight, v in product(weights, vectors):
    sum${weight.name}_${v} = multiply_add(sum${weight.name}_${v}, x${v}, w${weight.name});
% endfor
</%def>
