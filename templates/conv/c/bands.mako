## A depthwise block in one pass. gen/conv/c/bands.py gives the idea and the terms, and `schedule` is its BandsSchedule.
## Above this template's text come bands/vocabulary.mako and the microkernels, bands/expand.mako and project.mako.
## Start at `convolve`, near the end: it is one task.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="packing" file="bands/packing.mako"/>
<%namespace name="ring" file="bands/ring.mako"/>

## The strategies, under bands/.
## Where the first stage reads: from a patch (input_patch), or from x itself (input_in_place).
<%namespace name="source" file="${context['schedule'].input_file}"/>
## How the ring is filled: by expanding, or by copying.
<%namespace name="first_stage" file="${context['schedule'].first_stage_file}"/>
## Where the filtered values go: into y (output_filtered), or through the project stage (output_projected).
<%namespace name="output" file="${context['schedule'].output_file}"/>
<% run, shape = schedule.run, schedule.shape %>

/* A filter has TAPS_Y by TAPS_X taps. A run is RUN neighbouring positions. */
enum {
    TAPS_Y = ${shape.y.taps}, FIRST_DY = ${shape.y.offsets[0]}, LAST_DY = ${shape.y.offsets[-1]},
    TAPS_X = ${shape.x.taps}, FIRST_DX = ${shape.x.offsets[0]}, LAST_DX = ${shape.x.offsets[-1]},
    DILATION_Y = ${problem.dilation[0]}, X_CHANNELS = ${problem.input[1]},
    RUN = ${run.positions}, WHOLE_RUNS = ${int(schedule.whole_runs)},
};
${packing.layout()}
${packing.packing()}
${ring.functions()}
${source.functions()}
${ring.listing()}
${output.functions()}

/* Filters one chunk, from `channel` on, for `columns` positions of the output row `oy`. */
NOINLINE void filter_row(
    SIZES_PARAMETER, const scalar *restrict ring, const scalar *filter, int first_row, int oy, int columns, int channel,
    ${output.parameters()}) {
    /* List the rows of taps that read more than padding. */
    struct { int inputs, weights; } rows[TAPS_Y];
    int needed = 0;
    for (int ky = 0; ky < TAPS_Y; ky++) {
        const ptrdiff_t iy = INPUT_Y(oy) + FIRST_DY + ky * DILATION_Y;
        if (iy < 0 || iy >= IN_HEIGHT) continue;
        rows[needed].inputs = (int)((unsigned)(iy - first_row) % RING_ROWS) * RING_PITCH;
        rows[needed++].weights = (FILTER_ROWS - (TAPS_Y - ky) * TAPS_X) * LANES;
    }

    for (int c = 0; c < CHUNK; c += LANES, filter += FILTER_ROWS * LANES) {
        ${output.begin_vector()}
        for (ptrdiff_t j = 0; j < columns; j += RUN) {
            % for out in range(run.outputs):
                vec sum${out} = ${output.start()};
            % endfor
            #pragma GCC unroll 1
            for (int row = 0; row < needed; row++) {
                const scalar *from = ring + rows[row].inputs + j * STEP_X * CHUNK + c;
                % for kx in range(shape.x.taps):
                    const vec w${kx} = load_vec(${Expr("filter + rows[row].weights") + kx * schedule.lanes});
                % endfor

                /* Load each input once, and add it to every sum that needs it. */
                % for offset, uses in run.uses.items():
                    <% column = offset - shape.x.offsets[0] %>
                    const vec x${column} = load_vec(${Expr("from") + Expr("CHUNK") * column});
                    % for out, kx in uses:
                        sum${out} = multiply_add(sum${out}, x${column}, w${kx});
                    % endfor
                % endfor
            }
            % for out in range(run.outputs):
                ${output.store(out)}
            % endfor
        }
    }
}

/* One task: some chunks of one tile. */
${dialect.begin("convolve")}
    const struct tile tile = tile_of(SIZES, task);
    const struct region region = region_of(SIZES, tile);
    const int first_chunk = tile.part * TASK_CHUNKS, end_chunk = MIN(CHUNKS, first_chunk + TASK_CHUNKS);
    int band_start[BANDS + 1];
    list_pixels(SIZES, input_at, ring_at, band_start, tile, region);
    clear_padding(ring, region);
    ${source.begin_task()}

    for (int chunk = first_chunk; chunk < end_chunk; chunk++) {
        const int channel = chunk * CHUNK;
        const scalar *weights = packed + (ptrdiff_t)chunk * CHUNK_SCALARS;
        uintptr_t ahead = (uintptr_t)(weights + CHUNK_SCALARS);
        for (int band = 0; band * BAND < tile.rows; band++) {
            const int row = tile.row + band * BAND, rows = MIN(BAND, tile.rows - band * BAND);

            /* Bring the rows that this band is the first to read into the ring. */
            ${first_stage.fill_ring()}

            for (int i = 0; i < rows; i++)
                filter_row(
                    SIZES, ring, weights + EXPAND_ROWS * CHUNK, region.row, row + i, tile.columns, channel,
                    ${output.arguments()});
            ${output.end_band()}
        }
    }
}

${output.launches()}
