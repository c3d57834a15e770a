<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>
<%
    shape, wide = gemm.shape, gemm.input
    images, channels, height, width = problem.input
    narrow = wide.of(problem.layout, channels, height, width)
    bits = dialect.type("u16" if problem.dtype == "f16" else problem.dtype)
%>
<%include file="direct.mako"/>

${dialect.begin("insert_zeros")}
    const uint item = get_global_id(0);
    if (item >= ${images * wide.image})
        return;
    // The distance from the first sample, which lies at dilation * (kernel - 1) - padding.
    const int dy = (int)(item / ${wide.y} % ${shape.y.inputs}) - (${problem.extent[0] - 1 - problem.pads[0]});
    const int dx = (int)(item / ${wide.x} % ${shape.x.inputs}) - (${problem.extent[1] - 1 - problem.pads[1]});
    const int row = dy / ${problem.stride[0]}, column = dx / ${problem.stride[1]};
    const uint plane = item / ${wide.image} * ${narrow.image} + item / ${wide.channel} % ${channels} * ${narrow.channel};
    ${bits} value = ${capture(epilogue.quant, "input_zero") if problem.quantized else 0};
    if (dy >= 0 && dx >= 0 && dy % ${problem.stride[0]} == 0 && dx % ${problem.stride[1]} == 0 && row < ${height} && column < ${width})
        value = ((__global const ${bits} *)x)[plane + row * ${narrow.y} + column * ${narrow.x}];
    ((__global ${bits} *)upscaled)[item] = value;
}
