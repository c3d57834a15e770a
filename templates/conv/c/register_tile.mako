## The innermost loop of the GEMM and of Winograd's products.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="steps" file="${context['schedule'].steps_file}"/>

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
        ${steps.add_products(row, part.unroll)}
    }
% endfor
</%def>
