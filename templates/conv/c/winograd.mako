## Winograd's algorithm, with one task for each tile. gen/conv/c/winograd.py gives the idea and the terms.
## winograd/steps.mako defines the three steps, and describes these three strategies.
<%namespace name="output" file="${context['schedule'].output_file}"/>
<%namespace name="residuals" file="${context['schedule'].residuals_file}"/>
<%namespace name="depth" file="${context['schedule'].depth_file}"/>
<%include file="winograd/steps.mako"/>

/* One task: some slices of one group, for one tile of positions. */
${dialect.begin("convolve")}
    const struct tile tile = tile_of(SIZES, task);
    const int group = tile.part / PARTS, first_slice = tile.part % PARTS * TASK_SLICES;
    struct block blocks[PATCH_BLOCKS];
    const int listed = list_blocks(tile, blocks);
    const int halo = listed / (tile.images + HALO_IMAGES) * HALO_IMAGES, count = listed - halo;

    /* Transform the inputs, a patch of channels at a time. The spare rows of the last register tile repeat the last
     * block: stale numbers there could be subnormal, which is slow. */
    for (int k = 0; k < INPUT_DEPTH; k += PATCH_DEPTH) {
        fill_patch(SIZES, patch, INPUT, tile, group * GROUP_INPUTS + k * LANE_CHANNELS, INPUT_ZERO_POINT);
        for (int b = 0; b < listed || (b - halo) % MR; b++)
            transform_inputs(SIZES, patch, blocks[MIN(b, listed - 1)], transformed + b * INPUT_PITCH + k);
    }

    /* Plane 0 of the products holds zeros, for the points that are not live. */
    memset(products, 0, PRODUCT_PLANE * sizeof *products);
    ${residuals.begin_task()}

    /* For each panel, multiply at each live point into a plane of its own, and then finish the panel's outputs. */
    const scalar *weights = packed + slice_at(group, first_slice);
    for (int slice = first_slice; slice < MIN(SLICES, first_slice + TASK_SLICES); slice++)
        for (int py = slice % ROW_PHASES, px = 0; px < PHASES_X; px++) {
            scalar *plane = products;
            ${residuals.begin_panel()}
            for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
                for (int tx = x_first[px]; tx < x_first[px + 1]; tx++, weights += DEPTH * NR) {
                    plane += PRODUCT_PLANE;
                    const scalar *inputs = transformed + (y_point[ty] * POINTS_X + x_point[tx]) * INPUT_PLANE;
                    multiply(
                        SIZES, inputs, count, weights, DEPTH * NR, plane${depth.arguments()}${residuals.arguments()});
                }
            finish_panel(SIZES, EPILOGUE, tile, blocks, count, group, slice, px, products, 1${output.arguments()});
        }
    finish_stores();
}
