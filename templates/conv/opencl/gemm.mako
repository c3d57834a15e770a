## What the implicit GEMM kernels (direct, tiled and tensor) share: the way from a row, a column and a step of the
## depth to addresses in the input, the packed weights and the output. gen/conv/opencl/gemm.py explains the terms.
<%namespace name="sizes" file="sizes.mako"/>

## The constants, types and functions. They come first in the source.
<%def name="definitions()" filter="trim">
${sizes.convolution(gemm.shape, source, gemm.output)}

${constants()}

${products()}

${input_addresses()}

${output_addresses()}
</%def>

<%def name="constants()" filter="trim">
// The convolution is PRODUCTS matrix products, one for each group and pass. A pass computes FOLDED phases of an axis.
// A row is a position of the window, and a column is an output channel of a folded phase.
enum { FOLDED_Y = ${gemm.y.folded}, FOLDED_X = ${gemm.x.folded} };
enum { PASSES_Y = PHASES_Y / FOLDED_Y, PASSES_X = PHASES_X / FOLDED_X };
enum { PASSES = PASSES_Y * PASSES_X, PRODUCTS = GROUPS * PASSES };
enum { COLUMNS = FOLDED_Y * FOLDED_X * OUT_CHANNELS };
${dialect.constants(ROWS=gemm.rows)}

// The taps of all passes together, and the distance in the input from one tap of a pass to the next.
enum { TAPS_Y = ${gemm.y.taps}, TAPS_X = ${gemm.x.taps} };
enum { TAP_SPACING_Y = ${gemm.y.tap_spacing}, TAP_SPACING_X = ${gemm.x.tap_spacing} };

// A work group computes one tile. A step of the depth covers one tap and one of CHUNKS chunks of input channels.
// SLICES work groups share the steps of a tile.
enum { TILE_ROWS = ${tiling.rows}, TILE_COLUMNS = ${tiling.columns}, CHUNK_CHANNELS = ${tiling.channels} };
${dialect.constants(ROW_TILES=tiling.row_tiles, COLUMN_TILES=tiling.column_tiles)}
enum { CHUNKS = ${tiling.chunks}, SLICES = ${tiling.split} };

