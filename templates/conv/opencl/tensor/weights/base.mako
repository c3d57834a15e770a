## The ways from the packed weights to a lane's fragments. Each file of this folder fills these places in the kernel:
##
##   start()               before the pipeline is filled
##   prefetch()            at the start of each step, before the barrier
##   find_in_stage()       after the barrier, when the step's stage is at `inputs`
##   prepare_copies()      where the input's copies are prepared
##   start_copies(due)     where those that the macro `due` selects are started
##   load_fragments()      loads the fragments for the kth 32 bytes of the step
##   loaded_fragment(j)    an expression for one of those

<%def name="prefetch()"></%def>
<%def name="find_in_stage()"></%def>
<%def name="prepare_copies()"></%def>
<%def name="start_copies(due)"></%def>
<%def name="load_fragments()"></%def>

<%def name="start()" filter="trim">
## The lane's first load within a block of weights.
const uint first_load = (depth_part * (MMAS_DEEP * TILE_COLUMNS) + warp_column) * COLUMN_LOADS + lane;
</%def>

## Reads the lane's fragments for the kth 32 bytes of a step, from the pointer `weights` into the array `to`.
<%def name="read_fragments(to)" filter="trim">
#pragma unroll
for (int j = 0; j < MMAS_ACROSS; j += FRAGMENTS_PER_LOAD) {
    const WeightLoad loaded = weights[(k * TILE_COLUMNS + j * MMA_COLUMNS) * COLUMN_LOADS];
    ${to}[j] = loaded.xy;
    % if tiles.fragments_per_load == 2:
        ${to}[j + 1] = loaded.zw;
    % endif
}
</%def>
