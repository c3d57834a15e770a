## Floats for AMX, which multiplies only bf16. Each is split into a high part, its nearest bf16, and a low part, the
## bf16 nearest to the rest. Then x · w ≈ high(x) · high(w) + high(x) · low(w) + low(x) · high(w).
## Patches and panels are filled with floats, and split in place.
<%include file="float.mako"/>

/* A float's two parts, each in the upper half of its lane. */
INLINE void split_floats(vfloat v, vuint *high, vuint *low) {
    const vint magnitude = (vint)v & 0x7fffffff;
    /* The largest floats are truncated, since they would round to infinity. */
    const vuint half = (vuint)(magnitude < 0x7f7f8000) & 0x8000;
    /* An infinity or a NaN goes in the low part. That meets only the other factor's high part, which has its sign. */
    *high = ((vuint)v + half) & 0xffff0000 & (vuint)(magnitude < 0x7f800000);
    *low = ((vuint)(v - (vfloat)*high) + half) & 0xffff0000;
}

/* Replaces two vectors of floats by the pairs of their high parts, and the pairs of their low parts. */
INLINE void split(scalar *first, scalar *second) {
    vuint high[2], low[2];
    split_floats(load_vec(first), &high[0], &low[0]);
    split_floats(load_vec(second), &high[1], &low[1]);
    store_vec(first, (vec)(high[0] >> 16 | high[1]));
    store_vec(second, (vec)(low[0] >> 16 | low[1]));
}

/* So input channel k pairs with k + LANES, in the inputs and in the weights alike. */
INLINE void arrange_weights(scalar *rows, int columns) {
    for (int at = 0; at < LANES * columns; at += LANES) split(rows + at, rows + LANES * columns + at);
}
