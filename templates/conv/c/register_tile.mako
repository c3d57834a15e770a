## The innermost loop of the GEMM and of Winograd's products.
<%! from kernelwright.gen.expressions import Expr %>

## For each k below DEPTH, adds input k of each row m, times row k of `weights`, to that row's sums, sum<m>_<v>.
## `row` is C text for the address of a row's inputs, with {m} for its number.
## It moves `weights` past those rows, and `ahead` past what it has prefetched of the next panel.
<%def name="accumulate(row)">
% for part in schedule.depth_loops:
    #pragma GCC unroll 1
    for (ptrdiff_t k = ${part.start}; k < ${part.end}; k += ${part.unroll}, weights += ${Expr("NR") * part.unroll}) {
        % if part.prefetch_lines:
            % for line in range(part.prefetch_lines):
                __builtin_prefetch((const void *)(${Expr("ahead") + 64 * line}), 0, 2);
            % endfor
            ahead += ${part.prefetch_bytes};
        % endif
        % for step in range(part.unroll):
            {
                ## The shorter side of the outer product stays in registers while the other is loaded piece by piece.
                % if schedule.vectors <= schedule.mr:
                    ${_holding_weights(row, step)}
                % else:
                    ${_holding_inputs(row, step)}
                % endif
            }
        % endfor
    }
% endfor
</%def>

<%def name="_holding_weights(row, step)">
% for v in range(schedule.vectors):
    ${_load_weights(step, v)}
% endfor
% for m in range(schedule.mr):
    ${_broadcast_input(row, step, m)}
    % for v in range(schedule.vectors):
        sum${m}_${v} = multiply_add(sum${m}_${v}, x${m}, w${v});
    % endfor
% endfor
</%def>

<%def name="_holding_inputs(row, step)">
% for m in range(schedule.mr):
    ${_broadcast_input(row, step, m)}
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

<%def name="_broadcast_input(row, step, m)">
const vec x${m} = broadcast(${row.format(m=m)}[${Expr("k") + step}]);
</%def>
