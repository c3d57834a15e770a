## Bringing the weights and the input into the form that the tensor cores read.
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>
<%namespace name="products" file="gemm.mako"/>

## `paired` instructions' weights, one or two, are read by one load.
<%def name="pack(paired)">
<% size, run, block = tiles.element_bytes, tiles.run, tiling.channels * tiling.columns %>
// An instruction leaves a work item two adjacent sums out of eight. The columns are dealt to the instructions'
// slots so that it has runs of ${run}: this is the column of its jth sum, within the warp's.
static inline uint dealt_column(uint j, uint lane) { return (j / ${run} * 4 + lane % 4) * ${run} + j % ${run}; }

static inline uint slot_column(uint slot)
{
    return slot / ${warp_columns} * ${warp_columns} + dealt_column(slot % ${warp_columns} / 8 * 2 + slot % 2, slot / 2);
}

// A block holds the instructions' operands as the work items read them, one after another.
static inline uint slot_offset(uint slot, uint channel)
{
    const uint byte = channel * ${size}, instruction = slot / 8, lane = slot % 8 * 4 + byte / 4 % 4;
    const uint operand = (instruction / ${paired} * 32 + lane) * ${paired} + instruction % ${paired};
    return (byte / 32 * ${32 * tiling.columns} + operand * 8 + byte / 16 % 2 * 4 + byte % 4) / ${size};
}

<%products:pack_weights column_at="slot_column(slot)">
<%
    value = "weight"
    if problem.quantized:
        value = f"weight + {capture(epilogue.quant, 'weight_zero')}"
    elif problem.precision == "tf32":
        value = "as_float(round_to_tf32(weight))"
%>
${v.store(1, dialect.buffers["packed"].dtype, f"packed + block * {block} + slot_offset(slot, channel)", value)}
</%products:pack_weights>

% if problem.quantized:
// The tensor cores multiply stored values. What the input's zero point adds to a column is known beforehand.
${dialect.begin("sum_weights")}
    const uint item = get_global_id(0), slot = item % ${tiling.columns}, panel = item / ${tiling.columns};
    if (item >= ${tiles.all_columns}) {
        // After the columns come 16 bytes of the zero point, to be copied in place of the image's padding.
        if (item < ${tiles.all_columns + 4})
            corrections[item] = as_int((uchar4)(uchar)${epilogue.quant("input_zero")});
        // And then the other constants, which saves each launch as many arguments.
% for name, span in gathered.items():
        if (item >= ${span.start} && item < ${span.stop})
            corrections[item] = ${name}[item - ${span.start}];
% endfor
        return;
    }
    const Product product = product_at(panel / ${tiling.column_tiles});
    const uint first = first_block(product, panel % ${tiling.column_tiles});
    uint total = 0;
    for (uint block = first; block < first + product.taps_y * product.taps_x * ${tiling.chunks}; ++block) {
        for (uint channel = 0; channel < ${tiling.channels}; ++channel)
            total += packed[block * ${block} + slot_offset(slot, channel)] - ${epilogue.quant("weight_zero")};
    }
    corrections[item] = as_int(-total * ${epilogue.quant("input_zero")});
}
% endif
</%def>

<%def name="repack_input()">
<%
    lanes, shape, source = 16 // tiles.element_bytes, gemm.shape, gemm.input
    bits = {1: "uchar", 2: "ushort", 4: "uint"}[tiles.element_bytes]
    pieces, area = tiles.group_channels // lanes, shape.y.inputs * shape.x.inputs
    pairs = ceil_div(pieces, 2)
%>
// To NHWC, with each group's channels in whole pieces of 16 bytes. Neighbouring work items fill 32 bytes.
${dialect.begin("repack_input")}
    const uint item = get_global_id(0), image = item / ${2 * pairs * shape.groups * area};
% if gemm.layout == "NHWC":
    const uint pair = item / 2 % ${pairs * shape.groups}, pixel = item / ${2 * pairs * shape.groups} % ${area};
% else:
    const uint pixel = item / 2 % ${area}, pair = item / ${2 * area} % ${pairs * shape.groups};
% endif
    const uint group = pair / ${pairs}, piece = pair % ${pairs} * 2 + item % 2;
    if (image >= ${shape.batch} || piece >= ${pieces})
        return;
    const uint first = image * ${source.image} + pixel * ${source.x} + (group * ${shape.in_channels} + piece * ${lanes}) * ${source.channel};
    __global const ${bits} *from = (__global const ${bits} *)x + first;
    ${bits}${lanes} values = 0;
% for lane in range(min(lanes, shape.in_channels)):
    ${f"if (piece < {pieces - 1}) " if (pieces - 1) * lanes + lane >= shape.in_channels else ""}values.s${f"{lane:x}"} = from[${lane * source.channel}];
% endfor
    ((__global uint4 *)repacked)[((image * ${area} + pixel) * ${shape.groups} + group) * ${pieces} + piece] = as_uint4(values);
}
</%def>
