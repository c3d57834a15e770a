## Step 1 for a block that has no expand stage: the chunk's channels of x are copied into the ring.

<%def name="fill_ring()">
for (int p = band_start[band]; p < band_start[band + 1]; p++) {
    const element *from = inputs + input_at[p] + channel;
    scalar *to = ring + ring_at[p];
    #pragma GCC unroll 8
    for (int c = 0; c < CHUNK; c += LANES) {
        const int count = IN_CHANNELS % CHUNK ? IN_CHANNELS - channel - c : LANES;
        if (count > 0) store_vec(to + c, load_${problem.dtype}(from + c, count));
    }
}
</%def>
