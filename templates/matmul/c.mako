## y = a b, for each matrix of a batch. See gen/matmul/c.py.
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="arithmetic" file="/dialects/c/pairs.mako"/>
<%include file="${dialect.vocabulary}" args="lanes=lanes"/>
${arithmetic.products(lanes, pairs)}
% if b_runs_down:
    ${vector.transposition(lanes)}
% endif

<% height, depth, width = problem.sizes %>\
${dialect.constants(ROWS=height, DEPTH=depth, COLUMNS=width, BLOCK=block)}
enum { TILE_ROWS = ${rows}, VECTORS = ${vectors}, WIDTH = VECTORS * LANES };
enum { TASK_ROWS = ${rows * tiles}, TASK_COLUMNS = ${panels * vectors * lanes} };
${dialect.constants(ROW_TASKS=row_tasks, COLUMN_TASKS=column_tasks)}
${dialect.constants(A_ROW=a.row_stride, A_COLUMN=a.column_stride, B_ROW=b.row_stride, B_COLUMN=b.column_stride)}
typedef ${dialect.type(problem.dtype)} element;

/* The panels are [panel][BLOCK][WIDTH]. Beyond the last column they hold zeros. */
#define PACKED(k, column) (packed + (column) / WIDTH * BLOCK * WIDTH + (k) * WIDTH + (column) % WIDTH)

INLINE void pack_panels(SIZES_PARAMETER, float *packed, const ${dialect.type(b.dtype)} *b, int depth, int columns) {
    const int padded = (columns + WIDTH - 1) / WIDTH * WIDTH;
    ${pack_transposed() if b_runs_down else pack_rows()}
    % if pairs:
        for (int column = 0; column < padded; column += WIDTH) pair_rows(PACKED(0, column), depth, WIDTH, WIDTH);
    % endif
}

% if in_place:
    /* A pointer to each row. A tile that overhangs the last row repeats it. */
    typedef const float *const *strip_of_a;
    #define FACTOR(i, k) strip[i][(ptrdiff_t)(k) * A_COLUMN]
% else:
    /* What a tile sums beyond the last row is never stored. */
    enum { PITCH = ${pitch} };
    typedef const float *strip_of_a;
    #define FACTOR(i, k) strip[${"(k) * PITCH + (i)" if a_runs_down else "(i) * PITCH + (k)"}]

    INLINE void copy_strip(SIZES_PARAMETER, float *strip, const ${dialect.type(a.dtype)} *a, int rows, int depth) {
        % if a_runs_down:
            for (ptrdiff_t k = 0; k < depth; k++)
                for (int i = 0; i < rows; i += LANES)
                    store(&FACTOR(i, k), load_${a.dtype}(a + k * A_COLUMN + i, rows - i));
        % else:
            for (ptrdiff_t i = 0; i < rows; i++)
                for (ptrdiff_t k = 0; k < depth; k += LANES) {
                    ${read_row(a, "a + i * A_ROW + k * A_COLUMN", "A_COLUMN", "depth - (int)k")}
                    store(&FACTOR(i, k), values);
                }
        % endif
        % if pairs:
            ${"pair_rows(strip, depth, rows, PITCH)" if a_runs_down else "pair_columns(strip, rows, depth, PITCH)"};
        % endif
    }
% endif

## amx.mako replaces the blocks of this file.
<%block name="register_tile">
INLINE void multiply_tile(SIZES_PARAMETER, vfloat *tile, strip_of_a strip, const float *panel, int steps) {
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * VECTORS; i++) tile[i] = splat(0);
    for (ptrdiff_t k = 0; k < steps; k++) {
#pragma GCC unroll 32
        for (int i = 0; i < TILE_ROWS * VECTORS; i++)
            tile[i] = multiply_add(tile[i], FACTOR(i / VECTORS, k), load(panel + k * WIDTH + i % VECTORS * LANES));
    }
}
</%block>

