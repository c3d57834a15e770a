## Each lane loads its fragments of the weights straight from global memory, a whole step ahead of their use.
## This suits warps that lie side by side, because no two of those need the same weights.
<%inherit file="base.mako"/>

<%def name="start()" filter="trim">
${parent.start()}
__global const WeightLoad *weights = (__global const WeightLoad *)packed + (block * BLOCK_LOADS + first_load);
uint2 prefetched_b[MMAS_DEEP][MMAS_ACROSS];
if (steps > 0) {
    ${read_step()}
}
</%def>

<%def name="prefetch()" filter="trim">
// Take this step's weights, and start loading those of the next.
uint2 loaded_b[MMAS_DEEP][MMAS_ACROSS];
#pragma unroll
for (int n = 0; n < MMAS_DEEP * MMAS_ACROSS; ++n)
    loaded_b[n / MMAS_ACROSS][n % MMAS_ACROSS] = prefetched_b[n / MMAS_ACROSS][n % MMAS_ACROSS];
if (step + 1 < steps) {
    ${read_step()}
}
</%def>

<%def name="loaded_fragment(j)">loaded_b[k][${j}]</%def>

<%def name="read_step()" filter="trim">
#pragma unroll
for (int k = 0; k < MMAS_DEEP; ++k) {
    ${self.read_fragments("prefetched_b[k]")}
}
weights += BLOCK_LOADS;
</%def>
