## NCHW: a piece is copied into the buffer of gemm's planar output, which is transposed into y after each slice.
<%namespace name="output" file="../${context['schedule'].output_file}"/>

<%def name="parameters()">scalar *restrict sums</%def>
<%def name="destination()">sums</%def>

<%def name="functions()">
/* The place of the tile's position (n, i, j) in sums[position][panel][NR]. */
INLINE struct piece piece_at(SIZES_PARAMETER, struct tile tile, int n, int i, int j) {
    return (struct piece){.at = (ptrdiff_t)((n * tile.rows + i) * tile.columns + j) * SLICE_PANELS * NR};
}

INLINE void write_piece(SIZES_PARAMETER, scalar *restrict sums, struct unwritten *left, const scalar *block_sums) {
    const struct piece piece = *left->next++;
    scalar *to = sums + piece.at + left->panel * NR;
    for (int m = piece.first; m < piece.end; m++, to += SLICE_PANELS * NR)
        #pragma GCC unroll 4
        for (int j = 0; j < NR; j += LANES) store_vec(to + j, load_vec(block_sums + m * NR + j));
}
</%def>

## The transposition prefetches for itself.
<%def name="begin_block()"/>
<%def name="prefetch()"/>

<%def name="end_slice()">
write_all(SIZES, sums, &previous, block_sums);
${output.end_slice()}
</%def>
