## The sizes of the convolution, and the tile of positions that a task computes.

<%def name="sizes()">
<% shape = schedule.shape %>
/* The extents, which follow from the batch and from the image's size. */
enum {
    BATCH = ${shape.batch},
    IN_HEIGHT = ${shape.y.inputs}, IN_WIDTH = ${shape.x.inputs},
    OUT_HEIGHT = ${shape.y.outputs}, OUT_WIDTH = ${shape.x.outputs},
    POSITIONS_Y = ${shape.y.positions}, POSITIONS_X = ${shape.x.positions},
    TILES_N = ${schedule.tiles.images}, TILES_Y = ${schedule.tiles.rows}, TILES_X = ${schedule.tiles.columns},
};

/* A position is one stop of the sliding window. Through a tap at the offsets (dy, dx), position (i, j) reads the input
 * (i * STEP_Y + dy, j * STEP_X + dx). In the phase (py, px) it yields the output
 * (i * PHASES_Y + py - SHIFT_Y, j * PHASES_X + px - SHIFT_X). Only a transposed convolution has several phases. */
enum {
    STEP_Y = ${shape.y.step}, PHASES_Y = ${len(shape.y.phases)}, SHIFT_Y = ${shape.y.shift},
    STEP_X = ${shape.x.step}, PHASES_X = ${len(shape.x.phases)}, SHIFT_X = ${shape.x.shift},
    IN_CHANNELS = ${problem.input[1]}, OUT_CHANNELS = ${problem.out_channels},
    GROUP_INPUTS = ${shape.in_channels}, GROUP_OUTPUTS = ${shape.out_channels}, /* the channels of one group */
};

/* The positions of one task: the first and the count on each axis. Tasks that share them differ in `part`. */
struct tile { int image, images, row, rows, column, columns, part; };
enum {
    TILE_IMAGES = ${schedule.tile.images}, TILE_ROWS = ${schedule.tile.rows}, TILE_COLUMNS = ${schedule.tile.columns},
};

INLINE struct tile tile_of(ptrdiff_t task) {
    struct tile tile;
    tile.column = (int)(task % TILES_X) * TILE_COLUMNS;
    tile.columns = MIN(TILE_COLUMNS, POSITIONS_X - tile.column);
    task /= TILES_X;
    tile.row = (int)(task % TILES_Y) * TILE_ROWS;
    tile.rows = MIN(TILE_ROWS, POSITIONS_Y - tile.row);
    task /= TILES_Y;
    tile.image = (int)(task % TILES_N) * TILE_IMAGES;
    tile.images = MIN(TILE_IMAGES, BATCH - tile.image);
    task /= TILES_N;
    tile.part = (int)task;
    return tile;
}
</%def>
