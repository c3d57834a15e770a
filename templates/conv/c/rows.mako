## Vectors along the width. See gen/conv/c/rows.py.
<%namespace name="words" file="arithmetic.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="inputs" file="patch.mako"/>
<%namespace name="outputs" file="output.mako"/>
<%
    shape, patch, lanes = design.shape, design.patch, design.lanes
    phases = range(len(design.steps) if design.fold else 1)
    channels, vectors = range(design.panel), range(design.vectors)
    # Each load of inputs, with the (phase, tap of that phase) that multiply it.
    if design.fold:
        loads = {patch.x.positions[o]: [(p, step.index(o)) for p, step in enumerate(design.steps) if o in step] for o in shape.x.offsets}
    else:
        loads = {0: [(0, 0)]}
%>
${words.vocabulary()}
${inputs.sizes()}
enum { VECTORS = ${design.vectors}, SUMS_PITCH = ${design.sums_pitch}, STREAMS = ${design.streams} };
${panels.layout()}
${panels.packing()}

/* Where each tap finds its inputs. */
${words.table("y_place", (patch.y.positions[tap.offset] * patch.row_pitch for phase in shape.y.phases for tap in phase))}
% if not design.fold:
${words.table("x_place", (patch.x.positions[offset] for step in design.steps for offset in step))}
% endif

${inputs.staging(patch)}
${outputs.writing()}

/* The sums are streams of cells, in the order in which they alternate in the output. */
% if design.planar_output:
#define STREAM(px, channel) ((ptrdiff_t)((channel) * PHASES_X + (px)) * SUMS_PITCH)
% else:
#define STREAM(px, channel) ((ptrdiff_t)((px) * GROUP_OUTPUTS + (channel)) * SUMS_PITCH)
% endif

/* One register tile: VECTORS vectors of cells by one panel, in ${"all horizontal phases" if design.fold else "the horizontal phase `step`"}. */
static __attribute__((noinline)) void multiply(
    const word *patch, const int *vector_place, const word *panel, ${"const word *start, " if design.math.raw_bytes else ""}int py, int step, int channels, word *restrict sums) {
% for p in phases:
% if not design.fold or design.steps[p]:
    const word *weights${p} = panel + (ptrdiff_t)(y_first[py + 1] - y_first[py]) * x_first[step + ${p}] * DEPTH * PANEL;
% endif
% for c in channels:
    vword ${", ".join(f"sum{p}_{c}_{v} = " + (f"splat_word(start[(step + {p}) * PANEL + {c}])" if design.math.raw_bytes else "{0}") for v in vectors)};
% endfor
% endfor
    for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)${"" if design.fold else "\n    for (int tx = x_first[step]; tx < x_first[step + 1]; tx++)"} {
% for v in vectors:
        const word *row${v} = patch + vector_place[${v}] + y_place[ty]${"" if design.fold else " + x_place[tx]"};
% endfor
#pragma GCC unroll ${1 if design.fold else 2}
        for (ptrdiff_t k = 0; k < DEPTH; k++) {
% for position, users in loads.items():
<%
    weight = {(p, c): f"splat_word(weights{p}[({tap} * DEPTH + k) * PANEL + {c}])" for p, tap in users for c in channels}
    cells = {v: f"load_words(row{v} + k * PATCH_PITCH + {position})" for v in vectors}
%>\
            {
## Whichever side is shorter stays in registers while the other passes by.
% if len(cells) <= len(weight):
% for v in vectors:
                const vword x${v} = ${cells[v]};
% endfor
% for p, c in weight:
                const vword w${p}_${c} = ${weight[p, c]};
% for v in vectors:
                sum${p}_${c}_${v} = multiply_add(sum${p}_${c}_${v}, x${v}, w${p}_${c});
% endfor
% endfor
% else:
% for p, c in weight:
                const vword w${p}_${c} = ${weight[p, c]};
% endfor
% for v in vectors:
                const vword x${v} = ${cells[v]};
% for p, c in weight:
                sum${p}_${c}_${v} = multiply_add(sum${p}_${c}_${v}, x${v}, w${p}_${c});
% endfor
% endfor
% endif
            }
% endfor
        }
% for p in phases:
% if not design.fold or design.steps[p]:
        weights${p} += ${len(design.steps[p]) if design.fold else 1} * DEPTH * PANEL;
% endif
% endfor
    }
