## The packed weights. Design in gen/conv/c/base.py explains panels, strips and steps.
<%namespace name="words" file="arithmetic.mako"/>

<%def name="layout()">
<% strides, kind = design.shape.weights, design.math %>\
enum {
    PANEL = ${design.panel}, DEPTH = ${design.depth}, /* a tap's weights are DEPTH rows of PANEL output channels */
    PANELS = ${design.panels}, STRIPS = PANELS * PHASES_Y, STEPS = ${len(design.steps)},
    TASK_STRIPS = ${design.task_strips}, PARTS = (STRIPS + TASK_STRIPS - 1) / TASK_STRIPS,
};

/* The first tap of each vertical phase and of each step. */
${words.firsts("y_first", design.y_taps)}
${words.firsts("x_first", design.steps)}

/* Weights lie in the order of use: [group][strip][step][y tap][x tap][DEPTH][PANEL]. */
INLINE ptrdiff_t strip_at(int group, int strip) {
    return (((ptrdiff_t)group * PANELS + strip / PHASES_Y) * y_first[PHASES_Y] + y_first[strip % PHASES_Y]) * x_first[STEPS] * DEPTH * PANEL;
}
INLINE ptrdiff_t step_size(int py, int step) {
    return (ptrdiff_t)(y_first[py + 1] - y_first[py]) * (x_first[step + 1] - x_first[step]) * DEPTH * PANEL;
}

/* The word of the given weights that begins at the input channel `first`. */
INLINE word weight_word(const ${dialect.type(problem.weight_dtype or problem.dtype)} *weights, int group, int output, int first, int ky, int kx, int zero) {
    weights += (ptrdiff_t)group * ${strides.group} + (ptrdiff_t)output * ${strides.output} + ky * ${strides.row} + kx;
% if not problem.quantized:
    (void)zero;
    return load_${problem.dtype}(weights + (ptrdiff_t)first * ${strides.input}, 1)[0];
% else:
    word value = 0;
    for (int slot = 0; slot < WORD_CHANNELS && first + slot < GROUP_INPUTS; slot++) {
        const word weight = weights[(ptrdiff_t)(first + slot) * ${strides.input}] - zero;
        value |= (weight & ${hex((1 << 32 // kind.channels) - 1)}u) << ${32 // kind.channels} * slot;
    }
    return value;
% endif
}
</%def>

## Packs the weights as they are, with zeros for the channels and taps that a panel has in excess.
<%def name="packing()">
<% shape = design.shape %>\
/* Each tap's place in the kernel${", for each horizontal phase from its step's first on; -1 where that has no such tap" if design.folded_panels else ""}. */
${words.table("y_kernel", (tap.kernel_index for phase in shape.y.phases for tap in phase))}
% if design.folded_panels:
enum { STEP_PHASES = ${design.step_phases} };
${words.table("x_kernel", design.folded_positions())}
% else:
${words.table("x_kernel", (tap.kernel_index for phase in shape.x.phases for tap in phase))}
% endif

${dialect.begin("pack")}
    const int group = (int)(task / STRIPS), strip = (int)(task % STRIPS), py = strip % PHASES_Y;
    word *to = packed + strip_at(group, strip);
    for (int step = 0; step < STEPS; step++) {
% if design.math.raw_bytes:
        word *start = memset(starts + (task * STEPS + step) * PANEL, 0, PANEL * sizeof *starts);
% endif
        for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
            for (int tx = x_first[step]; tx < x_first[step + 1]; tx++)
                for (int k = 0; k < DEPTH; k++)
                    for (int j = 0; j < PANEL; j++, to++) {
% if design.folded_panels:
                        const int px = (step * PANEL + j) / GROUP_OUTPUTS, output = (step * PANEL + j) % GROUP_OUTPUTS;
                        const int kx = px < PHASES_X ? x_kernel[tx * STEP_PHASES + px - step * PANEL / GROUP_OUTPUTS] : -1;
% else:
                        const int output = strip / PHASES_Y * PANEL + j;
                        const int kx = output < MIN(GROUP_OUTPUTS, OUT_CHANNELS - group * GROUP_OUTPUTS) ? x_kernel[tx] : -1;
% endif
                        *to = kx < 0 ? 0 : weight_word(weights, group, output, k * WORD_CHANNELS, y_kernel[ty], kx, ${"quant[1]" if problem.quantized else 0});
% if design.math.raw_bytes:
                        start[j] -= multiply_add((vword){0}, splat_word(padding_word(quant[0])), splat_word(*to))[0];
% endif
                    }
    }
}
</%def>
