## What the bodies in this folder stand on, in C and OpenCL: the type vfloat, and the walk over a matrix.
<%!
    import textwrap
%>

<%def name="vocabulary(functions=False)">
<%include file="${dialect.vocabulary}" args="lanes=lanes, functions=functions"/>
</%def>

## A stage's function. The caller's body gets the vectors' spelling and the run that it is in. It finds `row` and
## `column` declared, and declares `result`, which is stored there.
<%def name="function(sweep)">
<%
    stage, vectors, body = sweep.stage, dialect.vectors(lanes), caller.body

    def step(run, depth):
        store = vectors.store(stage.args[-1], f"(int)row * {stage.width} + column", "result", run.length)
        return textwrap.indent(f"{capture(body, vectors, run).strip()}\n{store}", "    " * depth)
%>
${dialect.begin(stage.function)}
% if dialect.opencl:
## Signed, or the branches below may become a switch on a 2-bit integer, which Oclgrind gets wrong.
    const int item = get_global_id(0), step_in_row = item % ${sweep.steps};
    const uint row = item / ${sweep.steps};
    if (row >= ${stage.rows}) return;
% for run in sweep.runs:
    ${"if" if loop.first else "} else if"} (step_in_row < ${run.first_step + run.steps}) {
        const int column = ${run.start} + (step_in_row - ${run.first_step}) * ${run.length};
${step(run, 2)}
% endfor
    }
% else:
    const int piece = task % ${sweep.pieces};
    const unsigned first_row = task / ${sweep.pieces} * ${sweep.task_rows};
    for (unsigned row = first_row; row < MIN(first_row + ${sweep.task_rows}, ${stage.rows}u); row++) {
% for run in sweep.runs:
<% share = ceil_div(run.steps, sweep.pieces) %>\
        for (int i = piece * ${share}; i < MIN((piece + 1) * ${share}, ${run.steps}); i++) {
            const int column = ${run.start} + i * ${run.length};
${step(run, 3)}
        }
% endfor
    }
% endif
}
</%def>
