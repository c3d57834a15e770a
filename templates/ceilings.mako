## The kernels that measure a device's ceilings. `chains` independent sums hide the multiply-add's latency.
<%
    index = "get_global_id(0)" if dialect.opencl else "task"
%>
% if dialect.opencl:
typedef float${lanes if lanes > 1 else ""} vfloat;
% else:
typedef float vfloat __attribute__((vector_size(${4 * lanes})));
% endif
<% space = "__global " if dialect.opencl else "" %>

${dialect.begin(function)}
    const ${space}vfloat *from = (const ${space}vfloat *)x;
    ${space}vfloat *to = (${space}vfloat *)y;
% if function == "multiply_add":
    const vfloat scale = from[0], shift = from[1];
% for chain in range(chains):
    vfloat sum${chain} = from[${2 + chain}];
% endfor
    for (int step = 0; step < ${steps // 8}; step++) {
% for _ in range(8):
% for chain in range(chains):
        sum${chain} = sum${chain} * scale + shift;
% endfor
% endfor
    }
    to[${index}] = ${" + ".join(f"sum{chain}" for chain in range(chains))};
% else:
    for (size_t i = 0; i < ${steps}; i++) to[${index} * ${steps} + i] = from[${index} * ${steps} + i];
% endif
}
