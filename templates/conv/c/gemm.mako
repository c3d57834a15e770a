## Implicit GEMM, and depthwise convolution on the same loops. See gen/conv/c/gemm.py.
<%namespace name="words" file="arithmetic.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="inputs" file="patch.mako"/>
<%namespace name="outputs" file="output.mako"/>
<%
    shape, patch = design.shape, design.patch
    tile = [(m, v) for m in range(design.cells) for v in range(design.vectors)]
    skips = design.live_share < 1
    if design.in_place:
        column_pitch, row_pitch = problem.input[1], shape.x.inputs * problem.input[1]
        y_place = lambda offset: offset * row_pitch
        x_place = lambda offset: offset * column_pitch
    else:
        y_place = lambda offset: patch.y.positions[offset] * patch.row_pitch
        x_place = lambda offset: patch.x.positions[offset] * patch.pitch
%>
${words.vocabulary()}
${inputs.sizes()}
enum { CELLS = ${design.cells} }; /* the register tile is CELLS by PANEL */
${panels.layout()}
${panels.packing()}

/* Where each tap finds its inputs. */
${words.table("y_place", (y_place(tap.offset) for phase in shape.y.phases for tap in phase))}
${words.table("x_place", (x_place(offset) for step in design.steps for offset in step))}
% if skips:
${words.table("y_offset", (tap.offset for phase in shape.y.phases for tap in phase))}
${words.table("x_offset", (offset for step in design.steps for offset in step))}

/* A bit for each tap along an axis: whether it meets an input, rather than padding, for some cell. */
struct live { uint32_t y, x; };

INLINE uint32_t taps_inside(const int *offsets, int taps, ptrdiff_t from, ptrdiff_t inputs) {
    uint32_t bits = 0;
    for (int tap = 0; tap < taps; tap++) bits |= (uint32_t)(from + offsets[tap] >= 0 && from + offsets[tap] < inputs) << tap;
    return bits;
}
% endif

