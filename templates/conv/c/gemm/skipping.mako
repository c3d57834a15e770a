## The microkernel skips each tap that reads only padding for all of its MR positions.
<%! from kernelwright.gen.dialects.simd import listed %>

<%def name="functions()">
/* Each tap's input offset. */
% if schedule.shape.is_volume:
    static const int z_offset[] = {${listed(schedule.all_y_taps, "{0.dz}")}};
% endif
static const int y_offset[] = {${listed(schedule.all_y_taps, "{0.dy}")}};
static const int x_offset[] = {${listed(schedule.all_x_taps)}};

/* A bit for each vertical and each horizontal tap. */
struct tap_mask { uint32_t y, x; };

/* The taps of one axis that read inside the image, for a position whose offset 0 is the input `from`. */
INLINE uint32_t taps_inside(const int *offsets, int taps, ptrdiff_t from, ptrdiff_t inputs) {
    uint32_t bits = 0;
    for (int tap = 0; tap < taps; tap++)
        bits |= (uint32_t)(from + offsets[tap] >= 0 && from + offsets[tap] < inputs) << tap;
    return bits;
}

/* Adds the taps that the tile's position (n, i, j) needs. */
INLINE void add_needed(SIZES_PARAMETER, struct tap_mask *needed, struct tile tile, int n, int i, int j) {
    uint32_t rows = taps_inside(y_offset, y_first[ROW_PHASES], INPUT_Y(tile.row + i), IN_HEIGHT);
    % if schedule.shape.is_volume:
        rows &= taps_inside(z_offset, y_first[ROW_PHASES], INPUT_Z(n), IN_DEPTH);
    % else:
        (void)n;
    % endif
    needed->y |= rows;
    needed->x |= taps_inside(x_offset, x_first[SLICE_PANELS], INPUT_X(tile.column + j), IN_WIDTH);
}
</%def>

## In the microkernel.

<%def name="parameters()">struct tap_mask needed,</%def>

<%def name="skip_if_unneeded()">
if (!(needed.y >> ty & needed.x >> tx & 1)) {
    weights += DEPTH * NR;
    continue;
}
</%def>

## In the task.

<%def name="begin_task()">
/* List the taps that each register tile needs. */
struct tap_mask needed[MAX_POSITIONS / MR] = {{0, 0}};
for (int n = 0, p = 0; n < tile.images; n++)
    for (int i = 0; i < tile.rows; i++)
        for (int j = 0; j < tile.columns; j++, p++) add_needed(SIZES, &needed[p / MR], tile, n, i, j);
% if schedule.direct:

    /* The spare rows write the outputs of position 0 again, so they need its taps too. */
    if (positions % MR) needed[positions / MR].y |= needed[0].y, needed[positions / MR].x |= needed[0].x;
% endif
% if schedule.arithmetic.compensates:

    /* The sums' first values count on the products of all padding, unless its bytes are 0. */
    if (padding_scalar(INPUT_ZERO_POINT)) memset(needed, 0xff, sizeof needed);
% endif
</%def>

<%def name="arguments()">needed[first / MR],</%def>
