## Winograd's transforms of 8-bit data, in whole numbers. gen/conv/c/whole_blocks.py says why they are exact.
<%!
    from kernelwright.gen.conv.c.whole_blocks import factored
    from kernelwright.gen.expressions import Expr
%>

<%def name="types()">
/* Inputs and weights are transformed as `terms`, with coefficients of the type `factor`. Those are unsigned because
 * they may wrap on the way. The results fit in 16 bits with a sign. */
typedef uint16_t terms __attribute__((vector_size(sizeof(vec))));
typedef uint16_t factor;

/* The sums, given what the output transform made of the products: ${schedule.whole.gain} times as much, modulo 2^32. */
INLINE vec remove_gain(vec transformed) {
    return (vec)((vint)(transformed * ${hex(schedule.whole.inverse)}u) >> ${schedule.whole.shift});
}
</%def>

<%def name="input_transform(name, matrix)">
<% parts, results = factored(matrix) %>
INLINE void ${name}(const terms *restrict in, terms *restrict out, int stride) {
    (void)stride;
    % for part, code in parts.items():
        const terms ${part} = ${code};
    % endfor
    % for i, result in enumerate(results):
        out[${Expr(i) * "stride"}] = ${result};
    % endfor
}
</%def>
