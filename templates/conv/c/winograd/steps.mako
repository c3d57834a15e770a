## The steps of Winograd's algorithm, which `winograd` and `winograd_points` arrange in different ways.
## gen/conv/c/winograd.py gives the idea and the terms. In the packed weights, a phase's live points are its taps.
<%!
    from kernelwright.gen.conv.c.winograd import linear_combination
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>
<%namespace name="arithmetic" file="../arithmetic.mako"/>
<%namespace name="task" file="../task.mako"/>
<%namespace name="panels" file="../panels.mako"/>
<%namespace name="patch" file="../patch.mako"/>
## Where a block's sums go: straight into y (output_pixels), or through a buffer that is transposed (output_planar).
<%namespace name="output" file="../${context['schedule'].output_file}"/>
## An option, whose defs write nothing when it is off: to prefetch the epilogue's other inputs while multiplying.
<%namespace name="residuals" file="../${context['schedule'].residuals_file}"/>
## What a point's product sums over: the channels of one image (no_depth), or of each tap of z (depth_taps).
<%namespace name="depth" file="../${context['schedule'].depth_file}"/>
## What the transforms compute in: floats, or whole numbers for 8-bit data.
<%namespace name="numbers" file="../${context['schedule'].numbers_file}"/>
${arithmetic.vocabulary()}
${numbers.types()}
${task.sizes()}
${panels.layout()}

/* A register tile is MR blocks by NR channels. A plane is one point's matrix, with a row for each block: of transformed
 * inputs, INPUT_PITCH apart, or of NR products. */
enum { MR = ${schedule.mr}, TILE_BLOCKS = ${schedule.tile_blocks}, INPUT_PITCH = ${schedule.input_pitch} };
${dialect.constants(INPUT_PLANE=schedule.input_plane, PRODUCT_PLANE=schedule.product_plane)}
% for axis in schedule.axes:
    ${axis_transforms(axis, axis.name, axis.name.upper())}
% endfor

/* How far position (i, j) of a block lies from its first. In a nested filter, y is the outer level along the row. */
enum { NESTED = ${int(schedule.nested)} };
#define ROWS_ON(i) (NESTED ? 0 : (i) * SPACING_Y)
#define COLUMNS_ON(i, j) ((NESTED ? (i) * SPACING_Y : 0) + (j) * SPACING_X)

/* Transforms and packs the weights of one slice. DEPTH runs over the INPUT_DEPTH scalars of each tap of z. */
enum { INPUT_DEPTH = ${schedule.input_depth} };
${dialect.begin("pack")}
    const int group = (int)(task / SLICES), slice = (int)(task % SLICES), py = slice % ROW_PHASES;
    scalar *panel = packed + slice_at(group, slice);
    for (int px = 0; px < PHASES_X; panel += panel_size(py, px++))
        for (int k = 0; k < DEPTH; k++)
            for (int first = 0; first < NR; first += LANES) {
                /* Gather this phase's taps for a vector of output channels, with zeros where it has none. */
                const int input = k % INPUT_DEPTH * LANE_CHANNELS;
                const int *rows = y_kernel + (py * DEPTH + k) / INPUT_DEPTH * OFFSETS_Y;
                terms taps[OFFSETS_Y][OFFSETS_X];
                for (int i = 0; i < OFFSETS_Y; i++)
                    for (int j = 0; j < OFFSETS_X; j++) {
                        const int ky = rows[i], kx = x_kernel[(NESTED ? i : px) * OFFSETS_X + j];
                        scalar lanes[LANES];
                        for (int lane = 0, output = slice_channel(slice) + first; lane < LANES; lane++, output++)
                            lanes[lane] = ky < 0 || kx < 0 || output >= GROUP_OUTPUTS ?
                                0 : weight_scalar(weights, group, output, input, ky, kx, WEIGHT_ZERO_POINT);
                        taps[i][j] = (terms)load_vec(lanes);
                    }

                /* Transform them to each live point. */
                scalar *to = panel + k * NR + first;
                for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
                    for (int tx = x_first[px]; tx < x_first[px + 1]; tx++, to += DEPTH * NR) {
                        terms sum = {0};
                        for (int i = 0; i < OFFSETS_Y; i++)
                            for (int j = 0; j < OFFSETS_X; j++)
                                sum += (factor)(y_weighting[y_point[ty]][i] * x_weighting[x_point[tx]][j]) * taps[i][j];
                        store_vec(to, (vec)sum);
                        % if schedule.arranges_weights:
                            arrange_weights(to, LANES);
                        % endif
                    }
            }
}
${patch.filling()}
${output.functions()}

/* A block's first position, within its tile. */
struct block { int image, row, column; };

/* Lists the blocks of a tile's patch, and returns their number. The tile's own come first. On each axis, a span of
 * positions starts SPACING blocks. */
enum { PATCH_BLOCKS = ${Expr("TILE_BLOCKS") + schedule.halo_blocks} };
enum { SPAN_Y = ${schedule.unit.rows}, SPAN_X = ${schedule.unit.columns} };
INLINE int list_blocks(struct tile tile, struct block blocks[PATCH_BLOCKS]) {
    int count = 0;
    for (int n = 0; n < tile.images + HALO_IMAGES; n++)
        for (int i = 0; i < tile.rows; i++)
            for (int j = 0; j < tile.columns && i % SPAN_Y < SPACING_Y; j++)
                if (j % SPAN_X < SPACING_X) blocks[count++] = (struct block){n, i, j};
    return count;
}

