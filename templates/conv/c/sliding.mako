## Depthwise convolution straight from an NHWC input. See gen/conv/c/depthwise.py.
<%namespace name="words" file="arithmetic.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="inputs" file="patch.mako"/>
<%namespace name="outputs" file="output.mako"/>
<%
    shape, run, channels = design.shape, design.run, problem.out_channels
    element_bytes = problem.inputs[0].nbytes // problem.inputs[0].size
    # Where a kernel position's weights lie, given the rows of taps in the phase and the row at hand.
    places, first = {}, 0
    for phase in shape.x.phases:
        places |= {tap.kernel_index: f"{first} * rows + row * {len(phase)} + {i}" for i, tap in enumerate(phase)}
        first += len(phase)
    # A run's inputs and outputs lie side by side. Each vector of channels fetches its share of the next run's.
    input_share, output_share = (n * design.lanes * element_bytes for n in (run.positions * shape.x.step, run.outputs))
%>
${words.vocabulary()}
${inputs.sizes()}
enum { CELLS = ${run.positions} }; /* in a run */
${panels.layout()}
${panels.packing()}
${outputs.writing()}

${words.table("y_offset", (tap.offset for phase in shape.y.phases for tap in phase))}

/* `count` channels of one run, in one row of the output. Only at an `edge` are its columns tested. */
INLINE void slide(const element *restrict x, const word *restrict packed, EPILOGUE_PARAMETERS,
                  int image, int cell_y, int py, int cell_x, int channel, int count, int edge) {
    const word *weights = packed + strip_at(0, channel / LANES * PHASES_Y + py);
    const int rows = y_first[py + 1] - y_first[py];
    const ptrdiff_t left = (ptrdiff_t)cell_x * STEP_X;
% for output in range(run.outputs):
    vword sum${output} = {0};
% endfor
#pragma GCC unroll 1
    for (int row = 0; row < rows; row++) {
        const ptrdiff_t iy = (ptrdiff_t)cell_y * STEP_Y + y_offset[y_first[py] + row];
        if (iy < 0 || iy >= IN_HEIGHT) continue;
        const element *from = x + (((ptrdiff_t)image * IN_HEIGHT + iy) * IN_WIDTH) * IN_CHANNELS + channel;
% if design.prefetch:
        if (row >= rows - STEP_Y)
            for (int i = 0; i < ${input_share}; i += 64)
                __builtin_prefetch((const void *)((uintptr_t)(from - channel) + sizeof *x * (left + ${run.positions * shape.x.step + shape.x.offsets[-1]}) * IN_CHANNELS + (size_t)channel / LANES * ${input_share} + i));
% endif
% for position, place in places.items():
        const vword w${position} = load_words(weights + (${place}) * PANEL);
% endfor
% for offset, uses in run.uses.items():
        if (!edge || (size_t)(left ${f"{offset:+}"}) < IN_WIDTH) {
            const vword input = (vword)(load_${problem.dtype}(from + (left ${f"{offset:+}"}) * IN_CHANNELS, count)${" - quant[0]" if problem.quantized else ""});
% for output, position in uses:
            sum${output} = multiply_add(sum${output}, input, w${position});
% endfor
        }
% endfor
    }
    const ptrdiff_t ox = (ptrdiff_t)cell_x * PHASES_X, at = output_at(image, channel, (ptrdiff_t)cell_y * PHASES_Y + py, ox);
% if design.prefetch:
    for (int i = 0; i < ${output_share}; i += 64)
        __builtin_prefetch((const void *)((uintptr_t)(y + at - channel) + sizeof *y * ${run.outputs} * OUT_CHANNELS + (size_t)channel / LANES * ${output_share} + i), 1);
% endif
% for output in range(run.outputs):
    if (!edge || ox + ${output} < OUT_WIDTH) emit(EPILOGUE, at + (ptrdiff_t)${output} * OUT_CHANNELS, channel, sum${output}, count);
% endfor
}

${dialect.begin("convolve")}
    enum { WHOLE = OUT_CHANNELS / LANES * LANES };
    const struct tile tile = locate(task);
    for (int image = tile.image; image < tile.image + tile.images; image++)
        for (int cell_y = tile.row; cell_y < tile.row + tile.rows; cell_y++)
            for (int py = 0; py < PHASES_Y && (ptrdiff_t)cell_y * PHASES_Y + py < OUT_HEIGHT; py++)
                for (int cell_x = tile.column; cell_x < tile.column + tile.columns; cell_x += CELLS) {
                    const ptrdiff_t left = (ptrdiff_t)cell_x * STEP_X + ${shape.x.offsets[0]};
                    if (left >= 0 && left + ${shape.x.reach(run.positions)} <= IN_WIDTH && ((ptrdiff_t)cell_x + CELLS) * PHASES_X <= OUT_WIDTH)
                        for (int c = 0; c < WHOLE; c += LANES) slide(x, packed, EPILOGUE, image, cell_y, py, cell_x, c, LANES, 0);
                    else
                        for (int c = 0; c < WHOLE; c += LANES) slide(x, packed, EPILOGUE, image, cell_y, py, cell_x, c, LANES, 1);
% if channels % design.lanes:
                    slide(x, packed, EPILOGUE, image, cell_y, py, cell_x, WHOLE, OUT_CHANNELS - WHOLE, 1);
% endif
                }
}
