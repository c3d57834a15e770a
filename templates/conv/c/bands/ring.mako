## The ring holds one chunk of the rows that a band reads, with the padding at their sides.

<%def name="functions()">
/* The ring is [RING_ROWS][RING_COLUMNS][CHUNK]. Row i of the region lies in its row i % RING_ROWS. */
enum { RING_ROWS = ${schedule.ring_rows}, RING_COLUMNS = ${schedule.ring_columns}, RING_PITCH = RING_COLUMNS * CHUNK };

/* The pixels that a tile's filters read, without the padding. In the ring, `margin` columns of that precede them. */
struct region { int image, row, rows, column, columns, margin; };

/* The end of the inputs that the positions before `end` read, on an axis whose inputs they read from `first` on. */
#define REGION_END(INPUT, end, last_tap, first, length) (int)MAX(first, MIN(INPUT((end) - 1) + (last_tap) + 1, length))

INLINE struct region region_of(SIZES_PARAMETER, struct tile tile) {
    const ptrdiff_t top = INPUT_Y(tile.row) + FIRST_DY, left = INPUT_X(tile.column) + FIRST_DX;
    const int row = (int)MAX(top, 0), column = (int)MAX(left, 0);
    const int columns = REGION_END(INPUT_X, tile.column + tile.columns, LAST_DX, column, IN_WIDTH) - column;
    const int rows = REGION_END(INPUT_Y, tile.row + tile.rows, LAST_DY, row, IN_HEIGHT) - row;
    return (struct region){tile.image, row, columns ? rows : 0, column, columns, (int)MIN(column - left, RING_COLUMNS)};
}

/* Nothing else writes these columns, so they stay zero through all bands and chunks. */
INLINE void clear_padding(scalar *ring, struct region region) {
    const int first = region.margin * CHUNK, end = first + region.columns * CHUNK;
    for (int i = 0; i < RING_ROWS; i++, ring += RING_PITCH) {
        for (int k = 0; k < first; k += LANES) store_vec(ring + k, (vec){0});
        for (int k = end; k < RING_PITCH; k += LANES) store_vec(ring + k, (vec){0});
    }
}
</%def>

<%def name="listing()">
/* Lists the region's pixels row by row: where each one's inputs are, and its place in the ring. Band b needs those
 * from band_start[b] on, besides earlier ones. They are taken AT_ONCE, so a band's last group is filled up with pixels
 * of the next row, or else with repeats. */
enum { AT_ONCE = ${schedule.places_at_once} };
NOINLINE void list_pixels(
    SIZES_PARAMETER, int *restrict input_at, int *restrict ring_at, int *restrict band_start,
    struct tile tile, struct region region) {
    int count = 0, i = 0, j = 0;
    band_start[0] = 0;
    for (int done = 0; done < tile.rows; done += BAND) {
        const int after = tile.row + MIN(tile.rows, done + BAND);
        const int needed = MIN(region.rows, REGION_END(INPUT_Y, after, LAST_DY, region.row, IN_HEIGHT) - region.row);
        while (i < needed || (count % AT_ONCE && i == needed && i < region.rows)) {
            const int end = i < needed ? region.columns : MIN(region.columns, j + AT_ONCE - count % AT_ONCE);
            for (const int row_at = i % RING_ROWS * RING_PITCH; j < end; j++, count++) {
                input_at[count] = input_of(SIZES, region, i, j);
                ring_at[count] = row_at + (region.margin + j) * CHUNK;
            }
            if (j == region.columns) i++, j = 0;
        }
        for (; count % AT_ONCE; count++) input_at[count] = input_at[count - 1], ring_at[count] = ring_at[count - 1];
        *++band_start = count;
    }
}
</%def>
