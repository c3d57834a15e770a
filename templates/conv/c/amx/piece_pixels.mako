## NHWC: a piece goes through the epilogue into y, as gemm's buffered or folded output writes a position.
<%namespace name="output" file="../${context['schedule'].output_file}"/>

<%def name="parameters()">EPILOGUE_PARAMETERS</%def>
<%def name="destination()">EPILOGUE</%def>

<%def name="functions()">
/* The first output of the tile's position (n, i, j). */
INLINE struct piece piece_at(SIZES_PARAMETER, struct tile tile, int n, int i, int j) {
    const int oz = (int)OUTPUT_Z(n, 0);
    const int oy = (tile.row + i) * PHASES_Y - SHIFT_Y, ox = (tile.column + j) * PHASES_X - SHIFT_X;
    return (struct piece){.at = output_at(SIZES, BATCH_INDEX(n), 0, oz, oy, ox), .oz = oz, .oy = oy, .ox = ox};
}
#define POSITION_OUTPUTS (output_at(SIZES, 0, 0, 0, 0, PHASES_X) - output_at(SIZES, 0, 0, 0, 0, 0))

/* Writes the next piece, if this phase of it lies inside the output. */
NOINLINE void write_piece(SIZES_PARAMETER, EPILOGUE_PARAMETERS, struct unwritten *left, const scalar *restrict sums) {
    const struct piece piece = *left->next++;
    const int group = left->group, slice = left->slice, panel = left->panel, py = slice % ROW_PHASES;
    if (piece.oz + py / PHASES_Y >= OUT_DEPTH || piece.oy + PHASE_Y(py) >= OUT_HEIGHT) return;
    ${_begin_panel()}
    ptrdiff_t at = piece.at + offset;
    for (int m = piece.first, ox = piece.ox; m < piece.end; m++, ox += PHASES_X, at += POSITION_OUTPUTS) {
        if (PHASES_X == 1 && ox + panel >= OUT_WIDTH) __builtin_unreachable();
        ${output.write_position()}
    }
}

/* Fetches the cache lines that write_piece() will need, a block later. */
INLINE void prefetch_piece(
    SIZES_PARAMETER, EPILOGUE_PARAMETERS, const struct piece *piece, int group, int slice, int panel) {
    if (!PREFETCH_OUTPUTS) return;
    const int py = slice % ROW_PHASES;
    ${_begin_panel()}
    ptrdiff_t at = piece->at + offset;
    for (int m = piece->first; m < piece->end; m++, at += POSITION_OUTPUTS)
        for (int j = 0; j < channels; j += CACHE_LINE / sizeof *y) {
            __builtin_prefetch((const void *)((uintptr_t)y + sizeof *y * (at + j)), 1);
            prefetch_residuals(EPILOGUE, at + j);
        }
}
</%def>

<%def name="begin_block()">
const struct piece *unfetched = current.next;
</%def>

<%def name="prefetch()">
if (unfetched != current.end) prefetch_piece(SIZES, EPILOGUE, unfetched++, group, slice, panel);
</%def>

<%def name="end_slice()"/>

<%def name="_begin_panel()">
${output.begin_panel()}
(void)group, (void)channel;
% if schedule.shape.out_channels % schedule.nr == 0:
    if (channels != NR) __builtin_unreachable(); /* which spares a test for each vector */
% endif
</%def>