% if not design.in_place:
${inputs.staging(patch)}
% endif
% if design.lookahead:
<%
    lines = ceil_div(shape.x.reach(design.tile.columns) * problem.input[1] * (problem.inputs[0].nbytes // problem.inputs[0].size), 64) + 1
    total = shape.y.reach(design.tile.rows) * lines
    calls = design.task_strips * len(design.steps) * ceil_div(design.tile.size, design.cells)
%>
/* Fetches a register tile's share of the next task's inputs, after `done` cache lines. Returns the new count. */
INLINE size_t look_ahead(uintptr_t first, size_t done) {
    for (int i = 0; i < ${min(16, ceil_div(total, calls))} && done < ${total}; i++, done++)
        __builtin_prefetch((const void *)(first + done / ${lines} * IN_WIDTH * IN_CHANNELS * sizeof(element) + done % ${lines} * 64), 0, 2);
    return done;
}
% endif
${outputs.writing()}
% if design.planar_output:
${outputs.transposing()}
% endif

/* One register tile: all taps of a step for CELLS cells. Returns how far it has prefetched. */
static __attribute__((noinline)) uintptr_t multiply(
    const word *inputs, const int *cell_place, ${"struct live live, " if skips else ""}const word *panel, ${"const word *start, " if design.math.raw_bytes else ""}int py, int step, uintptr_t ahead, ${"const int *cell_at, ptrdiff_t from_cell, int channel, EPILOGUE_PARAMETERS" if design.direct else "word *restrict sums"}) {
% for m in range(design.cells):
    const word *cell${m} = inputs + cell_place[${m}];
% endfor
% for m, v in tile:
    vword sum${m}_${v} = ${f"load_words(start + {v * design.lanes})" if design.math.raw_bytes else "{0}"};
% endfor
    for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
    for (int tx = x_first[step]; tx < x_first[step + 1]; tx++) {
    const ptrdiff_t tap = y_place[ty] + x_place[tx];
% if skips:
    if (!(live.y >> ty & live.x >> tx & 1)) {
        panel += DEPTH * PANEL;
        continue;
    }
% endif
% if design.depthwise:
% for v in range(design.vectors):
    const vword w${v} = load_words(panel + ${v * design.lanes});
% endfor
% for m, v in tile:
    sum${m}_${v} = multiply_add(sum${m}_${v}, load_words(cell${m} + tap + ${v * design.lanes}), w${v});
% endfor
    panel += PANEL;
% else:
${words.accumulate(design.depth, "(cell{m} + tap)", ceil_div(design.tile.size, design.cells))}\
% endif
    }
% for m, v in tile:
% if design.direct:
    emit(EPILOGUE, cell_at[${m}] + from_cell + ${v * design.lanes}, channel + ${v * design.lanes}, sum${m}_${v}, LANES);
% else:
    store_words(sums + ${m * design.panel * (len(design.steps) if design.planar_output else 1) + v * design.lanes}, sum${m}_${v});
% endif
% endfor
    return ahead;
}

${dialect.begin("convolve")}
    enum { MOST_CELLS = ${round_up(design.tile.size, design.cells)} };
    const struct tile tile = locate(task);
    const int group = tile.part / PARTS, first_strip = tile.part % PARTS * TASK_STRIPS;
% if design.lookahead:
    const struct tile following = locate(task + 1);
    const ptrdiff_t next_row = (ptrdiff_t)following.image * IN_HEIGHT + following.row * STEP_Y + ${shape.y.offsets[0]};
    const uintptr_t next_inputs = (uintptr_t)x + sizeof *x * IN_CHANNELS * (next_row * IN_WIDTH + following.column * STEP_X + ${shape.x.offsets[0]});
    size_t fetched = 0;
% endif
% if design.in_place:
    const word *inputs = ${shape.source} + group * GROUP_INPUTS;
% else:
    stage(patch, ${shape.source}, tile, group * GROUP_INPUTS, ${"quant[0]" if problem.quantized else 0});
    const word *inputs = patch;
% endif

    /* Each cell's inputs${"" if design.planar_output else " and first output"}. The last register tile is filled up with the first cell. */
    int cell_place[MOST_CELLS], cells = 0;
% if skips:
    struct live live[MOST_CELLS / CELLS] = {{0, 0}};
% endif
% if design.direct:
    int cell_at[MOST_CELLS];
% elif not design.planar_output:
    struct { ptrdiff_t at; int oy, ox; } cell_output[MOST_CELLS];
% endif
    for (int n = 0; n < tile.images; n++)
        for (int i = 0; i < tile.rows; i++)
            for (int j = 0; j < tile.columns; j++, cells++) {
% if skips:
                live[cells / CELLS].y |= taps_inside(y_offset, y_first[PHASES_Y], (ptrdiff_t)(tile.row + i) * STEP_Y, IN_HEIGHT);
                live[cells / CELLS].x |= taps_inside(x_offset, x_first[STEPS], (ptrdiff_t)(tile.column + j) * STEP_X, IN_WIDTH);
% endif
% if design.in_place:
                cell_place[cells] = (((tile.image + n) * IN_HEIGHT + (tile.row + i) * STEP_Y) * IN_WIDTH + (tile.column + j) * STEP_X) * IN_CHANNELS;
% else:
                cell_place[cells] = n * PATCH_IMAGE + i * PATCH_ROW + j * PATCH_PITCH;
% endif
% if design.direct:
                cell_at[cells] = (int)output_at(tile.image + n, 0, (tile.row + i) * PHASES_Y, (tile.column + j) * PHASES_X);
% elif not design.planar_output:
                const int oy = (tile.row + i) * PHASES_Y - SHIFT_Y, ox = (tile.column + j) * PHASES_X - SHIFT_X;
                cell_output[cells].at = output_at(tile.image + n, 0, oy, ox), cell_output[cells].oy = oy, cell_output[cells].ox = ox;
% endif
            }
    for (int cell = cells; cell % CELLS; cell++) cell_place[cell] = cell ? cell_place[0] : 0${", cell_at[cell] = cell ? cell_at[0] : 0" if design.direct else ""};
% if skips and design.direct:
    /* Those copies write the first cell's outputs again, so they need its taps. */
    if (cells % CELLS) live[cells / CELLS].y |= live[0].y, live[cells / CELLS].x |= live[0].x;
% endif

    const word *panel = packed + strip_at(group, first_strip);
    for (int strip = first_strip; strip < MIN(STRIPS, first_strip + TASK_STRIPS); strip++) {
        const int py = strip % PHASES_Y;
% if not design.folded_panels:
        const int within = strip / PHASES_Y * PANEL, channel = group * GROUP_OUTPUTS + within;
% if not design.direct:
        const int channels = MIN(PANEL, MIN(GROUP_OUTPUTS - within, OUT_CHANNELS - channel));
% endif
% endif
        for (int step = 0; step < STEPS; step++) {
            const word *next = panel + step_size(py, step);
            uintptr_t ahead = (uintptr_t)next;
<%
    call = "ahead = multiply(inputs{}, cell_place + cell, {}panel, {}py, step, ahead, {{}});".format(
        " + within" if design.depthwise else "",
        "live[cell / CELLS], " if skips else "",
        "starts + (((ptrdiff_t)group * STRIPS + strip) * STEPS + step) * PANEL, " if design.math.raw_bytes else "")
    if design.lookahead:
        call = "fetched = look_ahead(next_inputs, fetched), " + call
%>\
% if design.planar_output:
            for (int cell = 0; cell < cells; cell += CELLS)
                ${call.format("sums + ((ptrdiff_t)cell * STEPS + step) * PANEL")}
% elif design.direct:
            const ptrdiff_t from_cell = ((ptrdiff_t)py * OUT_WIDTH + step) * OUT_CHANNELS + channel;
            for (int cell = 0; cell < cells; cell += CELLS) {
% if not design.stream:
                for (int m = 0; m < CELLS; m++)
                    for (int j = 0; j < PANEL; j += 64 / sizeof *y) {
                        __builtin_prefetch(y + cell_at[cell + m] + from_cell + j, 1);
                        fetch_residuals(EPILOGUE, cell_at[cell + m] + from_cell + j);
                    }
% endif
                ${call.format("cell_at + cell, from_cell, channel, EPILOGUE")}
            }
% else:
% if design.folded_panels:
            const int column = step * PANEL, channel = column % OUT_CHANNELS, channels = MIN(PANEL, PHASES_X * OUT_CHANNELS - column);
% else:
            const int column = step * OUT_CHANNELS + channel;
% endif
            const ptrdiff_t from_cell = (ptrdiff_t)py * OUT_WIDTH * OUT_CHANNELS + column;
            for (int cell = 0; cell < cells; cell += CELLS) {
                word sums[CELLS * PANEL + LANES] __attribute__((aligned(64)));
                const int count = MIN(CELLS, cells - cell);
% if not design.stream:
                for (int m = 0; m < count; m++)
                    for (int j = 0; j < PANEL; j += 64 / sizeof *y) {
                        __builtin_prefetch((const void *)((uintptr_t)y + sizeof *y * (cell_output[cell + m].at + from_cell + j)), 1);
                        fetch_residuals(EPILOGUE, cell_output[cell + m].at + from_cell + j);
                    }
% endif
                ${call.format("sums")}
                for (int m = 0; m < count; m++) {
                    const int oy = cell_output[cell + m].oy + py, ox = cell_output[cell + m].ox;
                    const ptrdiff_t at = cell_output[cell + m].at + from_cell;
                    if (oy >= OUT_HEIGHT) continue;
% if design.folded_panels:
                    if (ox < 0 || ox + PHASES_X > OUT_WIDTH) {
                        /* Some of this cell's phases lie outside the row. */
                        const int first = MAX(MAX(-ox, 0) * OUT_CHANNELS - column, 0);
                        const int end = MIN(MIN(OUT_WIDTH - ox, PHASES_X) * OUT_CHANNELS - column, channels);
                        if (first < end) write_run(EPILOGUE, at + first, (column + first) % OUT_CHANNELS, sums + m * PANEL + first, end - first);
                        continue;
                    }
% else:
                    if (ox + step >= OUT_WIDTH) continue;
% endif
#pragma GCC unroll 8
                    for (int j = 0; j < PANEL; j += LANES)
                        if (j < channels) emit(EPILOGUE, at + j, ${"(channel + j) % OUT_CHANNELS" if design.folded_panels else "channel + j"}, load_words(sums + m * PANEL + j), ${"LANES" if shape.out_channels % design.lanes == 0 == problem.out_channels % design.lanes else "channels - j"});
                }
            }
% endif
            panel = next;
        }
% if design.planar_output:
        for (int n = 0; n < tile.images; n++)
            for (int i = 0; i < tile.rows; i++)
                write_planes(EPILOGUE, tile.image + n, channel, channels, (ptrdiff_t)(tile.row + i) * PHASES_Y + py, (ptrdiff_t)tile.column * PHASES_X,
                             sums + (ptrdiff_t)(n * tile.rows + i) * tile.columns * PHASES_X * PANEL, tile.columns * PHASES_X);
% endif
    }
% if design.stream:
    stream_fence();
% endif
}
