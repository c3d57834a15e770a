## Direct convolution with vectors along the width. gen/conv/c/rows.py gives the idea; `schedule` is its RowsSchedule.
<%!
    from kernelwright.gen.dialects.simd import listed, zipped_lanes
    from kernelwright.gen.expressions import Expr
%>
<%namespace name="arithmetic" file="arithmetic.mako"/>
<%namespace name="task" file="task.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="patch" file="patch.mako"/>
<%namespace name="output" file="output.mako"/>
## What the sums start from: zero, or values that cancel the zero point of 8-bit inputs.
<%namespace name="start" file="${context['schedule'].start_file}"/>
## How a weight multiplies: broadcast, or as a lane of a vector.
<%namespace name="steps" file="${context['schedule'].steps_file}"/>
${arithmetic.vocabulary()}
${task.sizes()}
${panels.layout()}
${panels.packing()}
${patch.filling()}
${output.writing()}

/* A register tile is VECTORS vectors of positions by NR channels, in HELD_PHASES horizontal phases. */
enum { VECTORS = ${schedule.vectors}, HELD_PHASES = ${schedule.held_phases}, MAX_VECTORS = ${schedule.max_vectors} };

/* The sums have a plane for each horizontal phase and channel. INTERLEAVED planes alternate in a row of the output,
 * and they lie in that order. */
enum { PLANE_PITCH = ${schedule.plane_pitch}, INTERLEAVED = ${schedule.interleaved} };
enum { PHASE_STRIDE = ${schedule.phase_stride}, CHANNEL_STRIDE = ${schedule.channel_stride} };
#define PLANE(px, channel) ((ptrdiff_t)((px) * PHASE_STRIDE + (channel) * CHANNEL_STRIDE) * PLANE_PITCH)

/* For each vertical tap: how far its inputs lie from a vector's own place in the patch. */
static const int y_tap_at[] = {${listed(schedule.y_tap_at)}};

/* The microkernel: one register tile, from the horizontal phase px on. `weights` points at the slice. */
NOINLINE void multiply(
    const scalar *patch, const int *vector_at, const scalar *weights,
    ${start.parameters()}
    int py, int px, int channels, scalar *restrict sums) {
    /* Start the sums: sum<phase>_<channel>_<vector>. */
    % for p, c, v in schedule.sums:
        vec sum${p}_${c}_${v} = ${start.broadcast((Expr("px") + p) * "NR" + c)};
    % endfor

    /* Add the products of each tap. */
    % if schedule.fold:
        ${multiply_all_phases()}
    % else:
        ${multiply_one_phase()}
    % endif

    /* Store the sums of the channels that exist. */
    % for c in range(schedule.nr):
        if (channels <= ${c}) return;
        % for p in range(schedule.held_phases):
            % for v in range(schedule.vectors):
                store_vec(${Expr("sums") + f"PLANE({Expr('px') + p}, {c})" + v * schedule.lanes}, sum${p}_${c}_${v});
            % endfor
        % endfor
    % endfor
}

/* Returns one row of the output in order: the planes' rows from `sums` on, interleaved. */
% if schedule.interleaved == 1:
    #define INTERLEAVE(sums, positions) (sums)
% else:
    #define INTERLEAVE(sums, positions) (interleave(line, sums, positions), line)
    NOINLINE void interleave(scalar *restrict line, const scalar *restrict sums, int positions) {
        for (int i = 0; i < positions; i += LANES, line += LANES * INTERLEAVED) {
            % if schedule.interleaved == 2:
                ${interleave_two()}
            % else:
                ${interleave_many()}
            % endif
        }
    }
% endif

/* One task: some slices of one group, for one tile of positions. */
${dialect.begin("convolve")}
    const struct tile tile = tile_of(SIZES, task);
    const int group = tile.part / PARTS, first_slice = tile.part % PARTS * TASK_SLICES;
    fill_patch(SIZES, patch, INPUT, tile, group * GROUP_INPUTS, INPUT_ZERO_POINT);

    /* List where each vector of positions lies in the patch. Spare vectors of a register tile repeat the first. */
    int vector_at[MAX_VECTORS], vectors = 0;
    const int row_positions = (tile.columns + LANES - 1) / LANES * LANES;
    for (int i = 0; i < tile.rows; i++)
        for (int j = 0; j < row_positions; j += LANES) vector_at[vectors++] = i * PATCH_ROW + j;
    for (int spare = vectors; spare % VECTORS; spare++) vector_at[spare] = 0;

    /* Multiply slice by slice, and write each output row as soon as its sums are complete. */
    const ptrdiff_t left = (ptrdiff_t)tile.column * PHASES_X;
    const int row_pixels = (int)MIN(tile.columns * PHASES_X, OUT_WIDTH - left);
    % if schedule.planar_output:
        ${slices_to_planes()}
    % else:
        ${slices_to_pixels()}
    % endif
    finish_stores();
}

## The two forms of the microkernel's loops.

<%def name="multiply_one_phase()">
static const int x_tap_at[] = {${listed(schedule.x_tap_at)}};
${find_panel(0)}
for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
    for (int tx = x_first[px]; tx < x_first[px + 1]; tx++) {
        % for v in range(schedule.vectors):
            const scalar *in${v} = patch + vector_at[${v}] + y_tap_at[ty] + x_tap_at[tx];
        % endfor
        #pragma GCC unroll 2
        for (ptrdiff_t k = 0; k < DEPTH; k++) {
            ${outer_product(schedule.single_load)}
        }
        weights0 += DEPTH * NR;
    }
