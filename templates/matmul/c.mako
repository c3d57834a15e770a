## y = a b, for each matrix of a batch. See gen/matmul/c.py.
<%include file="${dialect.vocabulary}" args="lanes=lanes"/>

<% height, depth, width = problem.sizes %>\
${dialect.constants(ROWS=height, DEPTH=depth, COLUMNS=width, BLOCK=block)}
enum { TILE_ROWS = ${rows}, VECTORS = ${vectors}, TASK_ROWS = TILE_ROWS * ${tiles} };
enum { WIDTH = VECTORS * LANES, PITCH = BLOCK + LANES };
${dialect.constants(PANELS=panels, ROW_TASKS=row_tasks)}
typedef ${dialect.type(problem.dtype)} element;

/* Copies `count` elements as floats, and fills up to `padded` with zeros, in whole vectors. */
INLINE void copy_row(float *to, const element *from, int count, int padded) {
    for (int at = 0; at < padded; at += LANES)
        store(to + at, at < count ? load_${problem.dtype}(from + at, count - at) : splat(0));
}

/* Multiplies a strip of `a` by a panel of `b`. The first block of the depth starts the sums, and others add to them. */
INLINE void multiply_tile(const float *strip, const float *panel, int depth, int first_block, float *sums) {
    vfloat tile[TILE_ROWS * VECTORS];
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * VECTORS; i++) tile[i] = splat(0);
    for (int k = 0; k < depth; k++) {
#pragma GCC unroll 32
        for (int i = 0; i < TILE_ROWS * VECTORS; i++)
            tile[i] += strip[i / VECTORS * PITCH + k] * load(panel + k * WIDTH + i % VECTORS * LANES);
    }
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * VECTORS; i++)
        store(sums + i * LANES, first_block ? tile[i] : tile[i] + load(sums + i * LANES));
}

${dialect.begin("multiply")}
    const ptrdiff_t batch = task / PANELS / ROW_TASKS;
    const ptrdiff_t first_row = task / PANELS % ROW_TASKS * TASK_ROWS, column = task % PANELS * WIDTH;
    const int rows = (int)MIN(TASK_ROWS, ROWS - first_row), width = (int)MIN(WIDTH, COLUMNS - column);
    (void)batch;
    a += ${starts["a"] + "first_row * DEPTH"};
    b += ${starts["b"] + "column"};
    y += ${starts["y"] + "first_row * COLUMNS + column"};

    for (ptrdiff_t start = 0; start < DEPTH; start += BLOCK) {
        const int depth = (int)MIN(BLOCK, DEPTH - start);
        for (int k = 0; k < depth; k++) copy_row(panel + k * WIDTH, b + (start + k) * COLUMNS, width, WIDTH);
        for (int row = 0; row < rows; row += TILE_ROWS) {
            /* A tile that overhangs the last row repeats it. */
            for (int i = 0; i < TILE_ROWS; i++)
                copy_row(strip + i * PITCH, a + (ptrdiff_t)MIN(row + i, rows - 1) * DEPTH + start, depth, depth);
            multiply_tile(strip, panel, depth, start == 0, sums + row * WIDTH);
        }
    }

    for (ptrdiff_t row = 0; row < rows; row++)
        for (int at = 0; at < width; at += LANES)
            store_${problem.dtype}(y + row * COLUMNS + at, load(sums + row * WIDTH + at), width - at);
}
