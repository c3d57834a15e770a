## A recurrent layer. See gen/recurrent/c.py.
<%include file="cell.mako"/>

enum { VECTORS = ${vectors}, TASK_ROWS = ${rows * tiles}, SPLIT = ${split} };
${dialect.constants(ROW_TASKS=row_tasks)}
typedef ${dialect.type(problem.dtype)} element;

/* Multiplies the states of `rows` sequences by some gates of a slice. The numbers are constants at each call. */
INLINE void multiply(const float *states, const element *slice, int rows, int first_gate, int gates,
    vfloat sums[][GATES]) {
    const int columns = gates * VECTORS;
    vfloat tile[TILE_ROWS * GATES * VECTORS];
    slice += first_gate * GATE_WEIGHTS;
#pragma GCC unroll 32
    for (int i = 0; i < rows * columns; i++) tile[i] = splat(0);
    for (int k = 0; k < HIDDEN; k++, slice += WIDTH) {
#pragma GCC unroll 32
        for (int i = 0; i < rows * columns; i++) {
            const element *weights = slice + i % gates * GATE_WEIGHTS + i / gates % VECTORS * LANES;
            tile[i] += states[i / columns * PITCH + k] * load_${problem.dtype}(weights, LANES);
        }
    }
#pragma GCC unroll 32
    for (int i = 0; i < rows * columns; i++) sums[i / gates][first_gate + i % gates] = tile[i];
}

/* Multiplies as many of the sequences that are left as one register tile takes, and returns their number. */
static int multiply_tile(const float *states, const element *slice, int phase, int left, vfloat sums[][GATES]) {
    (void)phase;
% for gates in phases:
    <% when = f"phase == {loop.index} && " if not loop.last else "" %>\
    % for height in heights:
        if (${when}left >= ${height})
            return multiply(states, slice, ${height}, ${gates.start}, ${len(gates)}, sums), ${height};
    % endfor
% endfor
    __builtin_unreachable();
}

${dialect.begin("advance")}
    const int direction = (int)(task / ROW_TASKS / SPLIT), part = (int)(task / ROW_TASKS % SPLIT);
    const int first_row = (int)(task % ROW_TASKS) * TASK_ROWS, end_row = MIN(first_row + TASK_ROWS, BATCH);
    const int first_slice = SLICES * part / SPLIT, slices = SLICES * (part + 1) / SPLIT - first_slice;
    vfloat sums[TILE_ROWS * VECTORS][GATES] = {0};
% if stepwise:
    ${one_phase()}
% else:
    for (int repeat = 0; repeat < STEPS * PHASES; repeat++) {
        ${one_phase()}
    }
% endif
}

<%def name="one_phase()" filter="trim">
const int step = repeat / PHASES, phase = repeat % PHASES;
for (int turn = 0; turn < slices; turn++) {
    const int slice = first_slice + (step % 2 ? slices - 1 - turn : turn);
    const element *weights = packed + (ptrdiff_t)(direction * SLICES + slice) * GATES * GATE_WEIGHTS;
    for (int row = first_row, rows; row < end_row; row += rows) {
        /* The cell's inputs arrive during the product. */
        const element *projected = x + X_AT(TIME(step, direction), direction, row) + slice * WIDTH;
        for (int i = 0; i < MIN(TILE_ROWS, end_row - row); i++)
            for (int gate = 0; gate < GATES; gate++)
                __builtin_prefetch(projected + (i * DIRECTIONS * GATES + gate) * HIDDEN);

        const float *states = state + STATE_AT(FACTOR_PLANE(step, phase), direction, row);
        rows = multiply_tile(states, weights, phase, end_row - row, sums);
        for (int i = 0; i < rows * VECTORS; i++) {
            const int unit = slice * WIDTH + i % VECTORS * LANES;
            if (unit < HIDDEN)
                cell(SIZES, ${", ".join(cell_buffers)},
                    step, phase, direction, row + i / VECTORS, unit, sums[i]);
        }
    }
}
</%def>
