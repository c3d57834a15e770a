## A step's block of weights is copied to its stage, after the input, and lanes load their fragments from there.
## This suits warps that lie one above another, because those need the same weights.
<%inherit file="base.mako"/>

<%def name="start()" filter="trim">
${parent.start()}
// A block is WEIGHT_VECTORS vectors, of which each work item copies every ITEMS-th.
enum { WEIGHT_VECTORS = TILE_COLUMNS * ROW_VECTORS, WEIGHT_COPIES = (WEIGHT_VECTORS + ITEMS - 1) / ITEMS };
</%def>

<%def name="find_in_stage()" filter="trim">
__local const WeightLoad *weights = (__local const WeightLoad *)(inputs + INPUT_VECTORS) + first_load;
</%def>

<%def name="prepare_copies()" filter="trim">
__global const uint4 *weights_from = (__global const uint4 *)packed + (block * WEIGHT_VECTORS + item);
</%def>

<%def name="start_copies(due)" filter="trim">
#pragma unroll
for (int c = 0; c < WEIGHT_COPIES; ++c) {
    if (${due}(c, WEIGHT_COPIES) && HAS_VECTOR(item + c * ITEMS, WEIGHT_VECTORS))
        copy_streamed(stage + INPUT_VECTORS + item + c * ITEMS, weights_from + c * ITEMS, true);
}
</%def>

<%def name="load_fragments()" filter="trim">
uint2 loaded_b[MMAS_ACROSS];
${self.read_fragments("loaded_b")}
</%def>

<%def name="loaded_fragment(j)">loaded_b[${j}]</%def>