</%def>

## The horizontal taps are unrolled, and each vector of inputs is loaded once for all the phases that read it.
<%def name="multiply_all_phases()">
% for p in schedule.phases_with_taps:
    ${find_panel(p)}
% endfor
for (int ty = y_first[py]; ty < y_first[py + 1]; ty++) {
    % for v in range(schedule.vectors):
        const scalar *in${v} = patch + vector_at[${v}] + y_tap_at[ty];
    % endfor
    #pragma GCC unroll 1
    for (ptrdiff_t k = 0; k < DEPTH; k++) {
        % for load in schedule.folded_loads:
            {
                ${outer_product(load)}
            }
        % endfor
    }
    % for p in schedule.phases_with_taps:
        weights${p} += ${Expr("DEPTH * NR") * len(schedule.x_taps[p])};
    % endfor
}
</%def>

<%def name="find_panel(p)">
const scalar *weights${p} = weights +
    (ptrdiff_t)(y_first[py + 1] - y_first[py]) * x_first[${Expr("px") + p}] * DEPTH * NR;
</%def>

## Multiplies one column's vectors of inputs by each of its weights.
## The shorter side stays in registers while the other is loaded piece by piece.
<%def name="outer_product(load)">
% if schedule.vectors <= len(load.weights):
    % for v in range(schedule.vectors):
        ${steps.load_inputs(load, v)}
    % endfor
    % for weight in load.weights:
        ${steps.load_weight(weight)}
        ${steps.add_products([weight], range(schedule.vectors))}
    % endfor
% else:
    % for weight in load.weights:
        ${steps.load_weight(weight)}
    % endfor
    % for v in range(schedule.vectors):
        ${steps.load_inputs(load, v)}
        ${steps.add_products(load.weights, [v])}
    % endfor
% endif
</%def>

## The two ways to interleave LANES positions: line[position][plane] = sums[plane][position].

<%def name="interleave_two()">
const vec even = load_vec(sums + i), odd = load_vec(sums + PLANE_PITCH + i);
store_vec(line, SHUFFLE(vint, even, odd, ${listed(zipped_lanes(schedule.lanes, 0))}));
store_vec(line + LANES, SHUFFLE(vint, even, odd, ${listed(zipped_lanes(schedule.lanes, 1))}));
</%def>

<%def name="interleave_many()">
/* The last planes go first: their surplus lanes run into the next position, which is written after them. */
#pragma GCC unroll 2
for (int first = (INTERLEAVED - 1) / LANES * LANES; first >= 0; first -= LANES) {
    vfloat block[LANES];
    #pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        block[j] = load(sums + (ptrdiff_t)MIN(first + j, INTERLEAVED - 1) * PLANE_PITCH + i);
    transpose(block);
    #pragma GCC unroll 16
    for (int j = 0; j < LANES; j++) store(line + j * INTERLEAVED + first, block[j]);
}
</%def>

## The task's loop over its slices, for each layout of the output.

<%def name="slices_to_planes()">
for (int slice = first_slice; slice < MIN(SLICES, first_slice + TASK_SLICES); slice++) {
    ${multiply_slice(to="sums")}
    for (int c = 0; c < channels; c++)
        ${write_rows(channel="group * GROUP_OUTPUTS + within + c", planes="sums + PLANE(0, c)")}
}
</%def>

<%def name="slices_to_pixels()">
for (int index = first_slice; index < MIN(SLICES, first_slice + TASK_SLICES); index++) {
    /* A pixel needs all channels, so the slices of a vertical phase go together, and are written after the last. */
    const int slice = index % CHANNEL_BLOCKS * ROW_PHASES + index / CHANNEL_BLOCKS;
    ${multiply_slice(to="sums + PLANE(0, within)")}
    if (within + NR >= GROUP_OUTPUTS)
        ${write_rows(channel="0", planes="sums")}
}
</%def>

<%def name="multiply_slice(to)">
const int py = slice % ROW_PHASES, within = slice_channel(slice), channels = MIN(NR, GROUP_OUTPUTS - within);
for (int v = 0; v < vectors; v += VECTORS)
    for (int px = 0; px < PHASES_X; px += HELD_PHASES)
        multiply(
            patch, vector_at + v, packed + slice_at(group, slice),
            ${start.arguments(0)}
            py, px, channels, ${to} + v * LANES);
</%def>

<%def name="write_rows(channel, planes)">
for (int i = 0; i < tile.rows; i++) {
    const ptrdiff_t oz = OUTPUT_Z(0, py), oy = (ptrdiff_t)(tile.row + i) * PHASES_Y + PHASE_Y(py);
    const int channel = ${channel};
    if (oz >= OUT_DEPTH || oy >= OUT_HEIGHT) break;
    const scalar *row = INTERLEAVE(${planes} + i * row_positions, row_positions);
    write_run(
        EPILOGUE, output_at(SIZES, BATCH_INDEX(0), channel, oz, oy, left), channel, row,
        row_pixels * (INTERLEAVED / PHASES_X));
}
</%def>
