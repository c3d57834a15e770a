## NCHW: finish_panel() gathers a slice's sums in the scratch buffer sums[position][px][NR]. After the slice's last
## panel it transposes them into y, row by row.
<%namespace name="output" file="../output.mako"/>

<%def name="functions()">
${output.writing()}
${output.transposing()}
</%def>

<%def name="parameters()">, scalar *restrict sums</%def>
<%def name="arguments()">, sums</%def>

<%def name="store_block()">
const ptrdiff_t corner = (blocks[b].image * TILE_ROWS + blocks[b].row) * TILE_COLUMNS + blocks[b].column;
for (int i = 0; i < BLOCK_Y; i++)
    #pragma GCC unroll 8
    for (int j = 0; j < BLOCK_X; j++) {
        const ptrdiff_t position = corner + ROWS_ON(i) * TILE_COLUMNS + COLUMNS_ON(i, j);
        store_vec(sums + (position * PHASES_X + px) * NR + c, remove_gain(block_sums[i][j]));
    }
</%def>

<%def name="end_panel()">
/* After the slice's last panel, write one output row of `channels` planes for each row of the tile. */
if (px < PHASES_X - 1) return;
for (int n = 0; n < tile.images; n++)
    for (int i = 0; i < tile.rows; i++)
        write_planes(
            SIZES, EPILOGUE, BATCH_INDEX(n), channel, channels, OUTPUT_Z(n, py),
            (ptrdiff_t)(tile.row + i) * PHASES_Y + PHASE_Y(py) - SHIFT_Y, (ptrdiff_t)tile.column * PHASES_X - SHIFT_X,
            sums + (ptrdiff_t)(n * TILE_ROWS + i) * TILE_COLUMNS * PHASES_X * NR, tile.columns * PHASES_X);
</%def>
