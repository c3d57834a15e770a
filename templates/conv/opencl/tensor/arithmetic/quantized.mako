## 8-bit data with symmetric weights. The mma multiplies the stored values, so the input's zero point is taken off
## separately:
##
##     sum((x - input_zero) * w) = sum(x * w) - input_zero * sum(w)
##
## The last term is known for each column once the weights are packed, and the accumulators start from it.
##
## The buffer `quant_data` holds that term for each column; then a vector of the input's zero point, which is the value
## of the padding; and then copies of the epilogue's constants, which saves each launch four arguments.
<%inherit file="plain.mako"/>

<%def name="definitions()" filter="trim">
${parent.definitions()}

// In quant_data, 4 words of padding follow the columns' corrections.
enum { PADDING_START = PRODUCTS * COLUMN_TILES * TILE_COLUMNS };
</%def>

<%def name="setup_kernels()" filter="trim">
${dialect.begin("prepare_quant_data")}
    const uint item = get_global_id(0), slot = item % TILE_COLUMNS, tile = item / TILE_COLUMNS;
    if (item >= PADDING_START) {
        if (item < PADDING_START + 4)
            quant_data[item] = as_int((uchar4)(uchar)quant[INPUT_ZERO]);
        % for name, span in constant_spans.items():
            if (item >= ${span.start} && item < ${span.stop})
                quant_data[item] = ${name}[item - ${span.start}];
        % endfor
        return;
    }

    // A column's correction is -input_zero times the sum of its weights.
    const Product product = product_at(tile / COLUMN_TILES);
    const uint first = first_block(product, tile % COLUMN_TILES);
    uint total = 0;
    for (uint block = first; block < first + ${each("product.taps_{a}", between=" * ")} * CHUNKS; ++block) {
        for (uint channel = 0; channel < CHUNK_CHANNELS; ++channel)
            total += packed[block * (CHUNK_CHANNELS * TILE_COLUMNS) + slot_offset(slot, channel)] - quant[WEIGHT_ZERO];
    }
    quant_data[item] = as_int(-total * quant[INPUT_ZERO]);
}
</%def>

<%def name="find_constants()" filter="trim">
<% element = dialect.type(problem.dtype) %>
% for name, span in constant_spans.items():
    __global const int *${name} = quant_data + ${span.start};
% endfor
__global const ${element} *padding = (__global const ${element} *)(quant_data + PADDING_START);
</%def>

<%def name="copy_input(copy)">${copy}(to, inside ? from : padding, true);</%def>

<%def name="start_sums()" filter="trim">
<% pair = dialect.vectors(2, "i32") %>
// Start from the corrections for the input's zero point. Of the warps that share a sum, only the first does.
if (depth_part == 0 && slice == 0) {
    const uint first = (product_index * COLUMN_TILES + column_tile) * TILE_COLUMNS + warp_column + lane % 4 * 2;
    #pragma unroll
    for (int j = 0; j < MMAS_ACROSS; ++j) {
        const int2 correction = ${pair.load_aligned("i32", "quant_data + first + j * MMA_COLUMNS")};
        #pragma unroll
        for (int i = 0; i < MMAS_DOWN; ++i)
            accumulators[i][j] = correction.xyxy;
    }
}
</%def>
