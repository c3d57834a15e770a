## Resampling along one axis. See gen/sampling/resample.py.
<%namespace name="sweep" file="../layers/sweep.mako"/>
/* An axis of INPUTS elements gets POSITIONS. Each of those is a weighted sum of TAPS inputs. */
${dialect.constants(INPUTS=problem.input[problem.axis], POSITIONS=problem.size, TAPS=problem.taps)}

<%sweep:kernel args="vectors, run">
    <% lane_step = 0 if shares_taps else 1 %>\
    const int line = ${line_start}, position = ${position};
    ${vectors.type} result = ${vectors.splat("0")};
    ${dialect.unroll} 4
    for (int tap = 0; tap < TAPS; tap++) {
        const int entry = tap * POSITIONS + position;
        % if shares_taps:
            const ${vectors.type} values = ${vectors.load("x", "line + sources[entry]", run.length)};
        % else:
            ${gather(vectors, run.length)}
        % endif
        % if problem.mode == "nearest":
            result = values;
        % else:
            result += values * ${vectors.load("weights", "entry", run.length, lane_step)};
        % endif
    }
    % if problem.extrapolates:
        const ${vectors.type} is_outside = ${vectors.load("outside", "position", run.length, lane_step)};
        result = ${vectors.pick(f"is_outside != {vectors.splat('0')}", vectors.splat("fill[0]"), "result")};
    % endif
</%sweep:kernel>

typedef ${dialect.int64} i64;
INLINE int clamped(i64 place, int inputs) { return place < 0 ? 0 : place < inputs ? (int)place : inputs - 1; }

% if problem.mode != "nearest":
    ${filter_weight()}
% endif

/* Tabulates each position's taps: their offsets in a line of x, and their weights. */
${dialect.begin("tabulate")}
    enum { TABLE_TASK = ${table_task} };
    const int first = (int)${dialect.grid_index} * TABLE_TASK;
    for (int at = first; at < first + TABLE_TASK && at < POSITIONS; at++) {
        ${locate()}
        % if problem.mode == "nearest":
            sources[at] = ${Expr("clamped(whole, INPUTS)") * problem.inner};
        % else:
            ${weigh_taps()}
        % endif
    }
}

<%def name="gather(vectors, count)">
    % for lane in range(count):
        <% value = vectors.element("x", f"line + sources[{Expr('entry') + lane}]") %>\
        const ${dialect.type(vectors.dtype)} lane${lane} = ${value};
    % endfor
    const ${vectors.type} values = ${vectors.join([f"lane{lane}" if lane < count else "0" for lane in range(lanes)])};
</%def>

<%def name="filter_weight()">
/* The weight of an input at the distance x. */
INLINE float filter_weight(float x) {
    % if problem.mode == "cubic":
        const float a = ${dialect.number(problem.cubic_a)};
        return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
    % else:
        return x < 1 ? 1 - x : 0;
    % endif
}
</%def>

<%def name="locate()">
    /* The position lies remainder / divisor beyond an input. `whole` is that input, or the nearest one. */
    const i64 step = ${problem.step}, start = ${problem.start}, divisor = ${problem.divisor};
    const i64 numerator = at * step + start, remainder = (numerator % divisor + divisor) % divisor;
    const i64 rounding_bias = ${problem.rounding_bias};
    const i64 whole = (numerator - remainder) / divisor + (2 * remainder + rounding_bias >= 2 * divisor);
    % if problem.extrapolates:
        outside[at] = numerator < 0 || numerator > (INPUTS - 1) * divisor;
    % endif
</%def>

<%def name="weigh_taps()">
    /* The taps lie evenly about it, and their weights add up to 1. */
    const float fraction = (float)remainder / (float)divisor;
    % if problem.antialias:
        const float narrowing = (float)${problem.widening[1]} / (float)${problem.widening[0]};
    % endif
    float total = 0;
    for (int tap = 0; tap < TAPS; tap++) {
        const int place = tap - (TAPS - 1) / 2, entry = tap * POSITIONS + at;
        const int source = clamped(whole + place, INPUTS);
        const float distance = place > 0 ? place - fraction : fraction - place;
        const float weight = filter_weight(${"distance * narrowing" if problem.antialias else "distance"});
        sources[entry] = ${Expr("source") * problem.inner};
        weights[entry] = ${"source == whole + place ? weight : 0" if problem.exclude_outside else "weight"};
        total += weights[entry];
    }
    for (int tap = 0; tap < TAPS && total != 0; tap++) weights[tap * POSITIONS + at] /= total;
</%def>
