## What both languages share: the layouts, the launches `pack` and `start`, and the cell. See gen/recurrent.
<% v = dialect.vectors(lanes) %>\
<%include file="${dialect.vocabulary}" args="lanes=lanes, functions=True"/>

${dialect.constants(STEPS=problem.steps, BATCH=problem.batch, DIRECTIONS=problem.directions, HIDDEN=problem.hidden)}
enum { GATES = ${problem.gates}, PHASES = ${len(phases)}, TILE_ROWS = ${rows} };

/* The packed weights are [direction][slice][gate][HIDDEN][WIDTH]. */
enum { SLICES = ${slices}, WIDTH = ${width}, GATE_WEIGHTS = HIDDEN * WIDTH };

/* The state is [plane][direction][sequence][PITCH]. Even steps read h from one plane, and odd steps from the other. */
enum { ${", ".join(planes)} };
enum { PITCH = ${pitch} };
#define STATE_AT(plane, direction, row) ((((plane) * DIRECTIONS + (direction)) * BATCH + (row)) * PITCH)
% if len(phases) > 1:
    /* The first phase multiplies h for the gates z and r, and the second multiplies r h for the candidate. */
    #define FACTOR_PLANE(step, phase) ((phase) ? RESET : (step) % 2)
% else:
    #define FACTOR_PLANE(step, phase) ((step) % 2)
% endif

/* The position in the sequence that a step takes. */
% if problem.direction == "bidirectional":
    #define TIME(step, direction) ((direction) ? STEPS - 1 - (step) : (step))
% else:
    #define TIME(step, direction) (${"STEPS - 1 - (step)" if problem.direction == "reverse" else "step"})
% endif
#define X_AT(time, direction, row) ((((time) * BATCH + (row)) * DIRECTIONS + (direction)) * GATES * HIDDEN)

/* Packs one row of a slice. Beyond the last unit it holds zeros. */
${dialect.begin("pack")}
    const int index = (int)${dialect.grid_index}, k = index % HIDDEN, gate = index / HIDDEN % GATES;
    const int slice = index / (HIDDEN * GATES) % SLICES, direction = index / (HIDDEN * GATES * SLICES);
    if (index >= ${packed_rows}) return;
    for (int column = 0; column < WIDTH; column++) {
        const int unit = slice * WIDTH + column;
        vfloat weight = ${v.splat("0")};
        if (unit < HIDDEN)
            weight = ${v.load("weights", "((direction * GATES + gate) * HIDDEN + unit) * HIDDEN + k", 1)};
        ${v.store("packed", "index * WIDTH + column", "weight", 1)}
    }
}

/* Sets SPAN units of the state of one sequence in one direction. */
enum { SPAN = ${span}, SPANS = PITCH / SPAN };
${dialect.begin("start")}
    const int row = (int)${dialect.grid_index} / SPANS, first = (int)${dialect.grid_index} % SPANS * SPAN;
    if (row >= DIRECTIONS * BATCH) return;
    for (int unit = first; unit < first + SPAN; unit += ${lanes}) {
        const vfloat h = ${initial(v, "initial_h")};
        ${v.store("state", "row * PITCH + unit", "h")}
        % if problem.cell == "lstm":
            const vfloat c = ${initial(v, "initial_c")};
            ${v.store("state", "STATE_AT(CELL, 0, row) + unit", "c")}
        % endif
    }
}
% for name, formulas in functions.items():

    INLINE vfloat activation_${name}(vfloat ${v.variable("input0")}, int direction) {
        % if len(formulas) > 1:
            if (direction) {
                ${returning(v.formula(formulas[1]))}
            }
        % else:
            (void)direction;
        % endif
        ${returning(v.formula(formulas[0]))}
    }
% endfor

