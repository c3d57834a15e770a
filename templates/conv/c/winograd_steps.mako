## The steps of Winograd's algorithm, for both of its schedules. Here a phase's live points are its taps.
<%namespace name="words" file="arithmetic.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="inputs" file="patch.mako"/>
<%namespace name="outputs" file="output.mako"/>
<%
    shape, patch = design.shape, design.patch
    axes = {"y": (shape.y, design.y, patch.y, patch.row_pitch), "x": (shape.x, design.x, patch.x, patch.pitch)}
    tile = [(m, v) for m in range(design.cells) for v in range(design.vectors)]

    def combination(row):
        """Σ row[i]·in[i], from a term that needs no multiplication if there is one."""
        terms = sorted(((c, f"in[{i}]") for i, c in enumerate(row) if c), key=lambda term: term[0] != 1)
        text = " ".join(f"{'-' if c < 0 else '+'} {name if abs(c) == 1 else f'{dialect.number(abs(c))} * {name}'}" for c, name in terms)
        return text.removeprefix("+ ")
%>
${words.vocabulary()}
${inputs.sizes()}
enum {
    CELLS = ${design.cells}, /* the register tile is CELLS blocks by PANEL */
    BLOCK_Y = ${design.y.outputs}, POINTS_Y = ${design.y.points}, SPACING_Y = ${design.y.spacing},
    BLOCK_X = ${design.x.outputs}, POINTS_X = ${design.x.points}, SPACING_X = ${design.x.spacing},
    MOST_BLOCKS = ${design.blocks}, INPUT_PITCH = ${design.input_pitch}, INPUT_PLANE = ${design.input_plane}, PRODUCT_PLANE = ${design.product_plane},
};
${panels.layout()}

% for name, (axis, transform, window, pitch) in axes.items():
/* Along ${name}: each phase's live points; where a block's inputs lie in the patch; each phase's place in the
 * kernel for each offset, or -1; and the three transforms. */
${words.table(f"{name}_point", (point for live in transform.live for point in live))}
% if transform.outputs == 1:
${words.table(f"{name}_place", (window.positions[offset] * pitch for offset in axis.offsets))}
% else:
${words.table(f"{name}_place", (i * transform.spacing * pitch for i in range(transform.points)))}
% endif
${words.table(f"{name}_kernel", (dict(tap[::-1] for tap in phase).get(offset, -1) for phase in axis.phases for offset in axis.offsets))}
enum { OFFSETS_${name.upper()} = ${len(axis.offsets)} };
static const float ${name}_weighting[][OFFSETS_${name.upper()}] = {
% for row in transform.weight_matrix:
    {${", ".join(map(dialect.number, row))}},
% endfor
};
% for role, matrix in (("input", transform.input_matrix), ("output", transform.output_matrix)):
INLINE void ${role}_transform_${name}(const vfloat *restrict in, vfloat *restrict out, int stride) {
% for i, row in enumerate(matrix):
    out[${i} * stride] = ${combination(row)};
% endfor
}
% endfor

% endfor
${dialect.begin("pack")}
    const int group = (int)(task / STRIPS), strip = (int)(task % STRIPS), py = strip % PHASES_Y;
    word *step_panel = packed + strip_at(group, strip);
    for (int px = 0; px < STEPS; step_panel += step_size(py, px++))
        for (int k = 0; k < DEPTH; k++)
            for (int first = 0; first < PANEL; first += LANES) {
                vfloat taps[OFFSETS_Y][OFFSETS_X];
                for (int i = 0; i < OFFSETS_Y; i++)
                    for (int j = 0; j < OFFSETS_X; j++) {
                        const int ky = y_kernel[py * OFFSETS_Y + i], kx = x_kernel[px * OFFSETS_X + j];
                        float lanes[LANES];
                        for (int lane = 0, output = strip / PHASES_Y * PANEL + first; lane < LANES; lane++, output++)
                            lanes[lane] = ky < 0 || kx < 0 || output >= GROUP_OUTPUTS ? 0 : weight_word(weights, group, output, k, ky, kx, 0);
                        taps[i][j] = load(lanes);
                    }
                word *to = step_panel + k * PANEL + first;
                for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
                    for (int tx = x_first[px]; tx < x_first[px + 1]; tx++, to += DEPTH * PANEL) {
                        vfloat sum = {0};
                        for (int i = 0; i < OFFSETS_Y; i++)
                            for (int j = 0; j < OFFSETS_X; j++) sum += y_weighting[y_point[ty]][i] * x_weighting[x_point[tx]][j] * taps[i][j];
                        store(to, sum);
                    }
            }
}

