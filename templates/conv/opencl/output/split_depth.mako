## Split-K. SLICES work groups share the depth of a tile, and each leaves its sums in the buffer `partial_sums`, which
## holds a padded matrix for each slice and product. A second kernel adds the slices up and finishes the outputs.
<%inherit file="base.mako"/>
<%namespace name="epilogue" file="../${context['epilogue_file']}"/>

<%def name="store(row, column)" filter="trim">
<% vector = dialect.vectors(stores.lanes, sum_dtype) %>
enum { PADDED_COLUMNS = COLUMN_TILES * TILE_COLUMNS };
const uint tiles_above = (slice * PRODUCTS + product_index) * ROW_TILES + row_tile;
const uint corner = tiles_above * (TILE_ROWS * PADDED_COLUMNS) + column_tile * TILE_COLUMNS;
${unroll_on_gpu}
for (int i = 0; i < ${stores.rows}; ++i) {
    ${unroll_on_gpu}
    for (int j = 0; j < ${stores.columns}; j += ${stores.lanes}) {
        const ${vector.type} values = ${self.sums_vector(stores.lanes)};
        __global Sum *to = partial_sums + corner + (${row}) * PADDED_COLUMNS + ${column};
        ${vector.store_aligned(sum_dtype, "to", "values")}
    }
}
</%def>

<%def name="kernels()" filter="trim">
<% vector = dialect.vectors(gemm.store_lanes(4), sum_dtype) %>
// A work item adds up LANES adjacent columns of one row, and stores them.
${dialect.begin("add_partial_sums")}
    enum { PADDED_ROWS = ROW_TILES * TILE_ROWS, PADDED_COLUMNS = COLUMN_TILES * TILE_COLUMNS };
    enum { LANES = ${vector.lanes}, ROW_ITEMS = COLUMNS / LANES, SLICE_SIZE = PRODUCTS * PADDED_ROWS * PADDED_COLUMNS };
    const uint item = get_global_id(0), column = item % ROW_ITEMS * LANES, row = item / ROW_ITEMS % ROWS;
    const uint product_index = item / (ROW_ITEMS * ROWS);
    if (product_index >= PRODUCTS)
        return;

    const uint first = (product_index * PADDED_ROWS + row) * PADDED_COLUMNS + column;
    ${vector.type} total = 0;
    #pragma unroll
    for (uint slice = 0; slice < SLICES; ++slice)
        total += ${vector.load_aligned(sum_dtype, "partial_sums + first + slice * SLICE_SIZE")};

    const Product product = product_at(product_index);
    const Pixel row_part = output_row(row), column_part = output_column(product, column);
    const uint channel = output_channel(product, column);
    ${epilogue.load_constants(vector.lanes)}
    if (in_output(row_part, column_part)) {
        const uint offset = row_part.offset + column_part.offset;
        ${epilogue.store(vector.lanes, "total")}
    }
}
</%def>
