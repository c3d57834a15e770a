<%namespace name="common" file="common.mako"/>
<%namespace name="c" file="c/packs.mako"/>
<%namespace name="opencl" file="opencl/packs.mako"/>
<%
    total, lanes = problem.outputs[0].size, 16 // size
    task = "get_global_id(0)" if dialect.opencl else "task"
%>
% if dialect.opencl:
${opencl.packs(lanes)}
% else:
${c.packs(16, lanes)}
% endif
${common.landing()}

${dialect.begin("fill")}
    const element zero = ${common.zero()};
    GLOBAL element *out = (GLOBAL element *)y;
    u32 at = (u32)${task} * ${fill_share};
    const u32 end = MIN(at + ${fill_share}, ${total}u);
    for (; at + ${lanes} <= end; at += ${lanes}) store_pack(out + at, splat_pack(zero));
    for (; at < end; at++) out[at] = zero;
}

${dialect.begin("scatter")}
    const u32 first = (u32)${task} * ${scatter_share}, end = MIN(first + ${scatter_share}, ${problem.inputs[0].size}u);
    for (u32 at = first; at < end; at++) land((GLOBAL const element *)x, indices, (GLOBAL element *)y, at);
}
