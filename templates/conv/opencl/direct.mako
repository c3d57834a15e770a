<%inherit file="unit.mako"/>
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>
<%namespace name="products" file="gemm.mako"/>
<%namespace name="results" file="results.mako"/>
<%
    vector, source = capture(v.sum, width), gemm.input
    lanes = 1 if target.has("cpu") else gemm.load_lanes(4)
%>
${products.indexing(source, gemm.shape.in_channels)}
${products.pack_weights_by_channel()}

${dialect.begin("convolve")}
    ${products.work_group()}
    const uint item_row = get_local_id(${int(columns_first)}), item_column = get_local_id(${int(not columns_first)}) * ${width * vectors};
% if problem.quantized:
    const int input_zero = ${epilogue.quant("input_zero")};
% endif
% for i in range(rows):
    const Place place${i} = input_place(product, row_tile * ${tiling.rows} + item_row + ${i * local_rows});
    ${vector} ${", ".join(f"sum{i}_{j} = 0" for j in range(vectors))};
% endfor

    uint panel = first_block(product, column_tile) * ${tiling.channels * tiling.columns} + item_column;
    for (uint dy = 0; dy < product.taps_y * ${gemm.y.pitch}; dy += ${gemm.y.pitch}) {
        for (uint dx = 0; dx < product.taps_x * ${gemm.x.pitch}; dx += ${gemm.x.pitch}) {
            // A tap in the padding reads the first pixel instead, and drops what it read.
% for i in range(rows):
            const bool inside${i} = in_input(place${i}, dy, dx);
            __global const ${dialect.type(problem.dtype)} *pixel${i} = ${gemm.shape.source} + (inside${i} ? place${i}.offset + dy * ${source.y} + dx * ${source.x} : 0);
% endfor
            #pragma unroll ${1 if target.has("cpu") else 8 // lanes if rows * vectors * width <= 16 else 4 // lanes}
            for (uint channel = 0; channel < ${tiling.channels}; channel += ${lanes}, panel += ${lanes * tiling.columns}) {
% for i in range(rows):
                const ${v.sum(lanes)} read${i} = ${v.load(lanes, problem.dtype, f"pixel{i} + channel * {source.channel}")};
                const ${v.sum(lanes)} input${i} = inside${i} ? read${i}${" - input_zero" if problem.quantized else ""} : (${v.sum(lanes)})0;
% endfor
% for lane in range(lanes):
% for j in range(vectors):
                const ${vector} weights${lane}_${j} = ${v.load(width, dialect.buffers["packed"].dtype, f"packed + panel + {lane * tiling.columns + j * width}")};
% for i in range(rows):
                sum${i}_${j} = ${v.multiply_add(f"({vector}){capture(v.lane, f'input{i}', lanes, lane)}", f"weights{lane}_{j}", f"sum{i}_{j}")};
% endfor
% endfor
% endfor
            }
        }
    }

    ${v.sum()} sums[${rows}][${width * vectors}];
% for i in range(rows):
% for j in range(vectors):
% if width > 1:
    vstore${width}(sum${i}_${j}, ${j}, sums[${i}]);
% else:
    sums[${i}][${j}] = sum${i}_${j};
% endif
% endfor
% endfor
    ${results.from_registers(rows, width * vectors, width * vectors, f"item_row + i * {local_rows}", "item_column + j")}
}
