## The index arithmetic of the implicit products, and the packing of their weights.
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>

## For each axis, a function from a pass to one of its numbers. Short tables stay out of memory, where they would delay
## the start. The axes share a long one, because a device need allow only eight variables in constant memory.
<%def name="lookups(name, field)">\
<%
    axes = {axis: [getattr(one, field) for one in walk.passes] for axis, walk in (("y", gemm.y), ("x", gemm.x))}
    long = {axis: values for axis, values in axes.items() if len(values) > 8 and len(set(values)) > 1}
    table = sum(long.values(), [])
%>\
% if table:
__constant ${"short" if max(map(abs, table)) < 2**15 else "int"} ${name}_table[] = {${", ".join(map(str, table))}};
% endif
% for axis, values in axes.items():
% if axis in long:
static inline int ${name}_${axis}(uint pass) { return ${name}_table[${f"{len(long['y'])} + " if axis == "x" and "y" in long else ""}pass]; }
% elif len(set(values)) == 1:
static inline int ${name}_${axis}(uint pass) { return ${values[0]}; }
% else:
static inline int ${name}_${axis}(uint pass) { return ${"".join(f"pass == {i} ? {value} : " for i, value in enumerate(values[:-1]))}${values[-1]}; }
% endif
% endfor
</%def>

## `source` has the strides of the tensor that is read, and `group_channels` is the distance between its groups.
<%def name="indexing(source, group_channels)">
<% shape, out = gemm.shape, gemm.output %>
// One matrix product: a group of channels, and a pass over the output's phases with its taps.
typedef struct {
    uint group, phase_y, phase_x;
    int first_y, first_x;  // the first tap's offset in the input
    uint taps_y, taps_x, start_y, start_x;
} Product;

% for field, name in (("phase", "phase"), ("first", "first_offset"), ("taps", "tap_count"), ("start", "taps_before")):
${lookups(name, field)}\
% endfor

static inline Product product_at(uint index)
{
    const uint pass_y = index / ${len(gemm.x.passes)} % ${len(gemm.y.passes)}, pass_x = index % ${len(gemm.x.passes)};
    const Product product = {
        ${f"index / {gemm.passes}" if shape.groups > 1 else 0}, phase_y(pass_y), phase_x(pass_x), first_offset_y(pass_y), first_offset_x(pass_x),
        tap_count_y(pass_y), tap_count_x(pass_x), taps_before_y(pass_y), taps_before_x(pass_x)};
    return product;
}

// Weights lie in blocks of ${tiling.channels} channels by ${tiling.columns} columns, in the order of use: taps within chunks of channels.
static inline uint first_block(Product product, uint column_tile)
{
    const uint taps_before = product.start_y * ${gemm.x.taps} + product.taps_y * product.start_x;
    return ((product.group * ${tiling.column_tiles} + column_tile) * ${gemm.taps} + taps_before) * ${tiling.chunks};
}

// A position in an image. Unsigned numbers wrap, so one comparison tests both ends of an axis.
typedef struct {
    uint offset, y, x;
} Place;
#define NOWHERE 0xc0000000u

// What a row's first tap reads.
static inline Place input_place(Product product, uint row)
{
    const uint y = row / ${shape.x.positions} % ${shape.y.positions} * ${shape.y.step} + product.first_y, x = row % ${shape.x.positions} * ${shape.x.step} + product.first_x;
    const uint image = row / ${shape.y.positions * shape.x.positions} * ${source.image} + product.group * ${group_channels * source.channel};
    const Place place = {image + y * ${source.y} + x * ${source.x}, row < ${gemm.rows} ? y : NOWHERE, x};
    return place;
}

static inline bool in_input(Place place, uint dy, uint dx)
{
    return (place.y + dy < ${shape.y.inputs}) & (place.x + dx < ${shape.x.inputs});
}

// An output's place is the sum of its row's and its column's.
static inline Place row_place(uint row)
{
    const uint y = row / ${shape.x.positions} % ${shape.y.positions} * ${len(shape.y.phases)}, x = row % ${shape.x.positions} * ${len(shape.x.phases)};
    const Place place = {row / ${shape.y.positions * shape.x.positions} * ${out.image} + y * ${out.y} + x * ${out.x}, row < ${gemm.rows} ? y : NOWHERE, x};
    return place;
}

% if gemm.layout == "NHWC":
static inline uint column_channel(uint column) { return column % ${shape.out_channels}; }
static inline uint column_phase_x(uint column) { return column / ${shape.out_channels} % ${gemm.x.folded}; }
% else:
static inline uint column_channel(uint column) { return column / ${gemm.x.folded} % ${shape.out_channels}; }
static inline uint column_phase_x(uint column) { return column % ${gemm.x.folded}; }
% endif
static inline uint column_phase_y(uint column) { return column / ${gemm.x.folded * shape.out_channels} % ${gemm.y.folded}; }
static inline uint output_channel(Product product, uint column) { return product.group * ${shape.out_channels} + column_channel(column); }

static inline Place column_place(Product product, uint column)
{
    const uint y = product.phase_y + column_phase_y(column) - ${shape.y.shift}, x = product.phase_x + column_phase_x(column) - ${shape.x.shift};
    const Place place = {output_channel(product, column) * ${out.channel} + y * ${out.y} + x * ${out.x}, column < ${gemm.columns} ? y : NOWHERE, x};
    return place;
}

