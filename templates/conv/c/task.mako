## The sizes of the convolution, and the tile of positions that a task computes.
<%! from kernelwright.gen.expressions import Expr %>

<%def name="sizes()">
<% shape, tiles = schedule.shape, schedule.division.tiles %>
/* The extents, which follow from the batch and from the image's size. */
${dialect.constants(BATCH=shape.batch, IN_HEIGHT=shape.y.inputs, IN_WIDTH=shape.x.inputs)}
${dialect.constants(OUT_HEIGHT=shape.y.outputs, OUT_WIDTH=shape.x.outputs)}
${dialect.constants(POSITIONS_Y=shape.y.positions, POSITIONS_X=shape.x.positions)}
${dialect.constants(TILES_N=tiles.images, TILES_Y=tiles.rows, TILES_X=tiles.columns)}

/* A position is one stop of the sliding window. Through a tap at the offsets (dy, dx), position (i, j) reads the input
 * (i * STEP_Y + dy, j * STEP_X + dx). In the phase (py, px) it yields the output
 * (i * PHASES_Y + py - SHIFT_Y, j * PHASES_X + px - SHIFT_X). Only a transposed convolution has several phases. */
enum {
    STEP_Y = ${shape.y.step}, PHASES_Y = ${len(shape.y.phases)}, SHIFT_Y = ${shape.y.shift},
    STEP_X = ${shape.x.step}, PHASES_X = ${len(shape.x.phases)}, SHIFT_X = ${shape.x.shift},
    IN_CHANNELS = ${problem.input[1]}, OUT_CHANNELS = ${problem.out_channels},
    GROUP_INPUTS = ${shape.in_channels}, GROUP_OUTPUTS = ${shape.out_channels}, /* the channels of one group */
};

/* The first input of position i, before a tap's offset is added. The origin is 0 unless the padding is open. */
#define INPUT_Y(i) (${Expr("(ptrdiff_t)(i) * STEP_Y") + shape.y.origin})
#define INPUT_X(j) (${Expr("(ptrdiff_t)(j) * STEP_X") + shape.x.origin})

% if shape.is_volume:
    ${_tiles_of_volumes(shape.z)}
% else:
    ${_tiles_of_images()}
% endif
enum {
    TILE_IMAGES = ${schedule.tile.images}, TILE_ROWS = ${schedule.tile.rows}, TILE_COLUMNS = ${schedule.tile.columns},
};
% if schedule.open:
    ${_nearly_equal_tiles()}
% else:
    ${_whole_tiles()}
% endif
</%def>

## What a tile's images are. Either def gives the place of the tile's image n in a tensor: its index in the batch, and
## its depth. It also splits a vertical phase py into a phase of z and one of y.

<%def name="_tiles_of_images()">
/* The positions of one task: the first and the count on each axis. Tasks that share them differ in `part`. */
struct tile { int image, images, row, rows, column, columns, part; };

/* Its images are those of the batch, which have no depth. So a vertical phase `py` is just one of y. */
enum { IN_DEPTH = 1, OUT_DEPTH = 1, ROW_PHASES = PHASES_Y };
#define BATCH_INDEX(n) (tile.image + (n))
#define INPUT_Z(n) 0
#define OUTPUT_Z(n, py) 0
#define PHASE_Y(py) (py)
</%def>

<%def name="_tiles_of_volumes(z)">
/* The positions of one task: the first and the count on each axis. Tasks that share them differ in `part`. */
struct tile { int volume, image, images, row, rows, column, columns, part; };

/* Its images are positions along the depth of one volume. A vertical phase `py` is a phase of z with one of y, and
 * likewise a vertical tap. */
${dialect.constants(IN_DEPTH=z.inputs, OUT_DEPTH=z.outputs, POSITIONS_Z=z.positions)}
enum { STEP_Z = ${z.step}, PHASES_Z = ${len(z.phases)}, ROW_PHASES = PHASES_Z * PHASES_Y };
#define BATCH_INDEX(n) tile.volume
#define INPUT_Z(n) (${Expr("(ptrdiff_t)(tile.image + (n)) * STEP_Z") + z.origin})
#define OUTPUT_Z(n, py) ((ptrdiff_t)(tile.image + (n)) * PHASES_Z + (py) / PHASES_Y)
#define PHASE_Y(py) ((py) % PHASES_Y)
</%def>

<%def name="_nearly_equal_tiles()">
/* Those are the most. Each axis is cut into nearly equal tiles, of whole units of positions. */
enum { UNIT_ROWS = ${schedule.unit.rows}, UNIT_COLUMNS = ${schedule.unit.columns} };

/* Finds the tile `*task % tiles` of an axis, and leaves the quotient in `*task`. */
INLINE void cut_axis(unsigned *task, unsigned tiles, unsigned positions, unsigned unit, int *first, int *count) {
    const unsigned index = *task % tiles, units = (positions + unit - 1) / unit;
    const unsigned each = units / tiles, longer = units % tiles;
    *first = (int)((index * each + MIN(index, longer)) * unit);
    *count = (int)MIN((each + (index < longer)) * unit, positions - (unsigned)*first);
    *task /= tiles;
}

INLINE struct tile tile_of(SIZES_PARAMETER, ptrdiff_t task) {
    struct tile tile;
    unsigned rest = (unsigned)task;
    cut_axis(&rest, TILES_X, POSITIONS_X, UNIT_COLUMNS, &tile.column, &tile.columns);
    cut_axis(&rest, TILES_Y, POSITIONS_Y, UNIT_ROWS, &tile.row, &tile.rows);
    % if schedule.shape.is_volume:
        cut_axis(&rest, TILES_N, POSITIONS_Z, 1, &tile.image, &tile.images);
        tile.volume = (int)(rest % BATCH);
        rest /= BATCH;
    % else:
        cut_axis(&rest, TILES_N, BATCH, 1, &tile.image, &tile.images);
    % endif
    tile.part = (int)rest;
    return tile;
}
</%def>

<%def name="_whole_tiles()">
/* Only the last tile of an axis may be smaller. */
INLINE struct tile tile_of(SIZES_PARAMETER, ptrdiff_t task) {
    struct tile tile;
    tile.column = (int)(task % TILES_X) * TILE_COLUMNS;
    tile.columns = MIN(TILE_COLUMNS, POSITIONS_X - tile.column);
    task /= TILES_X;
    tile.row = (int)(task % TILES_Y) * TILE_ROWS;
    tile.rows = MIN(TILE_ROWS, POSITIONS_Y - tile.row);
    task /= TILES_Y;
    tile.image = (int)(task % TILES_N) * TILE_IMAGES;
    task /= TILES_N;
    % if schedule.shape.is_volume:
        tile.images = MIN(TILE_IMAGES, POSITIONS_Z - tile.image);
        tile.volume = (int)(task % BATCH);
        task /= BATCH;
    % else:
        tile.images = MIN(TILE_IMAGES, BATCH - tile.image);
    % endif
    tile.part = (int)task;
    return tile;
}
</%def>