/* Takes one vector of units of one sequence from the sums of a phase's gates to its new state. */
## Oclgrind cannot run what a compiler makes of `restrict` in an inlined function.
INLINE void cell(
    SIZES_PARAMETER,
    ${",\n".join(dialect.parameters(cell_buffers, cell_writes)).replace("restrict ", "")},
    int step, int phase, int direction, int row, int unit, const vfloat sums[GATES]) {
    const int time = TIME(step, direction), x_at = X_AT(time, direction, row) + unit;
    #define STATE(plane) (STATE_AT(plane, direction, row) + unit)
    #define PROJECTED(gate) ${v.load("x", "x_at + (gate) * HIDDEN", count)}
    % if "bias" in problem.given:
        #define BIAS(gate) ${v.load("bias", "(direction * GATES + (gate)) * HIDDEN + unit", count)}
        #define RECURRENT(gate) (sums[gate] + BIAS(gate))
    % else:
        #define RECURRENT(gate) sums[gate]
    % endif
    (void)phase;

    % if problem.cell == "lstm":
        ${lstm(v)}
    % elif problem.cell == "gru":
        ${gru(v)}
    % else:
        vfloat h = activation_f(PROJECTED(0) + RECURRENT(0), direction);
    % endif

    vfloat output = h;
    % if "lengths" in problem.given:
        if (time >= lengths[row]) {
            /* Outside the sequence the state stays as it is. An empty sequence ends in zeros. */
            output = ${v.splat("0")};
            h = lengths[row] > 0 ? ${v.load("state", "STATE(step % 2)")} : output;
            % if problem.cell == "lstm":
                c = lengths[row] > 0 ? old_c : output;
            % endif
        }
    % endif
    ${v.store("y", "((time * BATCH + row) * DIRECTIONS + direction) * HIDDEN + unit", "output", count)}
    ${keep(v, "h", "1 - step % 2")}
    % if problem.cell == "lstm":
        ${keep(v, "c", "CELL")}
    % endif
}

<%def name="initial(v, name)" filter="trim">
${v.load(name, "row * HIDDEN + unit", count) if name in problem.given else v.splat("0")}
</%def>

<%def name="returning(code)" filter="trim">
${"\n".join(code.statements)}
return ${code.result};
</%def>

## Stores a state for the next step and, at the last step, for the caller.
<%def name="keep(v, name, plane)" filter="trim">
${v.store("state", f"STATE({plane})", name)}
if (step == STEPS - 1) {
    ${v.store(f"last_{name}", "(direction * BATCH + row) * HIDDEN + unit", name, count)}
}
</%def>

<%def name="lstm(v)" filter="trim">
% if "peepholes" in problem.given:
    #define PEEPHOLE(gate) ${v.load("peepholes", "(direction * 3 + (gate)) * HIDDEN + unit", count)}
    #define GATE(gate, c) activation_f(PROJECTED(gate) + RECURRENT(gate) + PEEPHOLE(gate) * (c), direction)
% else:
    #define GATE(gate, c) activation_f(PROJECTED(gate) + RECURRENT(gate), direction)
% endif
const vfloat old_c = ${v.load("state", "STATE(CELL)")};
const vfloat input_gate = GATE(0, old_c);
const vfloat forget_gate = ${"1 - input_gate" if problem.input_forget else "GATE(2, old_c)"};
vfloat c = forget_gate * old_c + input_gate * activation_g(PROJECTED(3) + RECURRENT(3), direction);
vfloat h = GATE(1, c) * activation_h(c, direction);
</%def>

<%def name="gru(v)" filter="trim">
#define GATE(gate) activation_f(PROJECTED(gate) + RECURRENT(gate), direction)
const vfloat old_h = ${v.load("state", "STATE(step % 2)")};
% if problem.linear_before_reset:
    const vfloat update = GATE(0), recalled = GATE(1) * RECURRENT(2);
% else:
    if (phase == 0) {
        const vfloat update = GATE(0), reset_h = GATE(1) * old_h;
        ${v.store("state", "STATE(UPDATE)", "update")}
        ${v.store("state", "STATE(RESET)", "reset_h")}
        return;
    }
    const vfloat update = ${v.load("state", "STATE(UPDATE)")}, recalled = RECURRENT(2);
% endif
vfloat h = (1 - update) * activation_g(PROJECTED(2) + recalled, direction) + update * old_h;
</%def>