static inline bool in_output(Place row, Place column)
{
    return (row.y + column.y < ${shape.y.outputs})${f" & (row.x + column.x < {shape.x.outputs})" if shape.x.positions * len(shape.x.phases) != shape.x.outputs else ""};
}
</%def>

## Declares the work group's product, row_tile, column_tile and slice. Neighbours share their input, unless
## passes differ in length: then the long ones all start first.
<%def name="work_group()" filter="trim">
<%
    counts = {"column_tile": tiling.column_tiles, "pass": gemm.passes, "slice": tiling.split, "row_tile": tiling.row_tiles, "group": gemm.shape.groups}
    if not gemm.even and tiling.work_groups < 16 * target.cores:
        counts["pass"] = counts.pop("pass")
    inner = 1
%>
% for name, count in counts.items():
const uint ${name} = ${f"(uint)get_group_id(0) / {inner} % {count}" if count > 1 else 0};
<% inner *= count %>\
% endfor
const uint product_index = group * ${gemm.passes} + pass;
const Product product = product_at(product_index);
</%def>

## The caller's body gives the statement that stores `weight`, less its zero point, at `channel` and `slot` of `block`.
## `column_at` maps a slot to its column within the tile.
<%def name="pack_weights(column_at='slot')">
<% shape, strides = gemm.shape, gemm.shape.weights %>
% for table, walk in (("kernel_rows", gemm.y), ("kernel_columns", gemm.x)):
% if walk.folded > 1:
// Where along the kernel each tap lies, for each folded phase; -1 if that phase lacks it.
__constant short ${table}[] = {${", ".join(map(str, walk.positions))}};
% else:
// Where along the kernel each phase's first tap lies.
__constant short ${table}[] = {${", ".join(map(str, walk.first_positions))}};
% endif
% endfor

${dialect.begin("pack_weights")}
    const uint item = get_global_id(0), slot = item % ${tiling.columns}, channel = item / ${tiling.columns} % ${tiling.channels};
    const uint panel = item / ${tiling.columns * tiling.channels}, chunk = panel % ${tiling.chunks}, column_tile = panel / ${tiling.chunks} % ${tiling.column_tiles};
    if (panel >= ${tiling.chunks * tiling.column_tiles * gemm.products})
        return;
    const Product product = product_at(panel / ${tiling.chunks * tiling.column_tiles});
    const uint column = column_tile * ${tiling.columns} + ${column_at}, input = chunk * ${tiling.channels} + channel;
    const uint filter = product.group * ${strides.group} + input * ${strides.input} + column_channel(column) * ${strides.output};
    uint block = first_block(product, column_tile) + chunk * product.taps_y * product.taps_x;
    for (uint tap_y = 0; tap_y < product.taps_y; ++tap_y) {
        for (uint tap_x = 0; tap_x < product.taps_x; ++tap_x, ++block) {
% for axis, table, walk in (("y", "kernel_rows", gemm.y), ("x", "kernel_columns", gemm.x)):
% if walk.folded > 1:
            const int k${axis} = ${table}[(product.start_${axis} + tap_${axis}) * ${walk.folded} + column_phase_${axis}(column)];
% else:
            const int k${axis} = ${table}[product.phase_${axis}] + (int)tap_${axis} * ${walk.position_step};
% endif
% endfor
            ${v.sum()} weight = 0;
            if (ky >= 0 && kx >= 0 && column < ${gemm.columns} && input < ${shape.in_channels})
                weight = ${v.load(1, dialect.buffers["weights"].dtype, f"weights + filter + ky * {strides.row} + kx")}${f" - {capture(epilogue.quant, 'weight_zero')}" if problem.quantized else ""};
            ${capture(caller.body).strip()}
        }
    }
}
</%def>

## Blocks whose columns are adjacent.
<%def name="pack_weights_by_channel()">
<%self:pack_weights>
${v.store(1, dialect.buffers["packed"].dtype, f"packed + (block * {tiling.channels} + channel) * {tiling.columns} + slot", "weight")}
</%self:pack_weights>
</%def>

## Declares `steps`, this work group's share of the depth, and the position of the first: `block` of the
## weights, `chunk` of the channels, and the tap's distance `dy`, `dx` from the product's first.
<%def name="first_step()" filter="trim">
% if tiling.split == 1:
const int steps = product.taps_y * product.taps_x * ${tiling.chunks};
uint block = first_block(product, column_tile), chunk = 0, dy = 0, dx = 0;
% else:
const uint taps = product.taps_y * product.taps_x, skipped = taps * ${tiling.chunks} * slice / ${tiling.split};
const int steps = taps * ${tiling.chunks} * (slice + 1) / ${tiling.split} - skipped;
uint block = first_block(product, column_tile) + skipped, chunk = skipped / max(taps, 1u);
uint dy = (skipped - chunk * taps) / max(product.taps_x, 1u) * ${gemm.y.pitch}, dx = skipped % max(product.taps_x, 1u) * ${gemm.x.pitch};
% endif
</%def>

## Taps vary fastest, because neighbouring taps read almost the same pixels.
<%def name="next_step()" filter="trim">
++block;
dx += ${gemm.x.pitch};
if (dx == product.taps_x * ${gemm.x.pitch}) {
    dx = 0;
    dy += ${gemm.y.pitch};
    if (dy == product.taps_y * ${gemm.y.pitch}) {
        dy = 0;
        ++chunk;
    }
}
</%def>
