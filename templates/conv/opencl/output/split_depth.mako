## Split-K. SLICES work groups share the depth of a tile, and each leaves its sums in the buffer `partial_sums`, which
## holds a padded matrix for each slice and product. A second kernel adds the slices up and finishes the outputs.
<%! from kernelwright.gen.expressions import Expr %>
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
<% vector, rows = dialect.vectors(gemm.store_lanes(4), sum_dtype), divisor("ROWS", gemm.rows) %>
// A work item adds up LANES adjacent columns of one row, and stores them.
${dialect.begin("add_partial_sums")}
    enum { LANES = ${vector.lanes}, ROW_ITEMS = COLUMNS / LANES, PADDED_COLUMNS = COLUMN_TILES * TILE_COLUMNS };
    const uint padded_rows = ROW_TILES * TILE_ROWS, slice_size = PRODUCTS * padded_rows * PADDED_COLUMNS;
    const uint item = get_global_id(0), column = item % ROW_ITEMS * LANES;
    const uint row = ${Expr("item / ROW_ITEMS") % rows};
    const uint product_index = ${Expr("item / ROW_ITEMS") // rows};
    if (product_index >= PRODUCTS)
        return;

    const uint first = (product_index * padded_rows + row) * PADDED_COLUMNS + column;
    ${vector.type} total = 0;
    #pragma unroll
    for (uint slice = 0; slice < SLICES; ++slice)
        total += ${vector.load_aligned(sum_dtype, "partial_sums + first + slice * slice_size")};

    const Product product = product_at(product_index);
    const Pixel row_part = output_row(SIZES, row), column_part = output_column(SIZES, product, column);
    const uint channel = output_channel(product, column);
    ${epilogue.load_constants(vector.lanes)}
    if (in_output(SIZES, row_part, column_part)) {
        const uint offset = row_part.offset + column_part.offset;
        ${epilogue.store(vector.lanes, "total")}
    }
}
</%def>
