## 8-bit depthwise convolution with several vertical taps in each lane. gen/conv/c/stacked.py gives the idea.
<%!
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>
<%namespace name="arithmetic" file="arithmetic.mako"/>
<%namespace name="task" file="task.mako"/>
<%namespace name="output" file="output.mako"/>
<%namespace name="stacking" file="stacked/${'masks' if context['target'].has('avx512bw') else 'pairs'}.mako"/>
<% run, axis = schedule.run, schedule.shape.x %>
${arithmetic.vocabulary()}
${task.sizes()}
${output.writing()}

/* A run is RUN neighbouring positions, which read REACH columns from the offset FIRST_DX on. */
enum { RUN = ${run.positions}, REACH = ${axis.reach(run.positions)}, FIRST_DX = ${axis.offsets[0]} };

/* The kernel has ROWS vertical taps, in STACKS stacks, and COLUMNS horizontal ones. A block is LANES channels. */
enum { ROWS = ${len(schedule.all_y_taps)}, STACKS = ${len(schedule.stacks)}, COLUMNS = ${axis.taps} };
enum { BLOCKS = ${schedule.channel_blocks} };
INLINE int block_channel(int block) { return MIN(block * LANES, OUT_CHANNELS - LANES); }

/* Each vertical tap's input offset. */
static const int z_offset[] = {${listed(schedule.all_y_taps, "{0.dz}")}};
static const int y_offset[] = {${listed(schedule.all_y_taps, "{0.dy}")}};

/* A stack's inputs are unsigned. Flipping the top bit converts the others. ONES has a 1 in each of a lane's slots. */
enum { SLOT_BITS = 32 / LANE_CHANNELS, ONES = UINT32_MAX / (UINT32_MAX >> (32 - SLOT_BITS)) };
INLINE vec as_unsigned(vec stack) { return (element)-1 > 0 ? stack : stack ^ 0x80u * ONES; }
INLINE vec padding_stack(int zero) { return as_unsigned(broadcast((zero & 0xffu) * ONES)); }

/* stack_rows(rows, count, at) stacks LANES channels of up to LANE_CHANNELS rows, from `at` on in each. */
${stacking.functions()}

/* Packs one block's weights as [stack][column][LANES], and the first values of its sums. */
${dialect.begin("pack")}
    const ptrdiff_t channel = block_channel((int)task);
    scalar *to = memset(packed + task * STACKS * COLUMNS * LANES, 0, STACKS * COLUMNS * sizeof(vec));
    for (int lane = 0; lane < LANES; lane++)
        for (int row = 0; row < ROWS; row++)
            for (int kx = 0; kx < COLUMNS; kx++) {
                const scalar weight = weights[((channel + lane) * ROWS + row) * COLUMNS + kx] - WEIGHT_ZERO_POINT;
                to[(row / LANE_CHANNELS * COLUMNS + kx) * LANES + lane] |=
                    (weight & UINT32_MAX >> (32 - SLOT_BITS)) << row % LANE_CHANNELS * SLOT_BITS;
            }

    vec excess = {0};
    for (int i = 0; i < STACKS * COLUMNS; i++)
        excess = multiply_add(excess, padding_stack(INPUT_ZERO_POINT), load_vec(to + i * LANES));
    store_vec(compensation + task * LANES, -excess);
    if (task == 0) memset(padding, INPUT_ZERO_POINT, (size_t)REACH * IN_CHANNELS);
}

/* Computes all channels of the run at the position `column`, whose outputs start at y[first_output]. `rows` has the
 * address of its first column in each vertical tap. Columns are tested against the image's sides only at an `edge`. */
