## Copies between attention's strided matrices and its scratch, which holds floats. Each picks its loop by the strides.

## A panel has a lane for each query and a row for each column of the matrix. Lanes past the last query are zero.
<%def name="to_panel(matrix, factor=1)">
<% name, scaled = matrix.name, "" if factor == 1 else f" * {dialect.number(factor)}" %>
static void ${name}_to_panel(
    SIZES_PARAMETER, float *panel, const ${dialect.type(matrix.dtype)} *${name}, ptrdiff_t query, int count,
    ptrdiff_t first_column, int columns
) {
    (void)first_column, (void)query;
    ${name} += ${matrix.at("query", "first_column")};
    % if matrix.row_stride == 1:
        for (ptrdiff_t column = 0; column < columns; column++) {
            #pragma GCC unroll 4
            for (int at = 0; at < PANEL; at += LANES) {
                const vfloat values = at < count ? ${some(matrix, "at", "column", "count - at")} : splat(0);
                store(panel + column * PANEL + at, values${scaled});
            }
        }
    % elif matrix.column_stride == 1:
        for (ptrdiff_t at = 0; at < PANEL; at += LANES)
            for (int column = 0; column < columns; column += LANES) {
                vfloat square[LANES];
                #pragma GCC unroll 16
                for (int i = 0; i < LANES; i++)
                    square[i] = at + i < count ? ${some(matrix, "at + i", "column", "columns - column")} : splat(0);
                transpose(square);
                #pragma GCC unroll 16
                for (int i = 0; i < LANES; i++) store(panel + (column + i) * PANEL + at, square[i]${scaled});
            }
    % else:
        for (ptrdiff_t column = 0; column < columns; column++)
            for (ptrdiff_t at = 0; at < PANEL; at++)
                panel[column * PANEL + at] = at < count ? ${some(matrix, "at", "column", 1)}[0]${scaled} : 0;
    % endif
}
</%def>

<%def name="to_block(matrix, block, columns)">
<% name = matrix.name %>
static void ${name}_to_block(
    SIZES_PARAMETER, float *block, const ${dialect.type(matrix.dtype)} *${name}, ptrdiff_t first_key, int keys
) {
    (void)first_key;
    ${name} += ${matrix.at("first_key", 0)};
    % if block.key_step == 1:
        for (ptrdiff_t column = 0; column < ${columns}; column++)
            for (int key = 0; key < keys; key += LANES)
                store(block + column * ${block.column_step} + key, ${some(matrix, "key", "column", "keys - key")});
    % elif matrix.column_stride == 1:
        for (ptrdiff_t key = 0; key < keys; key++) {
            #pragma GCC unroll 4
            for (int at = 0; at < ${columns}; at += LANES)
                store(block + key * ${block.key_step} + at, ${some(matrix, "key", "at", f"{columns} - at")});
        }
    % else:
        for (ptrdiff_t key = 0; key < keys; key++)
            for (ptrdiff_t at = 0; at < ${columns}; at++)
                block[key * ${block.key_step} + at] = ${some(matrix, "key", "at", 1)}[0];
    % endif
}
</%def>

## Pairs each block along the sum that it is in: k along the depth, and v along the keys.
<%def name="pair_blocks(k, v)">
% if k.key_step == 1:
    pair_rows(k_block, DEPTH, keys, ${k.column_step});
% else:
    pair_columns(k_block, keys, DEPTH, ${k.key_step});
% endif
% if v.key_step == 1:
    pair_columns(v_block, WIDTH, keys, ${v.column_step});
% else:
    pair_rows(v_block, keys, WIDTH, ${v.key_step});
% endif
</%def>

<%def name="from_panel(y)">
/* Divides a panel of sums by the totals of their weights, and stores it. */
static void panel_to_y(
    SIZES_PARAMETER, ${dialect.type(y.dtype)} *y, const float *panel, const vfloat *totals, ptrdiff_t query, int count
) {
    y += ${y.at("query", 0)};
    for (ptrdiff_t at = 0; at < count; at += LANES) {
        const vfloat total = totals[at / LANES], share = 1 / total;
        % if y.column_stride == 1:
            for (int column = 0; column < WIDTH; column += LANES) {
                vfloat square[LANES];
                #pragma GCC unroll 16
                for (int i = 0; i < LANES; i++) square[i] = ${mean("(column + i)")};
                transpose(square);
                #pragma GCC unroll 16
                for (int i = 0; i < LANES; i++)
                    if (at + i < count) store_${y.dtype}(&y[${y.at("at + i", "column")}], square[i], WIDTH - column);
            }
        % else:
            for (ptrdiff_t column = 0; column < WIDTH; column++) {
                const vfloat means = ${mean("column")};
                % if y.row_stride == 1:
                    store_${y.dtype}(&y[${y.at("at", "column")}], means, (int)(count - at));
                % else:
                    for (int i = 0; i < MIN(LANES, count - at); i++)
                        store_${y.dtype}(&y[${y.at("at + i", "column")}], splat(means[i]), 1);
                % endif
            }
        % endif
    }
}
</%def>

<%def name="mean(column)">\
<% value = f"load(panel + {column} * PANEL + at) * share" %>\
${f"pick(total > 0, {value}, splat(0))" if problem.zero_masked_rows else value}\
</%def>

## Up to `count` adjacent elements, as floats.
<%def name="some(matrix, row, column, count)">\
<% loaded = f"load_{matrix.dtype}(&{matrix.name}[{matrix.at(row, column)}], {count})" %>\
${dialect.vectors(plan.lanes).cast(loaded, matrix.dtype, "f32")}\
</%def>
