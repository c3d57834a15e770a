## The input is joined from several tensors, passes through a prologue, or both. See kernelwright/ops/assembling.py.
<%! from kernelwright.gen.dialects.simd import listed %>
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="math" file="/dialects/c/functions.mako"/>

<%def name="definitions()">
/* The input's channels come from SOURCES tensors. These are the first channel of each, and then the total. */
enum { SOURCES = ${len(problem.source_names)} };
static const int source_start[] = {${listed(problem.source_starts)}};

/* Describes the tensor that copy_pixels reads: its channels, and how many scalars of each pixel are copied.
 * Any operands of the prologue start at the first channel that is copied. */
struct source {
    int channels, depth;
    % for name in problem.prologue_operands:
        const float *${name};
    % endfor
};
% if problem.input_formula:
    ${_prologue(dialect.vectors(schedule.lanes))}
% else:
    #define AFTER_PROLOGUE(from, channel) ((void)(channel), from)
% endif
</%def>

<%def name="_prologue(vectors)">
<% code = vectors.formula(problem.input_formula) %>
% if problem.dtype != "f32":
    ${vector.elements("f32", schedule.lanes)}
% endif
${math.functions()}

/* An operand's values for the vector of elements that starts at `channel`. */
INLINE vfloat load_operand(struct source source, const float *values, int channel) {
    % if schedule.planar_input:
        (void)source;
        return splat(values[channel]);
    % else:
        enum { WHOLE_VECTORS = ${int(schedule.whole_input_vectors)} };
        return load_f32(values + channel, WHOLE_VECTORS ? LANES : MAX(0, source.depth * LANE_CHANNELS - channel));
    % endif
}

/* Applies the prologue to the elements of one load. They go `to` a buffer, which the compiler keeps in registers. */
INLINE const element *apply_prologue(struct source source, const element *from, int channel, element *to) {
    (void)source, (void)channel;
    for (int i = 0; i < ${"LANES" if schedule.planar_input else "LANES * LANE_CHANNELS"}; i += LANES) {
        const vfloat ${vectors.variable("input0")} = load_${problem.dtype}(from + i, LANES);
        % for name in problem.prologue_operands:
            const vfloat ${vectors.variable(name)} = load_operand(source, source.${name}, channel + i);
        % endfor
        % for statement in code.statements:
            ${statement}
        % endfor
        store_${problem.dtype}(to + i, ${code.result}, LANES);
    }
    return to;
}
#define AFTER_PROLOGUE(from, channel) apply_prologue(source, from, channel, (element[LANES * LANE_CHANNELS]){0})
</%def>

<%def name="copy_run()">
/* Each tensor gives the channels that it has of the patch's. Its surplus lanes are overwritten by the next. */
const element *const tensors[] = {${listed(problem.source_names)}};
for (int s = 0; s < SOURCES; s++) {
    const int low = MAX(channel, source_start[s]);
    const int high = MIN(channel + PATCH_DEPTH * LANE_CHANNELS, source_start[s + 1]);
    if (low >= high) continue;
    const struct source source = {
        source_start[s + 1] - source_start[s], (high - low) / LANE_CHANNELS,
        % for name in problem.input_formula.other_inputs:
            ${problem.prologue_operands[name]} + n * IN_CHANNELS + low,
        % endfor
        % for name in problem.input_formula.constants:
            ${problem.prologue_operands[name]} + low,
        % endfor
    };
    copy_pixels(
        SIZES, to + PATCH_AT(first, (low - channel) / LANE_CHANNELS), tensors[s], source,
        INPUT_AT(n, low - source_start[s], pixel), end - first, zero);
}
</%def>
