## Implicit GEMM. gen/conv/c/gemm.py gives the idea and the terms, and `schedule` is its GemmSchedule.
## Start at `convolve`, at the end: it is one task. It calls the microkernel `multiply`, above it.
## dialect.begin writes a launch's signature: the number `task`, and the buffers that base.py lists. Among them are the
## input x, the output y, the weights `packed`, and the thread's own `patch`.
## SIZES and SIZES_PARAMETER hand on the sizes that are known only at run time, if there are any.
<%!
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>

## The parts that the C convolutions share.
<%namespace name="arithmetic" file="arithmetic.mako"/>
<%namespace name="task" file="task.mako"/>
<%namespace name="panels" file="panels.mako"/>
<%namespace name="register_tile" file="register_tile.mako"/>

## The strategies. The schedule chooses one file for each, under gemm/, start/ or register_tile/.
## Where the microkernel reads: from a patch (input_patch), from one of whole rows of 8-bit pixels (input_joined), or
## from x itself (input_in_place).
<%namespace name="source" file="${context['schedule'].input_file}"/>
## What its sums start from: zero, or values that cancel the zero point of 8-bit inputs (compensated).
<%namespace name="start" file="${context['schedule'].start_file}"/>
## How it multiplies: by broadcast inputs, or in one of Arm's ways.
<%namespace name="steps" file="${context['schedule'].steps_file}"/>
## Where it puts its sums:
##   output_direct    NHWC: through the epilogue, straight into y
##   output_buffered  NHWC: into a small buffer, from which the pixels and channels that exist are written to y
##   output_folded    NHWC: the same, for panels that span several phases
##   output_planar    NCHW: into a buffer for a whole slice, which is then transposed into y
<%namespace name="output" file="${context['schedule'].output_file}"/>
## Two options, whose defs write nothing when they are off: to skip taps that read only padding, and to prefetch the
## next task's inputs.
<%namespace name="skipping" file="${context['schedule'].skipping_file}"/>
<%namespace name="lookahead" file="${context['schedule'].lookahead_file}"/>

## The types. A `scalar` is what one 32-bit lane holds: a float, or up to four channels of 8 bits. A `vec` is LANES
## scalars.
${arithmetic.vocabulary()}

## The sizes, and tile_of(task): a task's box of images, rows and columns of positions, and its `part`, which says
## which group and which of its slices the task computes.
${task.sizes()}

/* A register tile is the sums of MR positions by NR output channels. A task has at most MAX_POSITIONS positions. */
enum { MR = ${schedule.mr}, MAX_POSITIONS = ${schedule.max_positions} };

## The packed weights, and the launch `pack`, which fills them once. Their order is
##   [group][slice][panel][vertical tap][horizontal tap][DEPTH scalars of input channels][NR output channels].
## A group has SLICES slices, which PARTS tasks share. The taps of each axis are numbered through all phases:
## y_first[py] is the first of the vertical phase py, and x_first[panel] the first of a panel.
${panels.layout()}
${panels.packing()}

## The strategies' own C functions.
${source.functions()}
${output.functions()}
${skipping.functions()}
${lookahead.functions()}

/* For each vertical and each horizontal tap: how far its input lies from a position's own address. */
static const int y_tap_at[] = {${listed(schedule.y_tap_at)}};
static const int x_tap_at[] = {${listed(schedule.x_tap_at)}};

/* The microkernel: multiplies the inputs of MR positions by one panel. It also prefetches part of the next panel,
 * from the address `ahead` on, if the weights are many. Returns where that prefetching stopped. */
NOINLINE uintptr_t multiply(
    SIZES_PARAMETER, const scalar *inputs, const int *input_at,
    ${skipping.parameters()}
    const scalar *weights,
    ${start.parameters()}
    int py, int panel, uintptr_t ahead,
    ${output.parameters()}) {
    /* The matrix of inputs is implicit: each of its rows is only a position's address. */
    % for m in range(schedule.mr):
        const scalar *position${m} = ${source.position(f"input_at[{m}]")};
    % endfor

    /* Start the sums, sum<position>_<vector>. */
    ${steps.start_sums()}

    /* Add the products of each tap of this panel's phase. */
    for (int ty = y_first[py]; ty < y_first[py + 1]; ty++)
        for (int tx = x_first[panel]; tx < x_first[panel + 1]; tx++) {
            const ptrdiff_t tap = ${Expr("y_tap_at[ty]") * schedule.y_tap_factor} + x_tap_at[tx];
            ${skipping.skip_if_unneeded()}
            ## This moves `weights` on to the next tap, and advances `ahead`. depthwise.mako replaces the block.
            <%block name="multiply_tap">
                /* For k over the input channels: sum[m][v] += broadcast(position[m][tap + k]) * weights[k][v]. */
                ${register_tile.accumulate(row="(position{m} + tap)")}
            </%block>
        }

    /* Store the sums. */
    % for m, v in schedule.sums:
        ${steps.finish_sum(m, v)}
        ${output.store(m, v)}
    % endfor
    return ahead;
}

/* One task: some slices of one group, for one tile of positions. */
${dialect.begin("convolve")}
    const struct tile tile = tile_of(SIZES, task);
    const int group = tile.part / PARTS, first_slice = tile.part % PARTS * TASK_SLICES;
    ${lookahead.begin_task()}

    /* Make `inputs` point at this group's inputs: fill the patch, or find them in x. */
    ${source.begin_task()}

    /* List where each position's inputs start. If the last register tile has rows to spare, they repeat position 0. */
    int input_at[MAX_POSITIONS], positions = 0;
    for (int n = 0; n < tile.images; n++)
        for (int i = 0; i < tile.rows; i++)
            for (int j = 0; j < tile.columns; j++) input_at[positions++] = position_at(SIZES, tile, n, i, j);
    for (int spare = positions; spare % MR; spare++) input_at[spare] = position_at(SIZES, tile, 0, 0, 0);

    ## The output strategy lists where each position's outputs go, and skipping lists which taps it needs.
    ${output.begin_task()}
    ${skipping.begin_task()}

    /* Multiply each panel by all positions, MR at a time. The panel stays in the cache meanwhile. */
    const scalar *weights = packed + slice_at(group, first_slice);
    for (int slice = first_slice; slice < MIN(SLICES, first_slice + TASK_SLICES); slice++) {
        ## Slices are numbered [block of NR channels][py]. Unless panels are folded, `panel` is the phase px.
        const int py = slice % ROW_PHASES;
        ## Every slice reads all of the group's input channels. depthwise.mako replaces this block.
        <%block name="slice_inputs">
            const scalar *slice_inputs = inputs;
        </%block>
        for (int panel = 0; panel < SLICE_PANELS; panel++) {
            const scalar *next_panel = weights + panel_size(py, panel);
            uintptr_t ahead = (uintptr_t)next_panel;
            ${output.begin_panel()}
            for (int first = 0; first < positions; first += MR) {
                ## An NHWC output prefetches its cache lines before the call. A buffered one is written after it.
                ${output.before_multiply()}
                ${lookahead.prefetch()}
                ahead = multiply(
                    SIZES, slice_inputs, input_at + first,
                    ${skipping.arguments()}
                    weights,
                    ${start.arguments("panel")}
                    py, panel, ahead,
                    ${output.arguments()});
                ${output.after_multiply()}
            }
            weights = next_panel;
        }
        ## A planar output is written here, when whole rows are complete.
        ${output.end_slice()}
    }

    /* A fence, if the stores were non-temporal. */
    finish_stores();
}
