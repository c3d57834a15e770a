## NHWC with `fold`: output_buffered.mako with two defs replaced. The panels' columns run through the pairs
## (horizontal phase, channel), which is the order of a position's outputs in one row of y.
<%inherit file="output_buffered.mako"/>

<%def name="begin_panel()">
/* This panel has `channels` of the pairs (phase, channel), from number `column` on.
 * Their outputs lie `offset` after a position's first. */
const int column = panel * NR, channel = column % OUT_CHANNELS;
const int channels = MIN(NR, PHASES_X * OUT_CHANNELS - column);
const ptrdiff_t offset = PHASE_ROWS(py) * OUT_WIDTH * OUT_CHANNELS + column;
</%def>

<%def name="write_position()">
if (ox < 0 || ox + PHASES_X > OUT_WIDTH) {
    /* Some phases lie outside the row. Write only the columns from `begin` up to `end`. */
    const int begin = MAX(MAX(-ox, 0) * OUT_CHANNELS - column, 0);
    const int end = MIN(MIN(OUT_WIDTH - ox, PHASES_X) * OUT_CHANNELS - column, channels);
    if (begin < end)
        write_run(
            EPILOGUE, at + begin, (column + begin) % OUT_CHANNELS,
            sums + m * NR + begin, end - begin);
    continue;
}
${parent.write_vectors("(channel + j) % OUT_CHANNELS")}
</%def>