INLINE void slide(
    SIZES_PARAMETER, const uintptr_t rows[ROWS], const scalar *restrict packed, const scalar *restrict compensation,
    EPILOGUE_PARAMETERS, ptrdiff_t first_output, ptrdiff_t column, int edge) {
    const ptrdiff_t left = INPUT_X(column) + FIRST_DX;
    const vec outside = padding_stack(INPUT_ZERO_POINT);
    for (int block = 0; block < BLOCKS; block++, packed += STACKS * COLUMNS * LANES) {
        const int channel = block_channel(block);
        const ptrdiff_t at = first_output + channel;
        % for out in range(run.positions):
            vec sum${out} = load_vec(compensation + block * LANES);
        % endfor
        % for number, taps in enumerate(schedule.stacks):
            {
                ${add_stack(number, taps)}
            }
        % endfor
        ${write_run()}
    }
}

/* One task: all channels of one tile, run by run. */
${dialect.begin("convolve")}
    const struct tile tile = tile_of(SIZES, task);
    for (int n = 0; n < tile.images; n++)
        for (int i = tile.row; i < tile.row + tile.rows; i++)
            for (int j = tile.column; j < tile.column + tile.columns; j += RUN) {
                const ptrdiff_t left = INPUT_X(j) + FIRST_DX, image = (ptrdiff_t)BATCH_INDEX(n) * IN_DEPTH;
                uintptr_t rows[ROWS];
                #pragma GCC unroll 16
                for (int row = 0; row < ROWS; row++) {
                    const ptrdiff_t iz = INPUT_Z(n) + z_offset[row], iy = INPUT_Y(i) + y_offset[row];
                    const uintptr_t pixel = ((image + iz) * IN_HEIGHT + iy) * IN_WIDTH + left;
                    const int inside = iz >= 0 && iz < IN_DEPTH && iy >= 0 && iy < IN_HEIGHT;
                    rows[row] = inside ? (uintptr_t)x + pixel * IN_CHANNELS : (uintptr_t)padding;
                }

                /* A run that touches neither side gets a copy of `slide` without tests. */
                const ptrdiff_t at = output_at(SIZES, BATCH_INDEX(n), 0, OUTPUT_Z(n, 0), i, j);
                if (left >= 0 && left + REACH <= IN_WIDTH && (ptrdiff_t)j + RUN <= OUT_WIDTH)
                    slide(SIZES, rows, packed, compensation, EPILOGUE, at, j, 0);
                else
                    slide(SIZES, rows, packed, compensation, EPILOGUE, at, j, 1);
            }
}

<%def name="add_stack(number, taps)">
<% run, axis = schedule.run, schedule.shape.x %>
/* Add the products of the vertical taps ${taps[0]} to ${taps[-1]}. Their weights are w<kernel column>. */
% for kx in range(axis.taps):
    const vec w${kx} = load_vec(${Expr("packed") + (number * axis.taps + kx) * schedule.lanes});
% endfor
vec stack;
% for offset, uses in run.uses.items():
    <% column = offset - axis.offsets[0] %>
    stack = edge && (size_t)(${Expr("left") + column}) >= (size_t)IN_WIDTH ? outside :
        stack_rows(${Expr("rows") + taps[0]}, ${len(taps)}, ${Expr("(ptrdiff_t)channel") + column * problem.groups});
    % for out, kx in uses:
        sum${out} = multiply_add(sum${out}, stack, w${kx});
    % endfor
% endfor
</%def>

<%def name="write_run()">
% for group in schedule.write_groups(range(schedule.run.positions)):
    % if len(group) == 4:
        if (!edge || column + ${group[-1]} < OUT_WIDTH)
            write_four(EPILOGUE, (struct finished[]){
                % for out in group:
                    {${_place(out)}, sum${out}},
                % endfor
            });
        else {
            ${_write_singly(group[:-1])}
        }
    % else:
        ${_write_singly(group)}
    % endif
% endfor
</%def>

<%def name="_write_singly(outputs)">
% for out in outputs:
    if (!edge || ${Expr("column") + out} < OUT_WIDTH) write_vector(EPILOGUE, ${_place(out)}, sum${out}, LANES);
% endfor
</%def>

<%def name="_place(out)">${Expr("at") + out * problem.groups}, channel</%def>