% for c in channels:
    if (channels <= ${c}) return;
% for p in phases:
% for v in vectors:
    store_words(sums + STREAM(step + ${p}, ${c}) + ${v * lanes}, sum${p}_${c}_${v});
% endfor
% endfor
% endfor
}

% if design.streams > 1:
/* line[cell][stream] = sums[stream][cell] */
static __attribute__((noinline)) void interleave(word *restrict line, const word *restrict sums, int cells) {
    for (int i = 0; i < cells; i += LANES, line += LANES * STREAMS) {
% if design.streams == 2:
        const vword even = load_words(sums + i), odd = load_words(sums + SUMS_PITCH + i);
% for half in (0, 1):
        store_words(line + ${half * lanes}, SHUFFLE(vint, even, odd, ${", ".join(str(half * lanes // 2 + i // 2 + i % 2 * lanes) for i in range(lanes))}));
% endfor
% else:
        /* The last streams go first: their surplus lanes run into the next cell, which is written after them. */
#pragma GCC unroll 2
        for (int first = (STREAMS - 1) / LANES * LANES; first >= 0; first -= LANES) {
            vfloat block[LANES];
#pragma GCC unroll 16
            for (int j = 0; j < LANES; j++) block[j] = load(sums + (ptrdiff_t)MIN(first + j, STREAMS - 1) * SUMS_PITCH + i);
            transpose(block);
#pragma GCC unroll 16
            for (int j = 0; j < LANES; j++) store(line + j * STREAMS + first, block[j]);
        }
% endif
    }
}
% endif

${dialect.begin("convolve")}
    const struct tile tile = locate(task);
    const int group = tile.part / PARTS, first_strip = tile.part % PARTS * TASK_STRIPS;
    stage(patch, x, tile, group * GROUP_INPUTS, ${"quant[0]" if problem.quantized else 0});

    /* Each vector's inputs. The last register tile is filled up with the first vector. */
    int vector_place[${round_up(design.vector_tile.size, design.vectors)}], vectors = 0;
    const int row_cells = (tile.columns + LANES - 1) / LANES * LANES;
    for (int i = 0; i < tile.rows; i++)
        for (int j = 0; j < row_cells; j += LANES) vector_place[vectors++] = i * PATCH_ROW + j;
    for (int v = vectors; v % VECTORS; v++) vector_place[v] = 0;

    const ptrdiff_t left = (ptrdiff_t)tile.column * PHASES_X;
    const int row_outputs = (int)MIN(tile.columns * PHASES_X, OUT_WIDTH - left);
    for (int index = first_strip; index < MIN(STRIPS, first_strip + TASK_STRIPS); index++) {
% if design.planar_output:
        const int strip = index;
% else:
        /* Whole pixels are written, so all panels of a vertical phase come together. */
        const int strip = index % PANELS * PHASES_Y + index / PANELS;
% endif
        const int py = strip % PHASES_Y, within = strip / PHASES_Y * PANEL, channels = MIN(PANEL, GROUP_OUTPUTS - within);
        for (int v = 0; v < vectors; v += VECTORS)
            for (int step = 0; step < STEPS; step += ${len(phases)})
                multiply(patch, vector_place + v, packed + strip_at(group, strip), ${"starts + ((ptrdiff_t)group * STRIPS + strip) * STEPS * PANEL, " if design.math.raw_bytes else ""}py, step, channels,
                         sums + ${"" if design.planar_output else "STREAM(0, within) + "}v * LANES);
% if design.planar_output:
        for (int c = 0; c < channels; c++)
% else:
        for (int c = 0; c < 1 && within + PANEL >= GROUP_OUTPUTS; c++)
% endif
            for (int i = 0; i < tile.rows; i++) {
                const ptrdiff_t oy = (ptrdiff_t)(tile.row + i) * PHASES_Y + py;
                const int channel = ${"group * GROUP_OUTPUTS + within + c" if design.planar_output else 0};
                const word *row = sums + STREAM(0, c) + i * row_cells;
                if (oy >= OUT_HEIGHT) break;
% if design.streams > 1:
                interleave(line, row, row_cells);
                row = line;
% endif
                write_run(EPILOGUE, output_at(tile.image, channel, oy, left), channel, row, row_outputs * (STREAMS / PHASES_X));
            }
    }
% if design.stream:
    stream_fence();
% endif
}
