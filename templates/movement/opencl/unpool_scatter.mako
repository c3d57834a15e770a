## Max unpooling in two launches: fill the output, then store each value at its index.
<%namespace name="common" file="../common.mako"/>
<%namespace name="windows" file="../windows.mako"/>
<% bits = dialect.vectors(width, dtype.bits) %>
<%include file="prelude.mako"/>
${windows.geometry()}
${windows.scatter_one()}

/* A work item fills one vector, or what the output has of it. */
${dialect.begin("fill")}
    ${common.declare_zero()}
    __global element *out = (__global element *)y;
    const u32 start = (u32)get_global_id(0) * VECTOR;
    if (start + VECTOR <= OUT_SIZE) {
        ${bits.store_aligned(dtype.bits, "out + start", bits.splat("zero"), words=True)}
    } else {
        for (u32 at = start; at < OUT_SIZE; at++) out[at] = zero;
    }
}

${dialect.begin("scatter")}
    const u32 at = (u32)get_global_id(0);
    if (at < IN_SIZE) scatter_one(SIZES, (__global const element *)x, indices, (__global element *)y, at);
}
