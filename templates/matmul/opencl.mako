## y = a b, for each matrix of a batch. See gen/matmul/opencl.py.
<% vectors = dialect.vectors(lanes) %>\
<%include file="${dialect.vocabulary}" args="lanes=lanes"/>

${dialect.constants(ROWS=problem.sizes[0], DEPTH=problem.sizes[1], COLUMNS=problem.sizes[2])}
enum { TILE_ROWS = ${rows}, BLOCK = ${block} };

${dialect.begin("multiply")}
    const uint item = get_global_id(0);
    if (item >= ${items}) return;
% for name, value in place.items():
    const uint ${name} = ${value};
% endfor
    a += ${starts["a"]};
    b += ${starts["b"] + "column"};
    y += ${starts["y"] + "column"};

    vfloat sums[TILE_ROWS] = {0};
    for (uint start = 0; start < DEPTH; start += BLOCK) {
        vfloat block[TILE_ROWS] = {0};
        #pragma unroll 4
        for (uint k = start; k < min(start + BLOCK, (uint)DEPTH); k++) {
            const vfloat factor = ${vectors.load_aligned(problem.dtype, "b + k * COLUMNS")};
            #pragma unroll
            for (uint i = 0; i < TILE_ROWS; i++) {
                /* A tile that overhangs the last row repeats it. */
                const uint row = min(first_row + i, ROWS - 1u);
                block[i] += ${vectors.element("a", "row * DEPTH + k")} * factor;
            }
        }
        #pragma unroll
        for (uint i = 0; i < TILE_ROWS; i++) sums[i] += block[i];
    }

    #pragma unroll
    for (uint i = 0; i < TILE_ROWS; i++) {
        if (first_row + i >= ROWS) break;
        ${vectors.store_aligned(problem.dtype, "y + (first_row + i) * COLUMNS", "sums[i]")}
    }
}
