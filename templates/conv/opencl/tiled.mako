<%inherit file="unit.mako"/>
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>
<%namespace name="products" file="gemm.mako"/>
<%namespace name="results" file="results.mako"/>
<%
    items, source, lanes = local_rows * local_columns, gemm.input, gemm.load_lanes(4)
    pitch = tiling.rows + 4
    input_pieces, weight_pieces = tiling.rows * depth // lanes, tiling.columns * depth // 4
    input_loads, weight_loads = ceil_div(input_pieces, items), ceil_div(weight_pieces, items)
    tail = f" && channel < {gemm.shape.in_channels}" if gemm.shape.in_channels % depth else ""
%>
${products.indexing(source, gemm.shape.in_channels)}
${products.pack_weights_by_channel()}

// A step's input is loaded in pieces of ${lanes}, numbered in the order of their addresses.
% if gemm.layout == "NHWC":
static inline uint piece_row(uint piece) { return piece / ${depth // lanes}; }
static inline uint piece_channel(uint piece) { return piece % ${depth // lanes} * ${lanes}; }
% else:
static inline uint piece_row(uint piece) { return piece % ${tiling.rows}; }
static inline uint piece_channel(uint piece) { return piece / ${tiling.rows}; }
% endif

${dialect.begin("convolve")}
    __local ${v.sum(4)} memory[${local_bytes // 16}];
    ${products.work_group()}
    ${products.first_step()}
    const uint item_row = get_local_id(1), item_column = get_local_id(0), item = item_row * ${local_columns} + item_column;
    Place places[${input_loads}];
    #pragma unroll
    for (int i = 0; i < ${input_loads}; ++i)
        places[i] = input_place(product, row_tile * ${tiling.rows} + piece_row(item + i * ${items}));
    ${v.sum()} sums[${rows}][${columns}] = {{0}};

    // Each turn loads one step while it multiplies the one before.
    for (int step = -1; step < steps; ++step) {
        ${v.sum(lanes)} next_inputs[${input_loads}];
        ${v.sum(4)} next_weights[${weight_loads}];
        if (step + 1 < steps) {
            #pragma unroll
            for (int i = 0; i < ${input_loads}; ++i) {
                const uint channel = chunk * ${depth} + piece_channel(item + i * ${items});
                const uint offset = places[i].offset + dy * ${source.y} + dx * ${source.x} + channel * ${source.channel};
                next_inputs[i] = 0;
                if (in_input(places[i], dy, dx)${tail}${f" && item < {input_pieces}" if input_pieces < items else ""})
                    next_inputs[i] = ${v.load(lanes, problem.dtype, "x + offset")}${f" - {capture(epilogue.quant, 'input_zero')}" if problem.quantized else ""};
            }
            #pragma unroll
            for (int i = 0; i < ${weight_loads}; ++i)
                next_weights[i] = ${v.load(4, dialect.buffers["packed"].dtype, f"packed + block * {4 * weight_pieces} + (item % {weight_pieces} + i * {items}) * 4")};
            ${products.next_step()}
        }

        if (step >= 0) {
            __local const ${v.sum(4)} *inputs = memory + (uint)step % ${buffers} * ${depth * (pitch + tiling.columns) // 4};
            __local const ${v.sum(4)} *filters = inputs + ${depth * pitch // 4};
            ${v.unroll_on_gpu()}
            for (int channel = 0; channel < ${depth}; ++channel) {
% for i in range(rows // 4):
                const ${v.sum(4)} input${i} = inputs[channel * ${pitch // 4} + item_row + ${i * local_rows}];
% endfor
% for j in range(columns // 4):
                const ${v.sum(4)} weights${j} = filters[channel * ${tiling.columns // 4} + item_column + ${j * local_columns}];
% endfor
% for i in range(rows):
% for j in range(columns):
                sums[${i}][${j}] = ${v.multiply_add(f"input{i // 4}.s{i % 4}", f"weights{j // 4}.s{j % 4}", f"sums[{i}][{j}]")};
% endfor
% endfor
            }
        }
% if buffers == 1:
        barrier(CLK_LOCAL_MEM_FENCE);
% endif

        if (step + 1 < steps) {
            __local ${v.sum(4)} *buffer = memory + (uint)(step + 1) % ${buffers} * ${depth * (pitch + tiling.columns) // 4};
            #pragma unroll
            for (int i = 0; i < ${input_loads}; ++i) {
                const uint piece = item + i * ${items};
                ${f"if (item < {input_pieces}) " if input_pieces < items else ""}{
% for lane in range(lanes):
                    ((__local ${v.sum()} *)buffer)[(piece_channel(piece) + ${lane}) * ${pitch} + piece_row(piece)] = ${v.lane("next_inputs[i]", lanes, lane)};
% endfor
                }
            }
            #pragma unroll
            for (int i = 0; i < ${weight_loads}; ++i)
                ${f"if (item < {weight_pieces}) " if weight_pieces < items else ""}buffer[${depth * pitch // 4} + item + i * ${items}] = next_weights[i];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    ${results.store(rows, columns, 4, f"(i / 4 * {local_rows} + item_row) * 4 + i % 4", f"(j / 4 * {local_columns} + item_column) * 4 + j % 4")}
}
${results.add_slices()}
