## Winograd's algorithm, a tile to a task. See gen/conv/c/winograd.py.
<%include file="winograd_steps.mako"/>

${dialect.begin("convolve")}
    const struct tile tile = locate(task);
    const int group = tile.part / PARTS, first_strip = tile.part % PARTS * TASK_STRIPS;
    struct block blocks[MOST_BLOCKS];
    const int count = list_blocks(tile, blocks);

    for (int channel = 0; channel < GROUP_INPUTS; channel += PATCH_WORDS) {
        stage(patch, x, tile, group * GROUP_INPUTS + channel, 0);
        /* The last register tile is filled up with the last block: stale numbers could be slow subnormals. */
        for (int b = 0; b < count || b % CELLS; b++) transform_inputs(patch, blocks[MIN(b, count - 1)], transformed + b * INPUT_PITCH + channel);
    }
    memset(products, 0, PRODUCT_PLANE * sizeof *products);

% if design.fetched_cells:
    /* Each cell's place in the output, from the first one's. Spare entries repeat the first. */
    int cell_at[${design.fetched_cells * design.blocks // design.cells * design.most_live}] = {0}, *next = cell_at;
    for (int n = 0; n < tile.images; n++)
        for (int i = 0; i < tile.rows; i++)
            for (int j = 0; j < tile.columns; j++) *next++ = (int)output_at(n, 0, i * PHASES_Y, j * PHASES_X);
% endif

    const float *panel = packed + strip_at(group, first_strip);
    for (int strip = first_strip; strip < MIN(STRIPS, first_strip + TASK_STRIPS); strip++)
        for (int py = strip % PHASES_Y, px = 0; px < STEPS; px++) {
            float *plane = products;
% if design.fetched_cells:
            const int *wanted = cell_at;
            const ptrdiff_t first = output_at(tile.image, group * GROUP_OUTPUTS + strip / PHASES_Y * PANEL, (ptrdiff_t)tile.row * PHASES_Y + py - SHIFT_Y, (ptrdiff_t)tile.column * PHASES_X + px - SHIFT_X);
% endif
            for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
                for (int tx = x_first[px]; tx < x_first[px + 1]; tx++, panel += DEPTH * PANEL)
                    multiply(transformed + (y_point[ty] * POINTS_X + x_point[tx]) * INPUT_PLANE, count, panel, DEPTH * PANEL, plane += PRODUCT_PLANE${", EPILOGUE, first, &wanted" if design.fetched_cells else ""});
            finish_step(EPILOGUE, tile, blocks, count, group, strip, px, products, 1${", sums" if design.planar_output else ""});
        }
% if design.stream:
    stream_fence();
% endif
}
