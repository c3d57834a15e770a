## Step 1 for a block that has an expand stage.

<%def name="fill_ring()">
for (int c = 0; c < CHUNK; c += EXPAND_NR)
    for (int p = band_start[band]; p < band_start[band + 1]; p += AT_ONCE)
        ahead = expand(SIZES, ring + c, ring_at + p, inputs, input_at + p, weights + c * EXPAND_ROWS, ahead);
</%def>
