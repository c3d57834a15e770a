## NCHW: the microkernel's vectors run along the channels, but the output's run along a row. So a whole slice's sums
## are gathered in the scratch buffer sums[position][panel][NR], and then transposed into y, row by row.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="output" file="../output.mako"/>

<%def name="functions()">
${output.writing()}
${output.transposing()}
</%def>

## In the microkernel.

<%def name="parameters()">scalar *restrict sums</%def>

<%def name="store(m, v)">
store_vec(${Expr("sums") + (m * schedule.slice_panels * schedule.nr + v * schedule.lanes)}, sum${m}_${v});
</%def>

## In the task.

<%def name="begin_task()"/>
<%def name="begin_panel()"/>
<%def name="before_multiply()"/>
<%def name="arguments()">sums + ((ptrdiff_t)first * SLICE_PANELS + panel) * NR</%def>
<%def name="after_multiply()"/>

<%def name="end_slice()">
/* Write the slice: one output row of `channels` planes for each row of the tile. */
const int within = slice_channel(slice), channel = group * GROUP_OUTPUTS + within;
const int channels = MIN(NR, MIN(GROUP_OUTPUTS - within, OUT_CHANNELS - channel));
for (int n = 0; n < tile.images; n++)
    for (int i = 0; i < tile.rows; i++) {
        const ptrdiff_t oy = (ptrdiff_t)(tile.row + i) * PHASES_Y + PHASE_Y(py);
        const ptrdiff_t left = (ptrdiff_t)tile.column * PHASES_X;
        const scalar *row = sums + (ptrdiff_t)(n * tile.rows + i) * tile.columns * PHASES_X * NR;
        write_planes(
            SIZES, EPILOGUE, BATCH_INDEX(n), channel, channels, OUTPUT_Z(n, py), oy, left,
            row, tile.columns * PHASES_X);
    }
</%def>
