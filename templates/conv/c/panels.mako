## The packed weights: their layout, and the launch that packs them. gen/conv/c/schedule.py defines panels and slices.
<%! from kernelwright.gen.dialects.simd import listed %>

<%def name="layout()">
/* A panel holds the weights of NR output channels in one phase: for each tap, DEPTH rows of NR scalars.
 * A slice is the panels of all horizontal phases, for the same channels and vertical phase.
 * Each group's slices are shared among PARTS tasks. */
enum {
    NR = ${schedule.nr}, DEPTH = ${schedule.depth}, SLICE_PANELS = ${schedule.slice_panels},
    CHANNEL_BLOCKS = ${schedule.channel_blocks}, SLICES = CHANNEL_BLOCKS * ROW_PHASES,
};
${dialect.constants(TASK_SLICES=schedule.division.task_slices, PARTS=schedule.division.parts)}

/* Vertical phase py has the taps from y_first[py] up to y_first[py + 1]. Likewise x_first, for a slice's panels. */
static const int y_first[] = {${listed(schedule.y_first)}};
static const int x_first[] = {${listed(schedule.x_first)}};

/* The weights lie in their order of use: [group][slice][panel][y tap][x tap][DEPTH][NR]. */
INLINE ptrdiff_t slice_at(int group, int slice) {
    const ptrdiff_t block = (ptrdiff_t)group * CHANNEL_BLOCKS + slice / ROW_PHASES;
    return (block * y_first[ROW_PHASES] + y_first[slice % ROW_PHASES]) * x_first[SLICE_PANELS] * DEPTH * NR;
}
INLINE ptrdiff_t panel_size(int py, int panel) {
    return (ptrdiff_t)(y_first[py + 1] - y_first[py]) * (x_first[panel + 1] - x_first[panel]) * DEPTH * NR;
}

/* A slice's first output channel, within its group. */
% if schedule.overlapping_panels:
    INLINE int slice_channel(int slice) { return MIN(slice / ROW_PHASES * NR, GROUP_OUTPUTS - NR); }
% else:
    INLINE int slice_channel(int slice) { return slice / ROW_PHASES * NR; }
% endif

${_weight_scalar()}
</%def>

<%def name="_weight_scalar()">
<% strides, weight_type = schedule.shape.weights, dialect.type(problem.weight_dtype or problem.dtype) %>
/* The strides of the weights as the caller gave them. */
enum {
    WEIGHT_GROUP = ${strides.group}, WEIGHT_OUTPUT = ${strides.output},
    WEIGHT_INPUT = ${strides.input}, WEIGHT_ROW = ${strides.row},
};

/* One scalar of those weights, from the input channel `input` on. */
INLINE scalar weight_scalar(const ${weight_type} *weights, int group, int output, int input, int ky, int kx, int zero) {
    weights += (ptrdiff_t)group * WEIGHT_GROUP + (ptrdiff_t)output * WEIGHT_OUTPUT + ky * WEIGHT_ROW + kx;
    % if problem.quantized:
        /* The channels of joined taps are counted through. */
        enum { BITS = 32 / LANE_CHANNELS, JOINED_TAPS = ${schedule.joined_taps} };
        scalar value = 0;
        for (int slot = 0; slot < LANE_CHANNELS && input < JOINED_TAPS * GROUP_INPUTS; slot++, input++) {
            const ptrdiff_t at = (ptrdiff_t)(input % GROUP_INPUTS) * WEIGHT_INPUT + input / GROUP_INPUTS;
            const scalar weight = weights[at] - zero;
            value |= (weight & UINT32_MAX >> (32 - BITS)) << BITS * slot;
        }
        return value;
    % elif schedule.arithmetic.lane_channels == 2:
        (void)zero;
        if (input >= GROUP_INPUTS) return 0;
        weights += (ptrdiff_t)input * WEIGHT_INPUT;
        const element second = input + 1 < GROUP_INPUTS ? weights[WEIGHT_INPUT] : 0;
        return (union { element pair[2]; scalar bits; }){{weights[0], second}}.bits;
    % else:
        (void)zero;
        if (input >= GROUP_INPUTS) return 0;
        return load_${problem.dtype}(weights + (ptrdiff_t)input * WEIGHT_INPUT, 1)[0];
    % endif
}
</%def>

