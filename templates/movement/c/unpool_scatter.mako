## Max unpooling in two launches: fill the output, then store each value at its index.
<%namespace name="common" file="../common.mako"/>
<%namespace name="windows" file="../windows.mako"/>
<%include file="bits.mako"/>
${windows.geometry()}
${windows.scatter_one()}

enum { TASK_SIZE = ${task_size} }; /* in elements */

${dialect.begin("fill")}
    ${common.declare_zero()}
    element *out = (element *)y;
    u32 at = (u32)task * TASK_SIZE;
    const u32 end = MIN(at + TASK_SIZE, (u32)OUT_SIZE);
    for (; at + VECTOR <= end; at += VECTOR) store_bits(out + at, splat_bits(zero));
    for (; at < end; at++) out[at] = zero;
}

${dialect.begin("scatter")}
    const u32 first = (u32)task * TASK_SIZE, end = MIN(first + TASK_SIZE, (u32)IN_SIZE);
    for (u32 at = first; at < end; at++) scatter_one(SIZES, (const element *)x, indices, (element *)y, at);
}
