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

## Through `memory`, so that neighbouring work items write neighbouring outputs. `parts` sets of work items,
## numbered by `part`, hold sums for the same outputs, which are added on the way.
<%def name="through_local(rows, columns, run, row, column, parts=1)" filter="trim">
<% vector, lanes = capture(v.sum, min(run, staging.write_lanes)), staging.store_lanes %>
__local ${v.sum()} *tile = (__local ${v.sum()} *)memory;
__local uint4 *row_places = (__local uint4 *)(tile + ${tiling.rows * staging.pitch});
barrier(CLK_LOCAL_MEM_FENCE);
for (uint row = item; row < ${tiling.rows}; row += ${staging.items}) {
    const Place place = row_place(row_tile * ${tiling.rows} + row);
    row_places[row] = (uint4)(place.offset, place.y, place.x, 0);
}
% for part in range(parts):
${f"if (part == {part}) " if parts > 1 else ""}{
    ${v.unroll_on_gpu()}
    for (int i = 0; i < ${rows}; ++i) {
        ${v.unroll_on_gpu()}
        for (int j = 0; j < ${columns}; j += ${min(run, staging.write_lanes)})
            *(__local ${vector} *)(tile + (${row}) * ${staging.pitch} + ${column}) ${"+=" if part else "="} ${run_of(min(run, staging.write_lanes))};
    }
}
barrier(CLK_LOCAL_MEM_FENCE);
% endfor

const uint first_row = item / ${staging.across} % ${staging.down}, team = item / ${staging.across * staging.down};
const uint first_column = team < ${staging.teams} ? (team * ${staging.across} + item % ${staging.across}) * ${lanes} : ${tiling.columns};
for (uint tile_column = first_column; tile_column < ${tiling.columns}; tile_column += ${staging.teams * staging.across * lanes}) {
    const uint column = column_tile * ${tiling.columns} + tile_column;
    const Place place = column_place(product, column);
    const uint channel = output_channel(product, column);
    ${epilogue.channel_terms(lanes, "channel")}
    #pragma unroll ${1 if target.has("cpu") else 4}
    for (uint row = first_row; row < ${tiling.rows}; row += ${staging.down}) {
        const uint4 kept = row_places[row];
        const Place cell = {kept.x, kept.y, kept.z};
        const ${v.sum(lanes)} total = ${v.gather([f"*(__local {capture(v.sum, min(lanes, 4))} *)(tile + row * {staging.pitch} + tile_column + {lane})" for lane in range(0, lanes, 4)], lanes)};
        if (in_output(cell, place)) {
            const uint offset = cell.offset + place.offset;
            ${epilogue.store(lanes, "total", "offset")}
        }
    }
}
</%def>

## Where work groups share the depth, each leaves its sums for `add_slices`.
<%def name="to_slices(rows, columns, run, row, column)" filter="trim">
<% width = tiling.column_tiles * tiling.columns %>
const uint corner = ((slice * ${gemm.products} + product_index) * ${tiling.row_tiles} + row_tile) * ${tiling.rows * width} + column_tile * ${tiling.columns};
${v.unroll_on_gpu()}
for (int i = 0; i < ${rows}; ++i) {
    ${v.unroll_on_gpu()}
    for (int j = 0; j < ${columns}; j += ${run})
        ${v.store(run, dialect.buffers["slices"].dtype, f"slices + corner + ({row}) * {width} + {column}", capture(run_of, run))}
}
</%def>

<%def name="store(rows, columns, run, row, column, parts=1)" filter="trim">
% if tiling.split > 1:
${to_slices(rows, columns, run, row, column)}
% elif staging:
${through_local(rows, columns, run, row, column, parts)}
% else:
${from_registers(rows, columns, run, row, column)}
% endif
</%def>

<%def name="add_slices()">
% if tiling.split > 1:
<% lanes = gemm.store_lanes(4); runs = gemm.columns // lanes %>
${dialect.begin("add_slices")}
    const uint item = get_global_id(0), column = item % ${runs} * ${lanes}, row = item / ${runs} % ${gemm.rows};
    const uint product_index = item / ${runs * gemm.rows};
    if (product_index >= ${gemm.products})
        return;
    const uint first = (product_index * ${tiling.row_tiles * tiling.rows} + row) * ${tiling.column_tiles * tiling.columns} + column;
    ${v.sum(lanes)} total = 0;
    #pragma unroll
    for (uint slice = 0; slice < ${tiling.split}; ++slice)
        total += ${v.load(lanes, dialect.buffers["slices"].dtype, f"slices + first + slice * {tiling.padded_outputs}")};

    const Product product = product_at(product_index);
    const Place cell = row_place(row), place = column_place(product, column);
    const uint channel = output_channel(product, column);
    ${epilogue.channel_terms(lanes, "channel")}
    if (in_output(cell, place)) {
        const uint offset = cell.offset + place.offset;
        ${epilogue.store(lanes, "total", "offset")}
    }
}
% endif
</%def>
