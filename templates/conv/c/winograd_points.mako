## Winograd's algorithm in three passes over all tiles. See gen/conv/c/winograd_points.py.
<%namespace name="words" file="arithmetic.mako"/>
<%include file="winograd_steps.mako"/>

/* Each tile has MOST_BLOCKS of the slots in a plane. */
enum { TILES = ${design.tiles.size}, SLOTS = ${design.slots}, TASK_PANELS = ${design.task_panels} };

/* One tile's inputs, in one chunk of channels. */
${dialect.begin("transform")}
    const struct tile tile = locate(task);
    const int channel = tile.part * PATCH_WORDS, first = (int)(task % TILES) * MOST_BLOCKS;
    const int slots = task % TILES == TILES - 1 ? SLOTS - first : MOST_BLOCKS;
    struct block blocks[MOST_BLOCKS];
    const int count = list_blocks(tile, blocks);
    stage(patch, x, tile, channel, 0);
    /* Spare slots get the last block: stale numbers could be slow subnormals. */
    for (int b = 0; b < slots; b++) transform_inputs(patch, blocks[MIN(b, count - 1)], transformed + (first + b) * INPUT_PITCH + channel);
    if (channel == 0) memset(products + first * PANEL, 0, slots * PANEL * sizeof *products);
}

/* For each live point of each phase, in the order of the points: that point, and its place among a panel's taps. */
${words.table("tap_point", (point for point, _ in design.taps_by_point))}
${words.table("tap_index", (index for _, index in design.taps_by_point))}

/* One of those, over all slots, for some panels. */
${dialect.begin("multiply_point")}
    enum { TAPS = ${len(design.taps_by_point)}, SHARES = (PANELS + TASK_PANELS - 1) / TASK_PANELS };
    const int tap = (int)(task / SHARES), first = (int)(task % SHARES) * TASK_PANELS;
    for (int panel = first; panel < MIN(PANELS, first + TASK_PANELS); panel++) {
        const ptrdiff_t index = (ptrdiff_t)panel * TAPS + tap_index[tap];
        multiply(transformed + tap_point[tap] * INPUT_PLANE, SLOTS, packed + index * DEPTH * PANEL, (ptrdiff_t)TAPS * DEPTH * PANEL, products + (1 + index) * PRODUCT_PLANE);
    }
}

/* One tile's outputs, in one strip. */
${dialect.begin("finish")}
    const struct tile tile = locate(task);
    const int strip = tile.part;
    struct block blocks[MOST_BLOCKS];
    const int count = list_blocks(tile, blocks);
    ptrdiff_t at = strip_at(0, strip);
    for (int px = 0; px < STEPS; at += step_size(strip % PHASES_Y, px++))
        finish_step(EPILOGUE, tile, blocks, count, 0, strip, px, products + task % TILES * MOST_BLOCKS * PANEL, 1 + (int)(at / (DEPTH * PANEL))${", sums" if design.planar_output else ""});
}
