<%namespace name="walk" file="/layers/sweep.mako"/>
<%namespace name="mean" file="/layers/mean.mako"/>
<% vectors = dialect.vectors(lanes) %>
${walk.vocabulary()}
${mean.vocabulary()}
% for one in reductions:
<% load = vectors.load(one.source, f"(image * {one.area} + pixel) * {one.pixel} + column", lanes) %>
${dialect.begin(one.function)}
    __local vfloat sums[${items}];
    const uint item = get_local_id(0), group = get_group_id(0), share = item / ${across};
    const uint part = group / ${one.tiles} % ${one.split}, image = group / ${one.tiles * one.split};
    const uint column = group % ${one.tiles} * ${one.columns} + item % ${across} * ${lanes};

    vfloat sum = 0.0f;
    if (column < ${one.pixel}) {
        #pragma unroll ${unroll}
        for (uint term = 0; term < ${one.terms}; term++) {
            const uint pixel = (part * ${one.terms} + term) * ${one.deep} + share;
            ${f"if (pixel < {one.area}) " if one.area % (one.split * one.deep) else ""}sum += ${mean.term(load) if loop.first else load};
        }
    }

    sums[item] = sum;
    for (uint remaining = ${one.deep // 2}; remaining; remaining /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (share < remaining)
            sums[item] += sums[item + remaining * ${across}];
    }
    if (share == 0 && column < ${one.pixel}) {
        const vfloat result = ${mean.result(f"sums[item] / {dialect.number(reductions[0].area)}") if loop.last else "sums[item]"};
        ${vectors.store(one.result, f"(image * {one.split} + part) * {one.pixel} + column", "result", lanes)}
    }
}
% endfor
