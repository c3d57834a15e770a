## 8-bit data, four channels to an instruction. It multiplies the bytes as they are, so the zero points come off later:
##
##     sum((x - input_zero) * (w - weight_zero)) = sum(x * w) - input_zero * sum(w - weight_zero) - weight_zero * sum(x)
##
## The middle term is a column's `correction`. The last is 0 for symmetric weights, and else costs each row one more
## dot product. The padding holds input_zero, and a weight that does not exist holds weight_zero.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="pack_weights" file="../pack_weights.mako"/>
<%namespace name="weights" file="../${context['weights_file']}"/>

<%def name="extension()" filter="trim">
% if dot.has_pragma:
    #pragma OPENCL EXTENSION ${dot.extension} : enable
% else:
    // This needs ${dot.extension}, which has no pragma.
% endif
</%def>

<%def name="setup_kernels()" filter="trim">
<% vector, words = dialect.vectors(width, "i32"), dialect.vectors(width, "u32") %>\
// Inputs are multiplied as ${dot_dtype} and weights as i8. Data of the other dtype moves by 128, with its zero point.
#define DOT_INPUT_ZERO (${Expr("quant[INPUT_ZERO]") + input_shift})
#define DOT_WEIGHT_ZERO (${Expr("quant[WEIGHT_ZERO]") + weight_shift})

// A word holds the bytes of four channels.
static inline int dot_add(uint inputs, uint weights, int sum)
{
    return ${dot.by_input[dot_dtype]};
}

static inline ${vector.type} dot_add_columns(uint inputs, ${words.type} weights, ${vector.type} sums)
{
    % for s in vector.selectors:
        sums${s} = dot_add(inputs, weights${s}, sums${s});
    % endfor
    return sums;
}

// Where a weight lies among the packed bytes.
static inline uint packed_byte(uint block, uint channel, uint slot)
{
    return ((block * CHUNK_CHANNELS + channel) / 4 * TILE_COLUMNS + slot) * 4 + channel % 4;
}

<% address = "(__global char *)packed + packed_byte(block, channel, slot)" %>\
${pack_weights.kernel(column="slot", address=address, value="weight + DOT_WEIGHT_ZERO", dtype="i8")}

// A column's correction is the input's zero point times the sum of its weights.
${dialect.begin("find_corrections")}
    const uint item = get_global_id(0), slot = item % TILE_COLUMNS, tile = item / TILE_COLUMNS;
    if (tile >= PRODUCTS * COLUMN_TILES)
        return;
    const Product product = product_at(tile / COLUMN_TILES);
    const uint first = first_block(product, tile % COLUMN_TILES);
    int total = 0;
    for (uint block = first; block < first + ${each("product.taps_{a}", between=" * ")}; ++block) {
        for (uint channel = 0; channel < IN_CHANNELS; ++channel)
            total += ((__global const char *)packed)[packed_byte(block, channel, slot)] - DOT_WEIGHT_ZERO;
    }
    corrections[item] = total * DOT_INPUT_ZERO;
}
</%def>

<%def name="start()" filter="trim">
const uint padding = (uchar)DOT_INPUT_ZERO * 0x01010101u;
% if not problem.weight_symmetric:
    % for i in range(rows):
        int input_sum${i} = 0;
    % endfor
% endif
</%def>

<%def name="load_inputs()" filter="trim">
<% words = dialect.vectors(load_lanes // 4, "u32") %>\
% if gathers:
    // Past the last channel, the last one is read again. Its weights there count as 0.
    const uint4 at = min(channel + (uint4)(0, 1, 2, 3), (uint4)(IN_CHANNELS - 1)) * (uint)IN_STRIDE_C;
% endif
% for i in range(rows):
    % if gathers:
        const uint read${i} = as_uint((uchar4)(from${i}[at.x], from${i}[at.y], from${i}[at.z], from${i}[at.w]));
    % else:
        const ${words.type} read${i} = ${words.load_aligned("u32", f"(__global const uint *)(from{i} + channel)")};
    % endif
    const ${words.type} input${i} = inside${i} ? read${i}${input_flip} : ${words.splat("padding")};
% endfor
</%def>

## For each word c that was loaded: its weights for the work item's columns, times each row's word.
<%def name="multiply()" filter="trim">
<% words = dialect.vectors(width, "u32") %>\
% for c, s in enumerate(dialect.vectors(load_lanes // 4).selectors):
    % for j in range(vectors):
        const ${words.type} weights${c}_${j} = ${weights.load(words, c * tiling.columns + j * width)};
        % for i in range(rows):
            sum${i}_${j} = dot_add_columns(input${i}${s}, weights${c}_${j}, sum${i}_${j});
        % endfor
    % endfor
    % if not problem.weight_symmetric:
        % for i in range(rows):
            input_sum${i} = dot_add(input${i}${s}, 0x01010101u, input_sum${i});
        % endfor
    % endif
% endfor
</%def>

<%def name="finish()" filter="trim">
<% vector = dialect.vectors(width, "i32") %>\
const uint first_column = (product_index * COLUMN_TILES + column_tile) * TILE_COLUMNS + item_column;
% for j in range(vectors):
    const ${vector.type} correction${j} = ${vector.load_aligned("i32", Expr("corrections + first_column") + j * width)};
    % for i in range(rows):
        <% row_term = "" if problem.weight_symmetric else f" - input_sum{i} * DOT_WEIGHT_ZERO" %>\
        ${vector.to_array(f"sums[{i}]", j, f"sum{i}_{j} - correction{j}{row_term}")}
    % endfor
% endfor
</%def>
