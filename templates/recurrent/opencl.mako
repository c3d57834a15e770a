## A recurrent layer. See gen/recurrent/opencl.py.
<%include file="cell.mako"/>

enum { LANES = ${lanes}, ACROSS = ${across}, PARTS = ${parts} };
% if len(phases) > 1:
    #define IN_PHASE(gate) (((gate) == 2) == phase)
% else:
    #define IN_PHASE(gate) true
% endif

## Work items pass the state to each other, and `restrict` would let a compiler keep it in registers across a barrier.
${dialect.begin("advance").replace("restrict state", "state")}
% if parts > 1:
    __local vfloat partial_sums[PARTS][TILE_ROWS][GATES][ACROSS];
% endif
    const int column = get_local_id(0) % ACROSS, part = get_local_id(0) / ACROSS;
    const int group = get_group_id(0)${" / SLICES" if stepwise else ""};
    const int direction = group % DIRECTIONS, first_row = group / DIRECTIONS * TILE_ROWS;
% if stepwise:
    const int slice = get_group_id(0) % SLICES;
    ${one_slice()}
% else:
    for (int repeat = 0; repeat < STEPS * PHASES; repeat++) {
        for (int slice = 0; slice < SLICES; slice++) {
            ${one_slice()}
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        }
    }
% endif
}

<%def name="one_slice()" filter="trim">
const int step = repeat / PHASES, phase = repeat % PHASES, unit = slice * WIDTH + column * LANES;
const int weights_at = (direction * SLICES + slice) * GATES * GATE_WEIGHTS + column * LANES;
vfloat sums[TILE_ROWS][GATES] = {{0}};
#pragma unroll ${unroll}
for (int k = part; k < HIDDEN; k += PARTS) {
    /* A tile that overhangs the last sequence repeats it. */
    float factors[TILE_ROWS];
    #pragma unroll
    for (int i = 0; i < TILE_ROWS; i++)
        factors[i] = state[STATE_AT(FACTOR_PLANE(step, phase), direction, min(first_row + i, BATCH - 1)) + k];
    #pragma unroll
    for (int gate = 0; gate < GATES; gate++) {
        if (!IN_PHASE(gate)) continue;
        const int at = weights_at + gate * GATE_WEIGHTS + k * WIDTH;
        const vfloat weights = ${dialect.vectors(lanes).load_aligned(problem.dtype, "packed + at")};
        #pragma unroll
        for (int i = 0; i < TILE_ROWS; i++) sums[i][gate] += factors[i] * weights;
    }
}

% if parts > 1:
    #pragma unroll
    for (int i = 0; i < TILE_ROWS * GATES; i++)
        partial_sums[part][i / GATES][i % GATES][column] = sums[i / GATES][i % GATES];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = part; i < TILE_ROWS; i += PARTS) {
        vfloat totals[GATES] = {0};
        for (int from = 0; from < PARTS; from++)
            for (int gate = 0; gate < GATES; gate++) totals[gate] += partial_sums[from][i][gate][column];
        ${finish("totals")}
    }
% else:
    #pragma unroll
    for (int i = 0; i < TILE_ROWS; i++) {
        ${finish("sums[i]")}
    }
% endif
</%def>

<%def name="finish(sums)" filter="trim">
if (unit < HIDDEN && first_row + i < BATCH)
    cell(SIZES, ${", ".join(cell_buffers)},
        step, phase, direction, first_row + i, unit, ${sums});
</%def>
