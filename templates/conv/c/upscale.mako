## Zero insertion ahead of the GEMM. See gen/conv/c/upscale.py.
<%include file="gemm.mako"/>
<% top, left = (problem.extent[axis] - 1 - problem.pads[axis] for axis in (0, 1)) %>
/* One row of the upscaled input, of one plane or of whole pixels. */
${dialect.begin("insert_zeros")}
    enum { HEIGHT = ${problem.input[2]}, WIDTH = ${problem.input[3]}, PIXEL = ${"1" if problem.layout == "NCHW" else "IN_CHANNELS"} };
    element *to = upscaled + task * IN_WIDTH * PIXEL;
    memset(to, ${"quant[0]" if problem.quantized else 0}, sizeof *to * IN_WIDTH * PIXEL);
    const ptrdiff_t row = task % IN_HEIGHT - ${top}, iy = row / ${problem.stride[0]};
    if (row < 0 || row % ${problem.stride[0]} || iy >= HEIGHT) return;
    const element *from = x + (task / IN_HEIGHT * HEIGHT + iy) * WIDTH * PIXEL;
    for (ptrdiff_t ix = 0, column = ${left}; ix < WIDTH && column < IN_WIDTH; ix++, column += ${problem.stride[1]})
        if (column >= 0) memcpy(to + column * PIXEL, from + ix * PIXEL, sizeof *to * PIXEL);
}