${inputs.staging(patch)}
${outputs.writing()}
% if design.planar_output:
${outputs.transposing()}
% endif

/* A block's first cell, within the tile. */
struct block { int image, row, column; };

/* Transforms the patch's channels of one block into to[point][channel]. */
static __attribute__((noinline)) void transform_inputs(const float *restrict patch, struct block block, float *restrict to) {
    patch += block.image * PATCH_IMAGE + block.row * PATCH_ROW + block.column * PATCH_PITCH;
    for (int w = 0; w < PATCH_WORDS; w += LANES) {
        vfloat line[MAX(POINTS_Y, POINTS_X)], half[POINTS_Y][POINTS_X];
        for (int j = 0; j < POINTS_X; j++) {
#pragma GCC unroll 8
            for (int i = 0; i < POINTS_Y; i++) line[i] = load(patch + y_place[i] + x_place[j] + w);
            input_transform_y(line, &half[0][0] + j, POINTS_X);
        }
        for (int i = 0; i < POINTS_Y; i++) {
            input_transform_x(half[i], line, 1);
#pragma GCC unroll 8
            for (int j = 0; j < POINTS_X; j++) store(to + (i * POINTS_X + j) * INPUT_PLANE + w, line[j]);
        }
    }
}

/* One point's products for all blocks, a register tile at a time. The next call's weights are `to_next` away. */
static __attribute__((noinline)) void multiply(const float *inputs, int blocks, const float *weights, ptrdiff_t to_next, float *restrict products${", EPILOGUE_PARAMETERS, ptrdiff_t first, const int **wanted" if design.fetched_cells else ""}) {
    uintptr_t ahead = (uintptr_t)weights + to_next * sizeof *weights;
    for (int block = 0; block < blocks; block += CELLS, inputs += CELLS * INPUT_PITCH, products += CELLS * PANEL) {
    const float *panel = weights;
% if design.fetched_cells:
    /* A few cells' residuals at a time, for a core drops the prefetches that find its queue full. */
    for (int i = 0; i < ${design.fetched_cells}; i++, ++*wanted)
        for (int c = 0; c < PANEL; c += 64 / sizeof *y) fetch_residuals(EPILOGUE, first + **wanted + c);
% endif
% for m, v in tile:
    vfloat sum${m}_${v} = {0};
% endfor
${words.accumulate(design.depth, "(inputs + {m} * INPUT_PITCH)", design.slots // design.cells)}\
% for m, v in tile:
    store(products + ${m * design.panel + v * design.lanes}, sum${m}_${v});
% endfor
    }
    (void)ahead;
}

/* The sums of a block's cells in one phase, for one vector of channels. plane[] locates each point's products. */
INLINE void transform_products(const float *restrict products, const int *restrict plane, vfloat cells[BLOCK_Y][BLOCK_X]) {
    vfloat line[POINTS_Y], half[BLOCK_Y][POINTS_X];
    for (int j = 0; j < POINTS_X; j++) {
#pragma GCC unroll 8
        for (int i = 0; i < POINTS_Y; i++) line[i] = load(products + plane[i * POINTS_X + j]);
        output_transform_y(line, &half[0][0] + j, POINTS_X);
    }
    for (int i = 0; i < BLOCK_Y; i++) output_transform_x(half[i], cells[i], 1);
}

INLINE int list_blocks(struct tile tile, struct block blocks[MOST_BLOCKS]) {
    int count = 0;
    for (int n = 0; n < tile.images; n++)
        for (int i = 0; i < tile.rows; i++)
            for (int j = 0; j < tile.columns && i % (BLOCK_Y * SPACING_Y) < SPACING_Y; j++)
                if (j % (BLOCK_X * SPACING_X) < SPACING_X) blocks[count++] = (struct block){n, i, j};
    return count;
}

/* Finishes one step of a strip from its products: the live points' planes from `first` on, and a plane of zeros at 0. */
static __attribute__((noinline)) void finish_step(
    EPILOGUE_PARAMETERS, struct tile tile, const struct block *blocks, int count, int group, int strip, int px,
    const float *restrict products, int first${", float *restrict sums" if design.planar_output else ""}) {
    const int py = strip % PHASES_Y, within = strip / PHASES_Y * PANEL;
    const int channel = group * GROUP_OUTPUTS + within, channels = MIN(PANEL, GROUP_OUTPUTS - within);
    int plane[POINTS_Y * POINTS_X] = {0};
    for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
        for (int tx = x_first[px]; tx < x_first[px + 1]; tx++) plane[y_point[ty] * POINTS_X + x_point[tx]] = first++ * PRODUCT_PLANE;

    for (int b = 0; b < count; b++)
        for (int c = 0; c < channels; c += LANES) {
            vfloat cells[BLOCK_Y][BLOCK_X];
            transform_products(products + b * PANEL + c, plane, cells);
% if design.planar_output:
            const ptrdiff_t cell = (blocks[b].image * ${design.tile.rows} + blocks[b].row) * ${design.tile.columns} + blocks[b].column;
            for (int i = 0; i < BLOCK_Y; i++)
#pragma GCC unroll 8
                for (int j = 0; j < BLOCK_X; j++)
                    store(sums + ((cell + i * SPACING_Y * ${design.tile.columns} + j * SPACING_X) * PHASES_X + px) * PANEL + c, cells[i][j]);
% else:
            const ptrdiff_t top = (ptrdiff_t)(tile.row + blocks[b].row) * PHASES_Y + py - SHIFT_Y;
            const ptrdiff_t left = (ptrdiff_t)(tile.column + blocks[b].column) * PHASES_X + px - SHIFT_X;
            for (int i = 0; i < BLOCK_Y; i++)
                for (int j = 0; j < BLOCK_X; j++) {
                    const ptrdiff_t oy = top + i * SPACING_Y * PHASES_Y, ox = left + j * SPACING_X * PHASES_X;
                    if (oy < 0 || oy >= OUT_HEIGHT || ox < 0 || ox >= OUT_WIDTH) continue;
                    const ptrdiff_t at = output_at(tile.image + blocks[b].image, channel + c, oy, ox);
% if not design.stream:
                    /* The next panel of channels goes here. */
                    __builtin_prefetch((const void *)((uintptr_t)(y + at) + PANEL * sizeof *y), 1, 2);
% endif
                    emit(EPILOGUE, at, channel + c, cells[i][j], ${"LANES" if shape.out_channels % design.lanes == 0 else "channels - c"});
                }
% endif
        }
% if design.planar_output:
    if (px < STEPS - 1) return;
    for (int n = 0; n < tile.images; n++)
        for (int i = 0; i < tile.rows; i++)
            write_planes(EPILOGUE, tile.image + n, channel, channels, (ptrdiff_t)(tile.row + i) * PHASES_Y + py - SHIFT_Y, (ptrdiff_t)tile.column * PHASES_X - SHIFT_X,
                         sums + (ptrdiff_t)(n * ${design.tile.rows} + i) * ${design.tile.columns} * PHASES_X * PANEL, tile.columns * PHASES_X);
% endif
}
