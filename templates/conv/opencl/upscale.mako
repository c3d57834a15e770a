## The textbook transposed convolution: insert_zeros writes the buffer `upscaled`, and the direct kernel convolves it.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="sizes" file="sizes.mako"/>
<% bits, item, strides = dialect.type(element_bits), Expr("item"), source.strides %>
<% (in_height, in_width), (stride_h, stride_w) = source.sides, strides.sides %>\
<%include file="direct.mako"/>

// x, which is spread over the upscaled input: its samples lie STRIDE apart, from FIRST on.
${sizes.image("X", original)}
enum { STRIDE_Y = ${problem.stride[0]}, STRIDE_X = ${problem.stride[1]} };
enum { FIRST_Y = ${first_sample[0]}, FIRST_X = ${first_sample[1]} };

// A work item writes one element of the upscaled input: a sample of x, or else zero.
${dialect.begin("insert_zeros")}
    const uint item = get_global_id(0);
    if (item >= BATCH * IN_STRIDE_N)
        return;
    const int dy = (int)(${item // divisor("IN_STRIDE_H", stride_h) % divisor("IN_HEIGHT", in_height)}) - FIRST_Y;
    const int dx = (int)(${item // divisor("IN_STRIDE_W", stride_w) % divisor("IN_WIDTH", in_width)}) - FIRST_X;
    const int row = dy / STRIDE_Y, column = dx / STRIDE_X;
    const uint image_start = ${item // divisor("IN_STRIDE_N", strides.n)} * X_STRIDE_N;
    const uint channel = ${item // divisor("IN_STRIDE_C", strides.c)} % (GROUPS * IN_CHANNELS);
    const uint plane = image_start + channel * X_STRIDE_C;
    % if problem.quantized:
        ${bits} value = quant[INPUT_ZERO];
    % else:
        ${bits} value = 0;
    % endif
    if (dy >= 0 && dx >= 0 && dy % STRIDE_Y == 0 && dx % STRIDE_X == 0 && row < X_HEIGHT && column < X_WIDTH)
        value = ((__global const ${bits} *)x)[plane + row * X_STRIDE_H + column * X_STRIDE_W];
    ((__global ${bits} *)upscaled)[item] = value;
}