## The launch `pack`, for every algorithm but Winograd's, which also transforms the weights.
<%def name="packing()">
/* Each vertical tap's row in the kernel. */
static const int y_kernel[] = {${listed(schedule.y_kernel)}};
% if schedule.folded_panels:
    ${_folded_columns()}
% else:
    ${_plain_columns()}
% endif

/* Packs one slice. Where a panel has a column, a tap or an input channel that the kernel lacks, it gets zeros. */
${dialect.begin("pack")}
    const int group = (int)(task / SLICES), slice = (int)(task % SLICES), py = slice % ROW_PHASES;
    scalar *to = packed + slice_at(group, slice);
    for (int panel = 0; panel < SLICE_PANELS; panel++)
        for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
            for (int tx = x_first[panel]; tx < x_first[panel + 1]; tx++)
                for (int k = 0; k < DEPTH; k++)
                    for (int j = 0; j < NR; j++, to++) {
                        const struct column from = column_source(group, slice, panel, tx, j);
                        *to = from.kx < 0 ? 0 : weight_scalar(
                            weights, group, from.output, k * LANE_CHANNELS, y_kernel[ty], from.kx, WEIGHT_ZERO_POINT);
                    }
    % if schedule.arithmetic.compensates:
        ${_compensate()}
    % endif
    % if schedule.arranges_weights:
        enum { TOGETHER = ${schedule.arithmetic.depth_unit} * NR };
        for (scalar *rows = packed + slice_at(group, slice); rows < to; rows += TOGETHER) arrange_weights(rows, NR);
    % endif
}
</%def>

<%def name="_plain_columns()">
/* Each horizontal tap's column in the kernel. */
static const int x_kernel[] = {${listed(schedule.x_kernel)}};

/* The output channel and the kernel column of a panel's column j at the tap tx. kx is -1 if there is none. */
struct column { int output, kx; };
INLINE struct column column_source(int group, int slice, int panel, int tx, int j) {
    (void)panel;
    const int output = slice_channel(slice) + j;
    const int kx = output < MIN(GROUP_OUTPUTS, OUT_CHANNELS - group * GROUP_OUTPUTS) ? x_kernel[tx] : -1;
    return (struct column){output, kx};
}
</%def>

<%def name="_folded_columns()">
/* The panels' columns run through the pairs (horizontal phase, channel). For each horizontal tap and each of the
 * phases that its panel spans: the column in the kernel, or -1 if that phase has no such tap. */
enum { PANEL_PHASES = ${schedule.panel_phases} };
static const int x_kernel[] = {${listed(schedule.folded_x_kernel)}};

/* The output channel and the kernel column of a panel's column j at the tap tx. kx is -1 if there is none. */
struct column { int output, kx; };
INLINE struct column column_source(int group, int slice, int panel, int tx, int j) {
    (void)group, (void)slice;
    const int px = (panel * NR + j) / GROUP_OUTPUTS, output = (panel * NR + j) % GROUP_OUTPUTS;
    const int kx = px < PHASES_X ? x_kernel[tx * PANEL_PHASES + px - panel * NR / GROUP_OUTPUTS] : -1;
    return (struct column){output, kx};
}
</%def>

<%def name="_compensate()">
% if schedule.arithmetic.start == "asymmetric":
    /* A byte cannot hold a weight less its zero point. Adding that back also makes it the value of absent weights. */
    for (uint8_t *byte = (uint8_t *)(packed + slice_at(group, slice)); byte < (uint8_t *)to; byte++)
        *byte += (uint8_t)zero_weights(WEIGHT_ZERO_POINT);

% endif
/* A column's compensation is minus what its weights would sum to on inputs that are all padding. */
const vec padding = broadcast(padding_scalar(INPUT_ZERO_POINT));
const scalar *row = packed + slice_at(group, slice);
for (int panel = 0; panel < SLICE_PANELS; panel++) {
    scalar *initial = memset(compensation + (task * SLICE_PANELS + panel) * NR, 0, NR * sizeof *initial);
    for (const scalar *end = row + panel_size(py, panel); row < end; row += NR)
        for (int j = 0; j < NR; j++) initial[j] -= multiply_add((vec){0}, padding, broadcast(row[j]))[0];
    % if schedule.arithmetic.start == "asymmetric":
        const scalar excess = multiply_add((vec){0}, padding, broadcast(zero_weights(WEIGHT_ZERO_POINT)))[0];
        for (int j = 0; j < NR; j++) initial[j] += excess * (scalar)(panel_size(py, panel) / NR);
    % endif
}
</%def>
