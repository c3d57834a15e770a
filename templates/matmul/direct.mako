## y = a b, for each matrix of a batch. See gen/matmul/direct.py.
<%! from kernelwright.gen.expressions import Expr %>\
<% vectors = dialect.vectors(lanes) %>\
<%include file="${dialect.vocabulary}" args="lanes=lanes"/>

${dialect.constants(ROWS=problem.sizes[0], DEPTH=problem.sizes[1], COLUMNS=problem.sizes[2])}
enum { TILE_ROWS = ${rows}, BLOCK = ${block} };

${dialect.begin("multiply")}
    const int item = get_global_id(0);
    if (item >= ${items}) return;
% for name, value in place.items():
    const int ${name} = ${value};
% endfor
    a += ${a.start};
    b += ${b.start + b.at(0, "column")};
    y += ${y.start + "column"};

    vfloat sums[TILE_ROWS] = {0};
    for (int start = 0; start < DEPTH; start += BLOCK) {
        vfloat block[TILE_ROWS] = {0};
        #pragma unroll 4
        for (int k = start; k < min(start + BLOCK, DEPTH); k++) {
            const vfloat factor = ${read_b(vectors, Expr("b") + b.at("k", 0))};
            #pragma unroll
            for (int i = 0; i < TILE_ROWS; i++) {
                /* A tile that overhangs the last row repeats it. */
                const int row = min(first_row + i, ROWS - 1);
                block[i] += ${vectors.element("a", a.at("row", "k"))} * factor;
            }
        }
        #pragma unroll
        for (int i = 0; i < TILE_ROWS; i++) sums[i] += block[i];
    }

    #pragma unroll
    for (int i = 0; i < TILE_ROWS; i++) {
        if (first_row + i >= ROWS) break;
        ${vectors.store_aligned(problem.dtype, "y + (first_row + i) * COLUMNS", "sums[i]")}
    }
}

<%def name="read_b(vectors, pointer)" filter="trim">
${vectors.load_aligned(b.dtype, pointer) if aligned else vectors.gather(b.dtype, pointer, b.column_stride)}
</%def>
