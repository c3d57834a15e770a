<%inherit file="unit.mako"/>
<%! from kernelwright.gen.render import assemble %>
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>
<%
    ty, tx = ys.transform, xs.transform
    points, columns, channels = ty.points * tx.points, shape.phases * shape.out_channels, shape.groups * shape.in_channels
    kernel_y, kernel_x = problem.kernel

    def combination(factors, term):
        signed = [
            ("- " if factor < 0 else "+ ") + ("" if abs(factor) == 1 else f"{dialect.number(abs(factor))} * ") + term(i)
            for i, factor in enumerate(factors) if factor
        ]
        return " ".join(signed).removeprefix("+ ")
%>

## Declares the work item's `run` of `runs`, its `tile`, and that tile's image and first cell.
<%def name="locate(runs, count)" filter="trim">
const uint item = get_global_id(0);
if (item >= ${count})
    return;
% if problem.layout == "NHWC":
const uint run = item % ${runs}, tile = item / ${runs};
% else:
const uint tile = item % ${count // runs}, run = item / ${count // runs};
% endif
const uint image = tile / ${ys.tiles * xs.tiles}, tile_y = tile / ${xs.tiles} % ${ys.tiles}, tile_x = tile % ${xs.tiles};
% for axis, cut in (("y", ys), ("x", xs)):
const uint cell_${axis} = tile_${axis} / ${cut.transform.spacing} * ${cut.transform.span} + tile_${axis} % ${cut.transform.spacing};
% endfor
</%def>

// The products of all points, as a grouped 1 x 1 convolution whose pixels are the tiles.
${assemble(*multiplication).body}

// By phase, point and position along the kernel: that weight's share in the point's.
__constant float shares_y[] = {${", ".join(map(dialect.number, ys.shares(kernel_y)))}};
__constant float shares_x[] = {${", ".join(map(dialect.number, xs.shares(kernel_x)))}};

${dialect.begin("transform_weights")}
    const uint item = get_global_id(0), channel = item % ${shape.in_channels}, filter = item / ${shape.in_channels};
    if (item >= ${counts["weights"]})
        return;
    const uint output = filter % ${shape.out_channels}, phase = filter / ${shape.out_channels} % ${shape.phases};
    const uint group = filter / ${columns} % ${shape.groups}, point = filter / ${columns * shape.groups};
    const uint first_y = (phase / ${len(shape.x.phases)} * ${ty.points} + point / ${tx.points}) * ${kernel_y};
    const uint first_x = (phase % ${len(shape.x.phases)} * ${tx.points} + point % ${tx.points}) * ${kernel_x};
    const uint first = group * ${shape.weights.group} + channel * ${shape.weights.input} + output * ${shape.weights.output};
    float sum = 0;
    for (uint ky = 0; ky < ${kernel_y}; ++ky) {
        for (uint kx = 0; kx < ${kernel_x}; ++kx)
            sum += shares_y[first_y + ky] * shares_x[first_x + kx] * ${v.load(1, problem.dtype, f"weights + first + ky * {kernel_x} + kx")};
    }
    transformed_weights[item] = sum;
    if (channel == 0)
        no_bias[filter] = 0;
}

${dialect.begin("transform_input")}
<%
    vector = capture(v.sum, in_lanes)
    if problem.layout == "NHWC":
        load = capture(v.load, in_lanes, problem.dtype, "x + offset")
    else:
        load = capture(v.gather, [capture(v.load, 1, problem.dtype, f"x + offset + {lane * source.channel}") for lane in range(in_lanes)])
%>
    ${locate(channels // in_lanes, counts["input"])}
    const uint channel = run * ${in_lanes};
    const int offsets_y[] = {${", ".join(map(str, ys.offsets))}}, offsets_x[] = {${", ".join(map(str, xs.offsets))}};
    ${vector} rows[${ty.points}][${tx.points}];
    #pragma unroll
    for (int i = 0; i < ${ty.points}; ++i) {
        ${vector} inputs[${tx.points}] = {0};
        #pragma unroll
        for (int j = 0; j < ${tx.points}; ++j) {
            const uint row = cell_y * ${shape.y.step} + offsets_y[i], column = cell_x * ${shape.x.step} + offsets_x[j];
            const uint offset = image * ${source.image} + channel * ${source.channel} + row * ${source.y} + column * ${source.x};
            if (row < ${shape.y.inputs} && column < ${shape.x.inputs})
                inputs[j] = ${load};
        }
% for j, factors in enumerate(tx.input_matrix):
        rows[i][${j}] = ${combination(factors, "inputs[{}]".format)};
% endfor
    }
    __global float *to = transformed + (tile * ${points * channels} + channel);
    #pragma unroll
    for (int j = 0; j < ${tx.points}; ++j) {
% for i, factors in enumerate(ty.input_matrix):
        ${v.store(in_lanes, "f32", f"to + ({i * tx.points} + j) * {channels}", combination(factors, "rows[{}][j]".format))}
% endfor
    }
}

${dialect.begin("transform_output")}
<% vector, lanes = capture(v.sum, out_lanes), out_lanes if problem.layout == "NHWC" else 1 %>
    ${locate(shape.groups * columns // out_lanes, counts["output"])}
    __global const float *from = products + (tile * ${points * shape.groups * columns} + run * ${out_lanes});
    ${vector} rows[${ty.points}][${tx.outputs}], sums[${ty.outputs}][${tx.outputs}];
    #pragma unroll
    for (int i = 0; i < ${ty.points}; ++i) {
% for j in range(tx.points):
        const ${vector} point${j} = ${v.load(out_lanes, "f32", f"from + (i * {tx.points} + {j}) * {shape.groups * columns}")};
% endfor
% for j, factors in enumerate(tx.output_matrix):
        rows[i][${j}] = ${combination(factors, "point{}".format)};
% endfor
    }
    #pragma unroll
    for (int j = 0; j < ${tx.outputs}; ++j) {
% for i, factors in enumerate(ty.output_matrix):
        sums[${i}][j] = ${combination(factors, "rows[{}][j]".format)};
% endfor
    }

    const uint first = run * ${out_lanes}, phase = first / ${shape.out_channels} % ${shape.phases};
    const uint top = cell_y * ${len(shape.y.phases)} + phase / ${len(shape.x.phases)} - ${shape.y.shift};
    const uint left = cell_x * ${len(shape.x.phases)} + phase % ${len(shape.x.phases)} - ${shape.x.shift};
    ${v.unroll_on_gpu()}
    for (int lane = 0; lane < ${out_lanes}; lane += ${lanes}) {
        const uint channel = first / ${columns} * ${shape.out_channels} + first % ${shape.out_channels} + lane;
        ${epilogue.channel_terms(lanes, "channel")}
        ${v.unroll_on_gpu()}
        for (int n = 0; n < ${ty.outputs * tx.outputs}; ++n) {
            const int i = n / ${tx.outputs}, j = n % ${tx.outputs};
            const uint row = top + i * ${ty.spacing * len(shape.y.phases)}, column = left + j * ${tx.spacing * len(shape.x.phases)};
            if (row < ${shape.y.outputs} && column < ${shape.x.outputs}) {
                const uint offset = image * ${out.image} + channel * ${out.channel} + row * ${out.y} + column * ${out.x};
                ${epilogue.store(lanes, "sums[i][j]" if lanes == out_lanes else "((float *)&sums[i][j])[lane]", "offset")}
            }
        }
    }
}
