## A block of outputs stays in registers while the taps pass over it.
<%
    block = lanes * vectors
    span = block * blocks_per_task
%>
typedef float floats __attribute__((vector_size(${4 * lanes}), aligned(4), may_alias));

${signature}
{
    ptrdiff_t i = task * ${span};
    const ptrdiff_t end = i + ${span} < ${length} ? i + ${span} : ${length};

    for (; i + ${block} <= end; i += ${block}) {
        floats ${", ".join(f"sum{v} = {{0}}" for v in range(vectors))};
        for (int tap = 0; tap < ${taps}; tap++) {
% for v in range(vectors):
            sum${v} += *(const floats *)(x + i + tap + ${v * lanes}) * weights[tap];
% endfor
        }
% for v in range(vectors):
        *(floats *)(y + i + ${v * lanes}) = sum${v};
% endfor
    }
    for (; i < end; i++) {
        float sum = 0;
        for (int tap = 0; tap < ${taps}; tap++) sum += x[i + tap] * weights[tap];
        y[i] = sum;
    }
}
