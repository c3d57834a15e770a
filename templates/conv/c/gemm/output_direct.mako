## NHWC: the microkernel applies the epilogue and writes y itself. It tests nothing: all panels are equally full and
## every phase of every position lies inside the output. Spare rows write position 0 again, with the same values.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="output" file="../output.mako"/>

<%def name="functions()">
${output.writing()}

/* The first output of the tile's position (n, i, j). */
INLINE int first_output(SIZES_PARAMETER, struct tile tile, int n, int i, int j) {
    return (int)output_at(
        SIZES, BATCH_INDEX(n), 0, OUTPUT_Z(n, 0), (tile.row + i) * PHASES_Y, (tile.column + j) * PHASES_X);
}
</%def>

## In the microkernel.

<%def name="parameters()">const int *outputs, ptrdiff_t offset, int channel, EPILOGUE_PARAMETERS</%def>

## A group of vectors is written when the last of them is ready.
<%def name="store(m, v)">
<% group = schedule.direct_groups.get((m, v), ()) %>
% if len(group) == 4:
    write_four(EPILOGUE, (struct finished[]){
        % for row, vector in group:
            {${_place(row, vector)}, sum${row}_${vector}},
        % endfor
    });
% elif group:
    write_vector(EPILOGUE, ${_place(m, v)}, sum${m}_${v}, ${schedule.direct_lanes(v)});
% endif
</%def>

<%def name="_place(m, v)" filter="trim">
outputs[${m}] + ${Expr("offset") + v * schedule.lanes}, ${Expr("channel") + v * schedule.lanes}
</%def>

## In the task.

<%def name="begin_task()">
/* List where each position's outputs start. */
int outputs[MAX_POSITIONS];
for (int n = 0, p = 0; n < tile.images; n++)
    for (int i = 0; i < tile.rows; i++)
        for (int j = 0; j < tile.columns; j++) outputs[p++] = first_output(SIZES, tile, n, i, j);
for (int spare = positions; spare % MR; spare++) outputs[spare] = first_output(SIZES, tile, 0, 0, 0);
</%def>

<%def name="begin_panel()">
/* This panel's outputs lie `offset` after a position's first. */
const int channel = group * GROUP_OUTPUTS + slice_channel(slice);
const ptrdiff_t offset = (PHASE_ROWS(py) * OUT_WIDTH + panel) * OUT_CHANNELS + channel;
</%def>

<%def name="before_multiply()">
if (PREFETCH_OUTPUTS)
    for (int m = 0; m < MR; m++)
        for (int j = 0; j < NR; j += CACHE_LINE / sizeof *y) {
            __builtin_prefetch(y + outputs[first + m] + offset + j, 1);
            prefetch_residuals(EPILOGUE, outputs[first + m] + offset + j);
        }
</%def>

<%def name="arguments()">outputs + first, offset, channel, EPILOGUE</%def>
<%def name="after_multiply()"/>
<%def name="end_slice()"/>
