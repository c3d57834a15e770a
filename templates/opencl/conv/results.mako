## The ways from a work item's `sums[rows][columns]` to y. In `row` and `column`, which place sums[i][j] within
## the work group's tile, the variables are i and j; each `run` of columns is adjacent.
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>

<%def name="run_of(lanes)">${v.gather([f"sums[i][j + {lane}]" if lane else "sums[i][j]" for lane in range(lanes)])}</%def>

<%def name="from_registers(rows, columns, run, row, column)" filter="trim">
<% lanes = gemm.store_lanes(run if target.has("cpu") or run % 16 else 8) %>
Place row_places[${rows}];
${v.unroll_on_gpu()}
for (int i = 0; i < ${rows}; ++i)
    row_places[i] = row_place(row_tile * ${tiling.rows} + ${row});
${v.unroll_on_gpu()}
for (int j = 0; j < ${columns}; j += ${lanes}) {
    const uint column = column_tile * ${tiling.columns} + ${column};
    const Place place = column_place(product, column);
    const uint channel = output_channel(product, column);
    ${epilogue.channel_terms(lanes, "channel")}
    ${v.unroll_on_gpu()}
    for (int i = 0; i < ${rows}; ++i) {
        if (in_output(row_places[i], place)) {
            const uint offset = row_places[i].offset + place.offset;
            ${epilogue.store(lanes, capture(run_of, lanes), "offset")}
        }
    }
}
</%def>
