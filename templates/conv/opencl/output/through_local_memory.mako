## The work group writes its sums to a tile in local memory and reads them back in the output's order, so that
## neighbouring work items store to neighbouring addresses. The tile takes the place of the operands in `memory`.
<%inherit file="base.mako"/>
<%namespace name="epilogue" file="../${context['epilogue_file']}"/>

<%def name="store(row, column)" filter="trim">
<% staging = stores.staging %>
enum { TILE_PITCH = ${staging.pitch} };
__local Sum *tile = (__local Sum *)memory;
__local uint4 *row_parts = (__local uint4 *)(tile + TILE_ROWS * TILE_PITCH);
barrier(CLK_LOCAL_MEM_FENCE);

// Each row's place in the output is computed once, and the sums go to the tile.
for (uint row = item; row < TILE_ROWS; row += ITEMS) {
    const Pixel part = output_row(SIZES, row_tile * TILE_ROWS + row);
    row_parts[row] = (uint4)(part.offset, ${each("part.{a}")}${", 0" * (each.rank == 2)});
}
% if stores.depth_parts == 1:
    ${write_tile(row, column, "=")}
    barrier(CLK_LOCAL_MEM_FENCE);
% else:
    // Several warps hold sums for the same outputs. They add them to the tile in turn.
    % for turn in range(stores.depth_parts):
        if (depth_part == ${turn}) {
            ${write_tile(row, column, "+=" if turn else "=")}
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    % endfor
% endif

${store_tile(staging)}
</%def>

<%def name="write_tile(row, column, assign)" filter="trim">
<% vector = dialect.vectors(stores.lanes, sum_dtype) %>
${unroll_on_gpu}
for (int i = 0; i < ${stores.rows}; ++i) {
    ${unroll_on_gpu}
    for (int j = 0; j < ${stores.columns}; j += ${stores.lanes}) {
        const ${vector.type} values = ${self.sums_vector(stores.lanes)};
        __local Sum *to = tile + (${row}) * TILE_PITCH + ${column};
        *(__local ${vector.type} *)to ${assign} values;
    }
}
</%def>

<%def name="store_tile(staging)" filter="trim">
<% vector = dialect.vectors(staging.store_lanes, sum_dtype) %>
// The work items now form TEAMS rectangles of ACROSS by DOWN, side by side. Each stores LANES columns at a time.
// Any that are left over start past the last column.
enum { TEAMS = ${staging.teams}, ACROSS = ${staging.across}, DOWN = ${staging.down}, LANES = ${vector.lanes} };
const uint first_row = item / ACROSS % DOWN, team = item / (ACROSS * DOWN);
const uint first_column = team < TEAMS ? (team * ACROSS + item % ACROSS) * LANES : TILE_COLUMNS;
for (uint tile_column = first_column; tile_column < TILE_COLUMNS; tile_column += TEAMS * ACROSS * LANES) {
    const uint column = column_tile * TILE_COLUMNS + tile_column;
    const Pixel column_part = output_column(SIZES, product, column);
    const uint channel = output_channel(product, column);
    ${epilogue.load_constants(vector.lanes)}
    #pragma unroll ${1 if target.has("cpu") else 4}
    for (uint row = first_row; row < TILE_ROWS; row += DOWN) {
        const uint4 saved = row_parts[row];
        const Pixel row_part = {saved.x, saved.y, saved.z${", saved.w" * (each.rank == 3)}};
        __local const Sum *from = tile + row * TILE_PITCH + tile_column;
        const ${vector.type} total = ${vector.load_local("from")};
        if (in_output(SIZES, row_part, column_part)) {
            const uint offset = row_part.offset + column_part.offset;
            ${epilogue.store(vector.lanes, "total")}
        }
    }
}
</%def>
