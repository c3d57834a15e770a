## A convolution whose weights pass by in blocks. gen/conv/c/streamed.py gives the idea and the terms.
<%!
    from kernelwright.gen.conv.c.streamed import LINE
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>
<%namespace name="arithmetic" file="arithmetic.mako"/>
<%namespace name="task" file="task.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="register_tile" file="register_tile.mako"/>
<%namespace name="output" file="output.mako"/>
## Where the microkernel reads, under streamed/: from x itself (input_in_place), or from a patch (input_patch).
<%namespace name="source" file="${context['schedule'].input_file}"/>
${arithmetic.vocabulary()}
${task.sizes()}
${panels.layout()}

/* A chunk is CHUNK input channels, in cache lines of LINE. A slice's sums are [POSITIONS + 1][NR]. */
enum { MR = ${schedule.mr}, CHUNK = ${schedule.chunk}, LINE = ${LINE}, POSITIONS = ${schedule.tile.size} };
enum { TAPS_X = ${schedule.shape.x.taps}, TAPS = ${schedule.taps}, SLICE_SUMS = (POSITIONS + 1) * NR };
static const int y_offset[] = {${listed(schedule.all_y_taps, "{0.dy}")}};
static const int x_offset[] = {${listed(schedule.all_x_taps)}};
${source.functions()}
${output.writing()}

/* Within a slice, the weights are in blocks rather than panels: [chunk][tap][input channel][NR]. */
INLINE ptrdiff_t block_at(int slice, int channel) { return slice_at(0, slice) + (ptrdiff_t)channel * TAPS * NR; }

/* Packs one slice. */
${dialect.begin("pack")}
    const int slice = (int)task, first = slice_channel(slice);
    scalar *to = packed + block_at(slice, 0);
    for (int channel = 0; channel < DEPTH; channel += CHUNK)
        for (int tap = 0; tap < TAPS; tap++)
            for (int k = channel; k < MIN(DEPTH, channel + CHUNK); k++)
                for (int j = first; j < first + NR; j++)
                    *to++ = j < OUT_CHANNELS ? weight_scalar(weights, 0, j, k, tap / TAPS_X, tap % TAPS_X, 0) : 0;
}

/* The positions at which a tap reads inside the image: where their inputs are, and their sums in a slice's.
 * The last register tile is filled up with rows whose sums nothing reads. */
struct list { int count, input_at[POSITIONS + MR]; uint16_t position[POSITIONS + MR]; };

INLINE void list_positions(SIZES_PARAMETER, struct list *list, struct tile tile, int tap) {
    int count = 0;
    for (int n = 0; n < tile.images; n++)
        for (int i = 0; i < tile.rows; i++) {
            const ptrdiff_t iy = INPUT_Y(tile.row + i) + y_offset[tap / TAPS_X];
            if (iy < 0 || iy >= IN_HEIGHT) continue;
            for (int j = 0; j < tile.columns; j++) {
                const ptrdiff_t ix = INPUT_X(tile.column + j) + x_offset[tap % TAPS_X];
                if (ix < 0 || ix >= IN_WIDTH) continue;
                list->input_at[count] = input_of(SIZES, tile, n, i, j, tap / TAPS_X, tap % TAPS_X);
                list->position[count++] = (uint16_t)((n * tile.rows + i) * tile.columns + j);
            }
        }
    for (; count % MR; count++) list->input_at[count] = list->input_at[0], list->position[count] = POSITIONS;
    list->count = count;
}

/* The microkernel: adds the products of one tap and `depth` input channels to the sums of MR positions. It prefetches
 * weights from `ahead` on, and returns where it stopped. */
NOINLINE uintptr_t multiply(
    scalar *restrict sums, const uint16_t *position, const scalar *inputs, const int *input_at,
    const scalar *weights, int depth, uintptr_t ahead) {
    % for m in range(schedule.mr):
        const scalar *position${m} = inputs + input_at[${m}];
    % endfor
    % for m, v in schedule.sums:
        vec sum${m}_${v} = load_vec(${Expr(f"sums + position[{m}] * NR") + v * schedule.lanes});
    % endfor
    for (ptrdiff_t line = 0; line < depth; line += LINE) {
        % for m in range(schedule.mr):
            ${source.prefetch(m)}
        % endfor
        ${register_tile.accumulate(row="(position{m} + line)")}
    }
    % for m, v in schedule.sums:
        store_vec(${Expr(f"sums + position[{m}] * NR") + v * schedule.lanes}, sum${m}_${v});
    % endfor
    return ahead;
}

/* Passes a slice's finished sums through the epilogue. */
INLINE void write_slice(SIZES_PARAMETER, EPILOGUE_PARAMETERS, struct tile tile, int slice, const scalar *sums) {
    const int first = slice_channel(slice), channels = MIN(NR, OUT_CHANNELS - first);
    for (int n = 0; n < tile.images; n++)
        for (int i = tile.row; i < tile.row + tile.rows; i++)
            for (int j = tile.column; j < tile.column + tile.columns; j++, sums += NR) {
                const ptrdiff_t at = output_at(SIZES, BATCH_INDEX(n), first, 0, i, j);
                for (int c = 0; c < channels; c += LANES) {
                    const int count = ${output.lanes_to_write("channels - c")};
                    write_vector(EPILOGUE, at + c, first + c, load_vec(sums + c), count);
                }
            }
}

/* One task: some slices, for one tile of positions. */
${dialect.begin("convolve")}
    const struct tile tile = tile_of(SIZES, task);
    const int first_slice = tile.part * TASK_SLICES, end_slice = MIN(SLICES, first_slice + TASK_SLICES);
    struct list lists[TAPS];
    for (int tap = 0; tap < TAPS; tap++) list_positions(SIZES, &lists[tap], tile, tap);

    for (int channel = 0; channel < DEPTH; channel += CHUNK) {
        const int depth = MIN(CHUNK, DEPTH - channel), is_last = channel + depth == DEPTH;
        ${source.begin_chunk()}
        for (int slice = first_slice; slice < end_slice; slice++) {
            scalar *slice_sums = sums + (slice - first_slice) * SLICE_SUMS;
            if (channel == 0) memset(slice_sums, 0, SLICE_SUMS * sizeof *sums);

            /* After the task's last block comes the first of the next part, which this thread probably takes. */
            const int wraps = slice + 1 == end_slice && !is_last;
            const ptrdiff_t next = wraps ? block_at(first_slice, channel + CHUNK) :
                block_at(slice + 1, slice + 1 < end_slice ? channel : 0);
            uintptr_t ahead = (uintptr_t)packed + sizeof *packed * next;

            const scalar *weights = packed + block_at(slice, channel);
            for (const struct list *list = lists; list < lists + TAPS; list++, weights += depth * NR)
                for (int p = 0; p < list->count; p += MR)
                    ahead = multiply(slice_sums, list->position + p, inputs, list->input_at + p, weights, depth, ahead);
            if (is_last) write_slice(SIZES, EPILOGUE, tile, slice, slice_sums);
        }
    }
}
