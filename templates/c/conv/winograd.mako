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

    const float *panel = packed + strip_at(group, first_strip);
    for (int strip = first_strip; strip < MIN(STRIPS, first_strip + TASK_STRIPS); strip++)
        for (int py = strip % PHASES_Y, px = 0; px < STEPS; px++) {
            float *plane = products;
            for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
                for (int tx = x_first[px]; tx < x_first[px + 1]; tx++, panel += DEPTH * PANEL)
                    multiply(transformed + (y_point[ty] * POINTS_X + x_point[tx]) * INPUT_PLANE, count, panel, DEPTH * PANEL, plane += PRODUCT_PLANE);
            finish_step(EPILOGUE, tile, blocks, count, group, strip, px, products, 1${", sums" if design.planar_output else ""});
        }
% if design.stream:
    stream_fence();
% endif
}