// The channels of a group in the tensor that is read: IN_CHANNELS and any padding.
enum { STORED_CHANNELS = ${source.channels // gemm.shape.groups} };

// The type that products are summed in.
typedef ${dialect.vectors(1, sum_dtype).type} Sum;
typedef ${dialect.vectors(4, sum_dtype).type} Sum4;
</%def>

<%def name="products()" filter="trim">
// One matrix product.
typedef struct {
    uint group;
    uint phase_y, phase_x;  // the first phase that it computes
    int first_y, first_x;  // the offset in the input of its first tap
    uint taps_y, taps_x;
    uint taps_before_y, taps_before_x;  // in the passes before it
} Product;

// Those fields, for each pass of an axis.
% for lookup in lookups:
    % if lookup.table:
        __constant ${lookup.table_type} ${lookup.name}_table[] = {${lookup.table}};
    % endif
    static inline int ${lookup.name}_y(uint pass) { return ${lookup.y}; }
    static inline int ${lookup.name}_x(uint pass) { return ${lookup.x}; }
% endfor

static inline Product product_at(uint index)
{
    const uint pass_y = index / PASSES_X % PASSES_Y, pass_x = index % PASSES_X;
    const Product product = {
        GROUPS > 1 ? index / PASSES : 0,
        phase_y(pass_y), phase_x(pass_x),
        first_offset_y(pass_y), first_offset_x(pass_x),
        tap_count_y(pass_y), tap_count_x(pass_x),
        taps_before_y(pass_y), taps_before_x(pass_x),
    };
    return product;
}

// The packed weights are blocks of CHUNK_CHANNELS by TILE_COLUMNS, one for each step, in the order of the steps.
static inline uint first_block(Product product, uint column_tile)
{
    const uint taps_before = product.taps_before_y * TAPS_X + product.taps_y * product.taps_before_x;
    return ((product.group * COLUMN_TILES + column_tile) * (TAPS_Y * TAPS_X) + taps_before) * CHUNKS;
}
</%def>

<%def name="input_addresses()" filter="trim">
// A pixel: its offset in the tensor, and its coordinates for the bounds test. They are unsigned, so that -1 is large
// and one comparison tests both ends of an axis. A row or a column past the end of the product has y = OUTSIDE.
typedef struct {
    uint offset, y, x;
} Pixel;
#define OUTSIDE 0xc0000000u

// The input pixel under a row's first tap.
static inline Pixel input_pixel(SIZES_PARAMETER, Product product, uint row)
{
    const uint y = ${row_place.y * "WINDOW_STEP_Y"} + ORIGIN_Y + product.first_y;
    const uint x = ${row_place.x * "WINDOW_STEP_X"} + ORIGIN_X + product.first_x;
    const uint image = ${row_place.image};
    const uint plane = image * IN_STRIDE_N + product.group * (STORED_CHANNELS * IN_STRIDE_C);
    const Pixel pixel = {plane + y * IN_STRIDE_H + x * IN_STRIDE_W, row < ROWS ? y : OUTSIDE, x};
    return pixel;
}

// Whether the tap at (dy, dx) from that pixel lies in the input, rather than in its padding.
static inline bool in_input(SIZES_PARAMETER, Pixel pixel, uint dy, uint dx)
{
    return (pixel.y + dy < IN_HEIGHT) & (pixel.x + dx < IN_WIDTH);
}

// The last chunk of channels may be short. If it is not, this compiles to nothing.
#define HAS_CHANNEL(channel) (STORED_CHANNELS % CHUNK_CHANNELS == 0 || (channel) < STORED_CHANNELS)
</%def>

<%def name="output_addresses()" filter="trim">
// An output's place is the sum of two parts, one from its row and one from its column.
static inline Pixel output_row(SIZES_PARAMETER, uint row)
{
    const uint y = ${row_place.y * "PHASES_Y"};
    const uint x = ${row_place.x * "PHASES_X"};
    const uint image = ${row_place.image};
    const uint plane = image * OUT_STRIDE_N;
    const Pixel pixel = {plane + y * OUT_STRIDE_H + x * OUT_STRIDE_W, row < ROWS ? y : OUTSIDE, x};
    return pixel;
}

// Columns are ordered as the output is in memory.
% if gemm.layout == "NHWC":
    static inline uint column_channel(uint column) { return column % OUT_CHANNELS; }
    static inline uint column_phase_x(uint column) { return column / OUT_CHANNELS % FOLDED_X; }
% else:
    static inline uint column_channel(uint column) { return column / FOLDED_X % OUT_CHANNELS; }
    static inline uint column_phase_x(uint column) { return column % FOLDED_X; }
% endif
static inline uint column_phase_y(uint column) { return column / (FOLDED_X * OUT_CHANNELS) % FOLDED_Y; }

static inline uint output_channel(Product product, uint column)
{
    return product.group * OUT_CHANNELS + column_channel(column);
}

static inline Pixel output_column(SIZES_PARAMETER, Product product, uint column)
{
    const uint y = product.phase_y + column_phase_y(column) - SHIFT_Y;
    const uint x = product.phase_x + column_phase_x(column) - SHIFT_X;
    const uint plane = output_channel(product, column) * OUT_STRIDE_C;
    const Pixel pixel = {plane + y * OUT_STRIDE_H + x * OUT_STRIDE_W, column < COLUMNS ? y : OUTSIDE, x};
    return pixel;
}

static inline bool in_output(SIZES_PARAMETER, Pixel row, Pixel column)
{
    % if gemm.fills_width:
        return row.y + column.y < OUT_HEIGHT;  // the positions yield exactly OUT_WIDTH outputs, so x needs no test
    % else:
        return (row.y + column.y < OUT_HEIGHT) & (row.x + column.x < OUT_WIDTH);
    % endif
}
</%def>

## Declares the work group's `product`, `product_index`, `row_tile`, `column_tile` and `slice`.
<%def name="find_tile()" filter="trim">
const uint work_group = get_group_id(0);
% for name, place in tile_order.items():
    const uint ${name} = ${place};
% endfor
const uint product_index = group * PASSES + pass;
const Product product = product_at(product_index);
</%def>

## Declares `steps`, the number of steps that the work group takes, and a cursor at the first of them: `block` of the
## packed weights, `chunk` of the channels, and the tap's distance `dy`, `dx` from the product's first tap.
<%def name="start_cursor()" filter="trim">
% if tiling.split == 1:
    const int steps = product.taps_y * product.taps_x * CHUNKS;
    uint block = first_block(product, column_tile), chunk = 0, dy = 0, dx = 0;
% else:
    const uint taps = product.taps_y * product.taps_x, skipped = taps * CHUNKS * slice / SLICES;
    const int steps = taps * CHUNKS * (slice + 1) / SLICES - skipped;
    uint block = first_block(product, column_tile) + skipped, chunk = skipped / max(taps, 1u);
    uint dy = (skipped - chunk * taps) / max(product.taps_x, 1u) * TAP_SPACING_Y;
    uint dx = skipped % max(product.taps_x, 1u) * TAP_SPACING_X;
% endif
</%def>

## Moves the cursor to the next step. Taps change fastest, because neighbouring taps read almost the same pixels.
<%def name="advance_cursor()" filter="trim">
++block;
dx += TAP_SPACING_X;
if (dx == product.taps_x * TAP_SPACING_X) {
    dx = 0;
    dy += TAP_SPACING_Y;
    if (dy == product.taps_y * TAP_SPACING_Y) {
        dy = 0;
        ++chunk;
    }
}
</%def>
