## The microkernel reads x where it lies, and prefetches the same pixels' next chunk.

<%def name="functions()">
/* Where the input lies that the tile's position (n, i, j) reads through the tap (ty, tx). */
INLINE int input_of(SIZES_PARAMETER, struct tile tile, int n, int i, int j, int ty, int tx) {
    const ptrdiff_t iy = INPUT_Y(tile.row + i) + y_offset[ty], ix = INPUT_X(tile.column + j) + x_offset[tx];
    return (int)(((BATCH_INDEX(n) * IN_HEIGHT + iy) * IN_WIDTH + ix) * IN_CHANNELS);
}
</%def>

<%def name="begin_chunk()">
const scalar *inputs = x + channel;
</%def>

<%def name="prefetch(m)">
__builtin_prefetch((const void *)((uintptr_t)(position${m} + line) + CHUNK * sizeof(scalar)), 0, 2);
</%def>
