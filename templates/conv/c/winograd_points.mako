## Winograd's algorithm in three launches, one for each step of winograd/steps.mako. See gen/conv/c/winograd_points.py.
<%! from kernelwright.gen.dialects.simd import listed %>
<%namespace name="output" file="${context['schedule'].output_file}"/>
<%include file="winograd/steps.mako"/>

/* All threads share the planes. Each has PLANE_BLOCKS rows: TILE_PITCH for each tile, and a few spare ones. */
${dialect.constants(
    TILES=schedule.division.tiles.size, TILE_PITCH=schedule.tile_pitch, PLANE_BLOCKS=schedule.plane_blocks)}

/* Launch 1. A task transforms one tile's inputs, for one patch of channels. */
${dialect.begin("transform")}
    const struct tile tile = tile_of(SIZES, task);
    const int k = tile.part * PATCH_DEPTH, first = (int)(task % TILES) * TILE_PITCH;
    const int rows = task % TILES == TILES - 1 ? PLANE_BLOCKS - first : TILE_PITCH;
    struct block blocks[PATCH_BLOCKS];
    const int count = list_blocks(tile, blocks);
    fill_patch(SIZES, patch, INPUT, tile, k * LANE_CHANNELS, INPUT_ZERO_POINT);

    /* Spare rows repeat the last block: stale numbers there could be subnormal, which is slow. */
    for (int b = 0; b < rows; b++)
        transform_inputs(SIZES, patch, blocks[MIN(b, count - 1)], transformed + (first + b) * INPUT_PITCH + k);

    /* Plane 0 of the products holds zeros, for the points that are not live. */
    if (k == 0) memset(products + first * NR, 0, rows * NR * sizeof *products);
}

/* A block of NR output channels has TAPS taps: the live points of all phases. Sorted by point, these are each tap's
 * point and its index in the packed weights. */
enum { TAPS = ${schedule.taps}, TASK_CHANNEL_BLOCKS = ${schedule.task_channel_blocks} };
static const int tap_point[] = {${listed(sorted(schedule.tap_points))}};
static const int tap_index[] = {${listed(schedule.taps_by_point)}};

/* Launch 2. A task multiplies the whole image at one tap, for some blocks of channels. */
${dialect.begin("multiply_point")}
    enum { SHARES = (CHANNEL_BLOCKS + TASK_CHANNEL_BLOCKS - 1) / TASK_CHANNEL_BLOCKS };
    const int tap = (int)(task / SHARES), first = (int)(task % SHARES) * TASK_CHANNEL_BLOCKS;
    for (int block = first; block < MIN(CHANNEL_BLOCKS, first + TASK_CHANNEL_BLOCKS); block++) {
        const ptrdiff_t index = (ptrdiff_t)block * TAPS + tap_index[tap];
        multiply(
            SIZES, transformed + tap_point[tap] * INPUT_PLANE, PLANE_BLOCKS, packed + index * DEPTH * NR,
            (ptrdiff_t)TAPS * DEPTH * NR, products + (1 + index) * PRODUCT_PLANE);
    }
}

/* Launch 3. A task finishes one tile's outputs in one slice. The planes lie in the order of the packed taps. */
${dialect.begin("finish")}
    const struct tile tile = tile_of(SIZES, task);
    const int slice = tile.part;
    struct block blocks[PATCH_BLOCKS];
    const int count = list_blocks(tile, blocks);
    ptrdiff_t at = slice_at(0, slice);
    for (int px = 0; px < PHASES_X; at += panel_size(slice % ROW_PHASES, px++))
        finish_panel(
            SIZES, EPILOGUE, tile, blocks, count, 0, slice, px,
            products + task % TILES * TILE_PITCH * NR, 1 + (int)(at / (DEPTH * NR))${output.arguments()});
}
