## Winograd's transforms in floats.

<%def name="types()">
/* Inputs and weights are transformed as `terms`, with coefficients of the type `factor`. */
typedef vfloat terms;
typedef float factor;

/* The sums, given what the output transform made of the products. */
INLINE vec remove_gain(vec transformed) { return transformed; }
</%def>
