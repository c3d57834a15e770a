<%inherit file="unit.mako"/>
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>
<%
    channels, taps = problem.out_channels, problem.kernel[0] * problem.kernel[1]
    vector, packed = capture(v.sum, width), dialect.buffers["packed"].dtype
    counts = {"tile_x": xs.tiles, "tile_y": ys.tiles}
    channel_runs = {"channel_run": channels // width}
    counts = channel_runs | counts if problem.layout == "NHWC" else counts | channel_runs
    inner = 1
%>
// From each channel's taps to each tap's channels.
${dialect.begin("pack_weights")}
    const uint item = get_global_id(0);
    if (item >= ${taps * channels})
        return;
    const ${v.sum()} weight = ${v.load(1, dialect.buffers["weights"].dtype, f"weights + item % {channels} * {taps} + item / {channels}")};
    ${v.store(1, packed, "packed + item", f"weight - {capture(epilogue.quant, 'weight_zero')}" if problem.quantized else "weight")}
}

${dialect.begin("convolve")}
    const uint item = get_global_id(0);
    if (item >= ${items})
        return;
% for name, count in counts.items():
    const uint ${name} = item / ${inner} % ${count};
<% inner *= count %>\
% endfor
    const uint image = item / ${inner}, channel = channel_run * ${width};
    const uint top = tile_y * ${rows * ys.axis.step}, left = tile_x * ${columns * xs.axis.step};
    const uint corner = image * ${source.image} + channel / ${channels // problem.groups} * ${source.channel} + top * ${source.y} + left * ${source.x};
% for ky in range(problem.kernel[0]):
% for kx in range(problem.kernel[1]):
    const ${vector} weight${ky}_${kx} = ${v.load(width, packed, f"packed + channel + {(ky * problem.kernel[1] + kx) * channels}")};
% endfor
% endfor
    ${vector} sums[${ys.outputs}][${xs.outputs}] = {{0}}, input;

    // Unsigned numbers wrap, so one comparison tests both ends of an axis.
% for dy, row_uses in ys.uses.items():
% for dx, column_uses in xs.uses.items():
    input = 0;
    if (top ${f"{dy:+}"} < ${ys.axis.inputs} && left ${f"{dx:+}"} < ${xs.axis.inputs})
        input = ${v.load(1 if channels > problem.groups else width, problem.dtype, f"x + (uint)(corner {dy * source.y + dx * source.x:+})")}${f" - {capture(epilogue.quant, 'input_zero')}" if problem.quantized else ""};
% for i, ky in row_uses:
% for j, kx in column_uses:
    sums[${i}][${j}] = ${v.multiply_add("input", f"weight{ky}_{kx}", f"sums[{i}][{j}]")};
% endfor
% endfor
% endfor
% endfor

    ${epilogue.channel_terms(width * run, "channel")}
    ${v.unroll_on_gpu()}
    for (int i = 0; i < ${ys.outputs}; ++i) {
        ${v.unroll_on_gpu()}
        for (int j = 0; j < ${xs.outputs}; j += ${run}) {
            const uint row = tile_y * ${ys.outputs} + i, column = tile_x * ${xs.outputs} + j;
            if (row < ${ys.axis.outputs} && column < ${xs.axis.outputs}) {
                const uint offset = image * ${out.image} + channel * ${out.channel} + row * ${out.y} + column * ${out.x};
                ${epilogue.store(width * run, capture(v.gather, [f"sums[i][j + {lane}]" for lane in range(run)]), "offset")}
            }
        }
    }
}
