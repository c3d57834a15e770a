## The textbook transposed convolution: insert_zeros writes the buffer `upscaled`, and the direct kernel convolves it.
<%namespace name="sizes" file="sizes.mako"/>
<% bits = dialect.type(element_bits) %>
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
    const int dy = (int)(item / IN_STRIDE_H % IN_HEIGHT) - FIRST_Y, dx = (int)(item / IN_STRIDE_W % IN_WIDTH) - FIRST_X;
    const int row = dy / STRIDE_Y, column = dx / STRIDE_X;
    const uint plane = item / IN_STRIDE_N * X_STRIDE_N + item / IN_STRIDE_C % (GROUPS * IN_CHANNELS) * X_STRIDE_C;
    % if problem.quantized:
        ${bits} value = quant[INPUT_ZERO];
    % else:
        ${bits} value = 0;
    % endif
    if (dy >= 0 && dx >= 0 && dy % STRIDE_Y == 0 && dx % STRIDE_X == 0 && row < X_HEIGHT && column < X_WIDTH)
        value = ((__global const ${bits} *)x)[plane + row * X_STRIDE_H + column * X_STRIDE_W];
    ((__global ${bits} *)upscaled)[item] = value;
}