/* `rows` and `columns` are what the task has left from the tile's corner on. */
INLINE void store_tile(SIZES_PARAMETER, element *y, const vfloat *tile, int rows, int columns) {
    if (rows >= TILE_ROWS && columns >= WIDTH) {
#pragma GCC unroll 32
        for (ptrdiff_t i = 0; i < TILE_ROWS * VECTORS; i++)
            store_${problem.dtype}(y + i / VECTORS * COLUMNS + i % VECTORS * LANES, tile[i], LANES);
        return;
    }
    vfloat spilled[TILE_ROWS][VECTORS];
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * VECTORS; i++) spilled[i / VECTORS][i % VECTORS] = tile[i];
    for (ptrdiff_t i = 0; i < MIN(rows, TILE_ROWS); i++)
        for (int at = 0; at < MIN(columns, WIDTH); at += LANES)
            store_${problem.dtype}(y + i * COLUMNS + at, spilled[i][at / LANES], columns - at);
}

${dialect.begin("multiply")}
    const ptrdiff_t batch = task / COLUMN_TASKS / ROW_TASKS;
    const ptrdiff_t first_row = task / COLUMN_TASKS % ROW_TASKS * TASK_ROWS;
    const ptrdiff_t first_column = task % COLUMN_TASKS * TASK_COLUMNS;
    const int rows = (int)MIN(TASK_ROWS, ROWS - first_row), columns = (int)MIN(TASK_COLUMNS, COLUMNS - first_column);
    (void)batch;
    a += ${a.start + "first_row * A_ROW"};
    b += ${b.start + "first_column * B_COLUMN"};
    y += ${y.start + "first_row * COLUMNS + first_column"};

    <%block name="begin_task"/>
    for (ptrdiff_t start = 0; start < DEPTH; start += BLOCK) {
        const int depth = (int)MIN(BLOCK, DEPTH - start);
        pack_panels(SIZES, packed, b + start * B_ROW, depth, columns);
        for (ptrdiff_t row = 0; row < rows; row += TILE_ROWS) {
            % if in_place:
                const float *strip[TILE_ROWS];
                for (int i = 0; i < TILE_ROWS; i++) strip[i] = a + MIN(row + i, rows - 1) * A_ROW + start * A_COLUMN;
            % else:
                copy_strip(SIZES, strip, a + row * A_ROW + start * A_COLUMN, (int)MIN(TILE_ROWS, rows - row), depth);
            % endif
            for (int column = 0; column < columns; column += WIDTH) {
                vfloat tile[TILE_ROWS * VECTORS];
                multiply_tile(SIZES, tile, strip, PACKED(0, column), STEPS(depth));
                % if several_blocks:
                    ${add_earlier_blocks()}
                % endif
                store_tile(SIZES, y + row * COLUMNS + column, tile, rows - (int)row, columns - column);
            }
        }
    }
    <%block name="end_task"/>
}

## Declares `values`: up to LANES elements along a row of the matrix, and then zeros.
<%def name="read_row(matrix, pointer, stride, count)" filter="trim">
% if matrix.column_stride == 1:
    const vfloat values = load_${matrix.dtype}(${pointer}, ${count});
% else:
    vfloat values = splat(0);
    for (ptrdiff_t lane = 0; lane < MIN(LANES, ${count}); lane++)
        values[lane] = load_${matrix.dtype}(${pointer} + lane * ${stride}, 1)[0];
% endif
</%def>

<%def name="pack_rows()" filter="trim">
for (ptrdiff_t k = 0; k < depth; k++) {
    ptrdiff_t column = 0;
    for (; column < columns; column += LANES) {
        ${read_row(b, "b + k * B_ROW + column * B_COLUMN", "B_COLUMN", "columns - (int)column")}
        store(PACKED(k, column), values);
    }
    for (; column < padded; column += LANES) store(PACKED(k, column), splat(0));
}
</%def>

<%def name="pack_transposed()" filter="trim">
for (ptrdiff_t column = 0; column < padded; column += LANES)
    for (int k = 0; k < depth; k += LANES) {
        vfloat square[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = column + i < columns ? load_${b.dtype}(b + (column + i) * B_COLUMN + k, depth - k) : splat(0);
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            if (k + i < depth) store(PACKED(k + i, column), square[i]);
    }
</%def>

<%def name="add_earlier_blocks()" filter="trim">
/* Until the last block, the sums go to scratch. */
float *earlier = sums + row * TASK_COLUMNS + column * TILE_ROWS;
if (start > 0) {
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * VECTORS; i++) tile[i] += load(earlier + i * LANES);
}
if (start + BLOCK < DEPTH) {
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * VECTORS; i++) store(earlier + i * LANES, tile[i]);
    continue;
}
</%def>
