## AVX-512, for a register tile one vector wide. Each input is used once, so the multiply-add broadcasts it from memory.
## That halves the instructions, whose number is what limits so narrow a tile.
<%! from kernelwright.gen.expressions import Expr %>
<%inherit file="broadcast.mako"/>

<%def name="add_products(row, scalars)">
% for step in range(scalars):
    const vec w${step} = load_vec(${Expr("weights") + step * schedule.nr});
    % for m in range(schedule.mr):
        __asm__("vfmadd231ps %2%{1to${schedule.lanes}%}, %1, %0"
            : "+v"(sum${m}_0) : "v"(w${step}), "m"(${row.format(m=m)}[${Expr("k") + step}]));
    % endfor
% endfor
</%def>
