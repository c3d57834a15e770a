## The start and the end of a block's four matrices of sums.
<%! from kernelwright.gen.expressions import Expr %>

<%def name="start()">
% if schedule.arithmetic.compensates:
    /* With a pitch of 0, every position starts from the same row. */
    const scalar *initial = compensation + (((ptrdiff_t)group * SLICES + slice) * SLICE_PANELS + panel) * NR;
% endif
% for matrix in range(4):
    % if schedule.arithmetic.compensates:
        tile_load(${matrix}, ${Expr("initial") + matrix % schedule.vectors * schedule.lanes}, 0);
    % else:
        tile_zero(${matrix});
    % endif
% endfor
</%def>

## Into buffer[MR][NR].
<%def name="store(buffer)">
% for matrix in range(4):
    <% strip, vector = divmod(matrix, schedule.vectors) %>
    tile_store(${matrix}, ${Expr(buffer) + (strip * schedule.nr + vector) * schedule.lanes}, sizeof(scalar) * NR);
% endfor
</%def>
