## While it multiplies, a task prefetches the residuals (the epilogue's other inputs) for the panel's outputs.
## Each register tile takes a few positions: a core drops the prefetches that find its queue full.

## In multiply().

<%def name="parameters()">, EPILOGUE_PARAMETERS, ptrdiff_t first, const int **wanted</%def>

<%def name="prefetch()">
for (int i = 0; i < ${schedule.prefetched_positions}; i++, ++*wanted)
    for (int c = 0; c < NR; c += CACHE_LINE / sizeof *y) prefetch_residuals(EPILOGUE, first + **wanted + c);
</%def>

## In the task.

<%def name="begin_task()">
/* List how far each position's outputs lie from those of the tile's first position. Spare entries are 0. */
int outputs[${schedule.prefetched_positions * schedule.panel_uses * schedule.panel_points}] = {0}, *next = outputs;
for (int n = 0; n < tile.images; n++)
    for (int i = 0; i < tile.rows; i++)
        for (int j = 0; j < tile.columns; j++)
            *next++ = (int)output_at(
                SIZES, BATCH_INDEX(n) - BATCH_INDEX(0), 0, OUTPUT_Z(n, 0) - OUTPUT_Z(0, 0), i * PHASES_Y, j * PHASES_X);
</%def>

<%def name="begin_panel()">
const int *wanted = outputs;
const ptrdiff_t first = output_at(
    SIZES, BATCH_INDEX(0), group * GROUP_OUTPUTS + slice_channel(slice), OUTPUT_Z(0, py),
    (ptrdiff_t)tile.row * PHASES_Y + PHASE_Y(py) - SHIFT_Y, (ptrdiff_t)tile.column * PHASES_X + px - SHIFT_X);
</%def>

<%def name="arguments()">, EPILOGUE, first, &wanted</%def>
