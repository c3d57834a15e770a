## The byte dot product's inputs keep their zero point. To cancel it, each sum starts at -(zero point) * (the sum of
## its weights). The launch `pack` stores those values in compensation[group][slice][panel][NR].
<%! from kernelwright.gen.expressions import Expr %>
<%def name="parameters()">const scalar *initial,</%def>

<%def name="arguments(panel)">
compensation + ${(Expr("((ptrdiff_t)group * SLICES + slice) * SLICE_PANELS") + panel) * "NR"},
</%def>

## The first value of a vector of sums: those of LANES channels from `at` on, or that of one channel in every lane.
<%def name="load(at)">load_vec(${Expr("initial") + at})</%def>
<%def name="broadcast(at)">broadcast(initial[${at}])</%def>
