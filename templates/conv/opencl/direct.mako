## The implicit GEMM with no local memory. gen/conv/opencl/direct.py explains the method and the parameters.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="implicit_gemm" file="gemm.mako"/>
<%namespace name="pack_weights" file="pack_weights.mako"/>
<%namespace name="output" file="${context['output_file']}"/>
<%namespace name="epilogue" file="${context['epilogue_file']}"/>
<% row_vector, channel_vector = dialect.vectors(width, sum_dtype), dialect.vectors(load_lanes, sum_dtype) %>

${implicit_gemm.definitions()}

// A work item computes ITEM_COLUMNS adjacent columns of every LOCAL_ROWS-th row. It loads LOAD_LANES channels at once.
enum { LOCAL_ROWS = ${local_rows}, ITEM_COLUMNS = ${stores.columns}, LOAD_LANES = ${load_lanes} };
enum { LOAD_WEIGHTS = LOAD_LANES * TILE_COLUMNS };  // the packed weights of those channels

${epilogue.definitions()}

${pack_weights.by_channel()}

${dialect.begin("convolve")}
    // 1. Find the work group's tile, and this work item's rows and columns in it.
    ${implicit_gemm.find_tile()}
    const uint item_row = get_local_id(${row_dimension});
    const uint item_column = get_local_id(${column_dimension}) * ITEM_COLUMNS;
    % if problem.quantized:
        const int input_zero = quant[INPUT_ZERO];
    % endif

    // 2. Find the input pixel of each row, and clear its sums.
    % for i in range(rows):
        <% row = Expr("row_tile * TILE_ROWS + item_row") + i * local_rows %>\
        const Pixel pixel${i} = input_pixel(SIZES, product, ${row});
        % for j in range(vectors):
            ${row_vector.type} sum${i}_${j} = 0;
        % endfor
    % endfor

    // 3. Sum over the taps and the input channels. The packed weights lie in that order.
    uint weights_at = first_block(product, column_tile) * (IN_CHANNELS * TILE_COLUMNS) + item_column;
    ${each("for (uint d{a} = 0; d{a} < product.taps_{a} * TAP_SPACING_{A}; d{a} += TAP_SPACING_{A})", between="\n")} {
        ${find_tap_inputs()}
        #pragma unroll ${unroll}
        for (uint channel = 0; channel < IN_CHANNELS; channel += LOAD_LANES, weights_at += LOAD_WEIGHTS) {
            ${load_inputs(channel_vector)}
            ${multiply(row_vector, channel_vector)}
        }
    }

    // 4. Store the sums, through the epilogue.
    Sum sums[${rows}][ITEM_COLUMNS];
    % for i in range(rows):
        % for j in range(vectors):
            ${row_vector.to_array(f"sums[{i}]", j, f"sum{i}_{j}")}
        % endfor
    % endfor
    ${output.store(row="item_row + i * LOCAL_ROWS", column="item_column + j")}
}

<%def name="find_tap_inputs()" filter="trim">
// A tap in the padding reads the first pixel instead, and drops what it read. That spares the inner loop a branch.
% for i in range(rows):
    const bool inside${i} = in_input(SIZES, pixel${i}, ${each("d{a}")});
    const uint offset${i} = inside${i} ? pixel${i}.offset + ${implicit_gemm.tap_distance()} : 0;
    __global const ${dialect.type(problem.dtype)} *from${i} = ${gemm.shape.source} + offset${i};
% endfor
</%def>

<%def name="load_inputs(vector)" filter="trim">
% for i in range(rows):
    const ${vector.type} read${i} = ${vector.load_aligned(problem.dtype, f"from{i} + channel * IN_STRIDE_C")};
    % if problem.quantized:
        const ${vector.type} input${i} = inside${i} ? read${i} - input_zero : (${vector.type})0;
    % else:
        const ${vector.type} input${i} = inside${i} ? read${i} : (${vector.type})0;
    % endif
% endfor
</%def>

## For each channel c that was loaded: its weights for the work item's columns, times each row's input.
<%def name="multiply(vector, channel_vector)" filter="trim">
% for c, s in enumerate(channel_vector.selectors):
    % for j in range(vectors):
        <% address = Expr("packed + weights_at") + (c * tiling.columns + j * width) %>\
        const ${vector.type} weights${c}_${j} = ${vector.load_aligned(packed_dtype, address)};
        % for i in range(rows):
            sum${i}_${j} = ${vector.multiply_add(vector.splat(f"input{i}{s}"), f"weights{c}_{j}", f"sum{i}_{j}")};
        % endfor
    % endfor
% endfor
</%def>
