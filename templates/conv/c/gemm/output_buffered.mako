## NHWC: the microkernel stores its sums in a small buffer. The task then writes those that belong in the output:
## a panel may have spare channels, and at the image's edge some phases of a position lie outside it.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="output" file="../output.mako"/>

<%def name="functions()">
${output.writing()}
</%def>

## In the microkernel.

<%def name="parameters()">scalar *restrict sums</%def>

<%def name="store(m, v)">
store_vec(${Expr("sums") + (m * schedule.nr + v * schedule.lanes)}, sum${m}_${v});
</%def>

## In the task.

<%def name="begin_task()">
/* List each position's first output pixel: its place in y, its row and its column. */
struct { ptrdiff_t at; int oy, ox; } outputs[MAX_POSITIONS];
for (int n = 0, p = 0; n < tile.images; n++)
    for (int i = 0; i < tile.rows; i++)
        for (int j = 0; j < tile.columns; j++, p++) {
            const int oy = (tile.row + i) * PHASES_Y - SHIFT_Y, ox = (tile.column + j) * PHASES_X - SHIFT_X;
            outputs[p].at = output_at(SIZES, BATCH_INDEX(n), 0, OUTPUT_Z(n, 0), oy, ox);
            outputs[p].oy = oy, outputs[p].ox = ox;
        }
</%def>

<%def name="begin_panel()">
/* This panel has `channels` outputs from `channel` on. They lie `offset` after a position's first. */
const int within = slice_channel(slice), channel = group * GROUP_OUTPUTS + within;
const int channels = MIN(NR, MIN(GROUP_OUTPUTS - within, OUT_CHANNELS - channel));
const ptrdiff_t offset = PHASE_ROWS(py) * OUT_WIDTH * OUT_CHANNELS + (panel * OUT_CHANNELS + channel);
</%def>

<%def name="before_multiply()">
scalar sums[MR * NR + LANES] __attribute__((aligned(64)));
const int last_image_outside = OUTPUT_Z(tile.images - 1, py) >= OUT_DEPTH; /* in this phase of the depth */
const int count = MIN(MR, positions - last_image_outside * tile.rows * tile.columns - first);
if (PREFETCH_OUTPUTS)
    for (int m = 0; m < count; m++)
        for (int j = 0; j < NR; j += CACHE_LINE / sizeof *y) {
            const ptrdiff_t at = outputs[first + m].at + offset + j;
            __builtin_prefetch((const void *)((uintptr_t)y + sizeof *y * at), 1);
            prefetch_residuals(EPILOGUE, at);
        }
</%def>

<%def name="arguments()">sums</%def>

<%def name="after_multiply()">
/* Write each position's sums, if this phase of it lies inside the output. */
for (int m = 0; m < count; m++) {
    const int oy = outputs[first + m].oy + PHASE_Y(py), ox = outputs[first + m].ox;
    const ptrdiff_t at = outputs[first + m].at + offset;
    if (oy >= OUT_HEIGHT) continue;
    ${self.write_position()}
}
</%def>

<%def name="write_position()">
if (ox + panel >= OUT_WIDTH) continue;
${write_vectors("channel + j")}
</%def>

## `channel` is C text: the channel of the panel's column j.
<%def name="write_vectors(channel)">
#pragma GCC unroll 8
for (int j = 0; j < NR; j += LANES)
    if (j < channels)
        write_vector(
            EPILOGUE, at + j, ${channel},
            load_vec(sums + m * NR + j), ${output.lanes_to_write("channels - j")});
</%def>

<%def name="end_slice()"/>