/* Step 1: transforms one block of the patch, first along y and then along x, into to[point][channel]. */
NOINLINE void transform_inputs(
    SIZES_PARAMETER, const scalar *restrict patch, struct block block, scalar *restrict to) {
    patch += block.image * PATCH_IMAGE + block.row * PATCH_ROW + block.column * PATCH_PITCH;
    for (int k = 0; k < PATCH_DEPTH; k += LANES) {
        terms line[MAX((int)POINTS_Y, (int)POINTS_X)], half[POINTS_Y][POINTS_X];
        for (int j = 0; j < POINTS_X; j++) {
            #pragma GCC unroll 8
            for (int i = 0; i < POINTS_Y; i++) line[i] = (terms)load_vec(patch + y_input_at[i] + x_input_at[j] + k);
            input_transform_y(line, &half[0][0] + j, POINTS_X);
        }
        for (int i = 0; i < POINTS_Y; i++) {
            input_transform_x(half[i], line, 1);
            #pragma GCC unroll 8
            for (int j = 0; j < POINTS_X; j++) store_vec(to + (i * POINTS_X + j) * INPUT_PLANE + k, (vec)line[j]);
        }
    }
}

${depth.functions()}

/* Step 2: one point's matrix product, a register tile at a time. It may prefetch the weights `to_next` further on. */
NOINLINE void multiply(
    SIZES_PARAMETER, const scalar *inputs, int blocks, const scalar *point_weights, ptrdiff_t to_next,
    scalar *restrict products${depth.parameters()}${residuals.parameters()}) {
    uintptr_t ahead = (uintptr_t)point_weights + to_next * sizeof *point_weights;
    for (int block = 0; block < blocks; block += MR, inputs += MR * INPUT_PITCH, products += MR * NR) {
        const scalar *weights = point_weights;
        ${residuals.prefetch()}
        % for m, v in schedule.sums:
            vec sum${m}_${v} = {0};
        % endfor
        ${depth.accumulate()}
        % for m, v in schedule.sums:
            store_vec(${Expr("products") + (m * schedule.nr + v * schedule.lanes)}, sum${m}_${v});
        % endfor
    }
    (void)ahead;
}

/* Transforms one block's products into its sums, for one vector of channels. plane[] locates each point's products. */
INLINE void transform_products(
    const scalar *restrict products, const int *restrict plane, vec block_sums[BLOCK_Y][BLOCK_X]) {
    vec line[POINTS_Y], half[BLOCK_Y][POINTS_X];
    #pragma GCC unroll 8
    for (int j = 0; j < POINTS_X; j++) {
        #pragma GCC unroll 8
        for (int i = 0; i < POINTS_Y; i++) line[i] = load_vec(products + plane[i * POINTS_X + j]);
        output_transform_y(line, &half[0][0] + j, POINTS_X);
    }
    #pragma GCC unroll 8
    for (int i = 0; i < BLOCK_Y; i++) output_transform_x(half[i], block_sums[i], 1);
}

/* Step 3: turns one panel's products into outputs. Its live points have the planes from `first_plane` on. */
NOINLINE void finish_panel(
    SIZES_PARAMETER, EPILOGUE_PARAMETERS, struct tile tile, const struct block *blocks, int count,
    int group, int slice, int px, const scalar *restrict products, int first_plane${output.parameters()}) {
    const int py = slice % ROW_PHASES, within = slice_channel(slice);
    const int channel = group * GROUP_OUTPUTS + within, channels = MIN(NR, GROUP_OUTPUTS - within);

    /* Find each point's plane. The points that are not live get plane 0, which holds zeros. */
    int plane[POINTS_Y * POINTS_X] = {0};
    for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
        for (int tx = x_first[px]; tx < x_first[px + 1]; tx++)
            plane[y_point[ty] * POINTS_X + x_point[tx]] = first_plane++ * PRODUCT_PLANE;

    /* Transform and store each block. */
    for (int b = 0; b < count; b++)
        for (int c = 0; c < channels; c += LANES) {
            vec block_sums[BLOCK_Y][BLOCK_X];
            transform_products(products + b * NR + c, plane, block_sums);
            ${output.store_block()}
        }
    ${output.end_panel()}
}

## The sizes, the tables and the transforms of one axis. `a` is its letter, and `A` that letter as a capital.
<%def name="axis_transforms(axis, a, A)">
<% number = str if schedule.whole else dialect.number %>
/* Along ${a}, a block has BLOCK positions that lie SPACING apart, and POINTS inputs and points. */
enum {
    BLOCK_${A} = ${axis.transform.outputs}, SPACING_${A} = ${axis.transform.spacing},
    POINTS_${A} = ${axis.transform.points}, OFFSETS_${A} = ${axis.transform.taps},
};
/* The live points, phase after phase. */
static const int ${a}_point[] = {${listed(axis.points)}};
/* Where a block's inputs lie in the patch. */
static const int ${a}_input_at[] = {${listed(axis.input_at)}};
/* The kernel index for each phase and each of the OFFSETS input offsets, or -1 if the phase has no tap there. */
static const int ${a}_kernel[] = {${listed(axis.kernel)}};
/* The weights' transform: a row for each point. */
static const ${'int' if schedule.whole else 'float'} ${a}_weighting[][OFFSETS_${A}] = {
    % for row in axis.transform.weight_matrix:
        {${listed(map(number, row))}},
    % endfor
};
% if schedule.whole:
    ${numbers.input_transform(f"input_transform_{a}", axis.transform.input_matrix)}
% else:
    ${matrix_function(f"input_transform_{a}", axis.transform.input_matrix)}
% endif
${matrix_function(f"output_transform_{a}", axis.transform.output_matrix)}
</%def>

<%def name="matrix_function(name, matrix)">
<% number = str if schedule.whole else dialect.number %>
INLINE void ${name}(const vec *restrict in, vec *restrict out, int stride) {
    (void)stride;
    % for i, row in enumerate(matrix):
        out[${Expr(i) * "stride"}] = ${linear_combination(row, number)};
    % endfor
}
</%def>
