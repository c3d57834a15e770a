## The packed weights are read from their buffer. weights_in_image.mako has the same defs.
<%! from kernelwright.gen.expressions import Expr %>

<%def name="definitions()"></%def>

## Prepares for the loads of one turn of the inner loop.
<%def name="locate()"></%def>

## The vector that lies `offset` elements after `weights_at`.
<%def name="load(vector, offset)">${vector.load_aligned(packed_dtype, Expr("packed + weights_at") + offset)}</%def>
