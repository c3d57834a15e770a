## The GEMM, which here reads `upscaled`, and the launch that fills that buffer. See gen/conv/c/upscale.py.
<%include file="gemm.mako"/>

/* IN_HEIGHT and IN_WIDTH are the upscaled image's. Sample (iy, ix) of x lies at (TOP + iy * STRIDE_Y, LEFT + ...). */
${dialect.constants(X_HEIGHT=problem.input[2], X_WIDTH=problem.input[3])}
enum { STRIDE_Y = ${problem.stride[0]}, STRIDE_X = ${problem.stride[1]}, TOP = ${top}, LEFT = ${left} };
enum { PIXEL = ${pixel} }; /* elements in one column of a row */

/* One task fills one row of the upscaled image: of one plane in NCHW, and of whole pixels in NHWC. */
${dialect.begin("insert_zeros")}
    element *to = upscaled + task * IN_WIDTH * PIXEL;
    memset(to, INPUT_ZERO_POINT, sizeof *to * IN_WIDTH * PIXEL);

    /* Only every STRIDE_Y-th row holds samples. */
    const ptrdiff_t row = task % IN_HEIGHT - TOP, iy = row / STRIDE_Y;
    if (row < 0 || row % STRIDE_Y || iy >= X_HEIGHT) return;
    const element *from = x + (task / IN_HEIGHT * X_HEIGHT + iy) * X_WIDTH * PIXEL;
    for (ptrdiff_t ix = 0, column = LEFT; ix < X_WIDTH && column < IN_WIDTH; ix++, column += STRIDE_X)
        if (column >= 0) memcpy(to + column * PIXEL, from + ix * PIXEL, sizeof *to * PIXEL);
}
