<%namespace name="opencl" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>
<%
    (sy, sx), depth, lane = problem.stride, source.depth, opencl.module.lane
    lane_step = steps.channel if depth > 1 else 0 if problem.index_mode == "window" else sx * steps.x
    extra_rows, extra_cells = result.height - source.height * sy, result.width - source.width * sx
    vectors = groups.rows * groups.vectors
    # (offset in the output row, lane, column of the window) of all that a work item writes there, in order.
    cells = sorted((kx * depth + at if depth > 1 else at * sx + kx, at, kx) for at in range(width) for kx in range(sx))
    stores = [cells[start : start + store_width] for start in range(0, len(cells), store_width)]
%>
${opencl.packs(width)}
${opencl.access("index_pack", "u32", width)}
${opencl.access("cells", f"u{8 * size}", store_width)}
${opencl.access("notes", "u8", notes)}
${opencl.places()}
${common.index_origin()}
${common.landing()}

${dialect.begin("select_cells")}
    if (item_vector() >= ${groups.vectors} || item_row(0) >= ROWS) return;
    const element zero = ${common.zero()};
    const u32 column = item_vector() * WIDTH, channel = column % ${depth}, left = column / ${depth} * ${sx};
    /* All loads come before the first store, so that they are in flight together. */
    pack all_values[ITEM_ROWS];
    index_pack all_indices[ITEM_ROWS];
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 at = MIN(item_row(turn), ROWS - 1u) * LENGTH + column;
        all_values[turn] = load_pack((__global const element *)x + at);
        all_indices[turn] = load_index_pack(indices + at);
    }
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = item_row(turn), plane = row / ${source.height}, top = row % ${source.height} * ${sy};
        if (row >= ROWS) return;
        const pack values = all_values[turn];
        const u32 origin = index_origin(plane, top, left) + channel * ${steps.channel};
        const index_pack tap = all_indices[turn] - origin - (index_pack)(${", ".join(f"{at * lane_step}u" for at in range(width))});
        __global element *out = (__global element *)y + (plane * ${result.plane} + top * ${result.row} + left * ${depth} + channel);
        u32 placed = 0;
        #pragma unroll
        for (u32 ky = 0; ky < ${sy + extra_rows}; ky++, out += ${result.row}) {
% if extra_rows:
            /* The last windows also fill the rows below them, which no index of theirs names. */
            if (ky >= ${sy} && top != ${(source.height - 1) * sy}) break;
% endif
% for part in stores:
% for _, at, kx in part:
            const bool hit${at}_${kx} = ${f"ky < {sy} && " if extra_rows else ""}${lane("tap", at, width)} == ky * ${steps.y} + ${kx * steps.x};
% endfor
            placed += ${" + ".join(f"hit{at}_{kx}" for _, at, kx in part)};
            store_cells(out + ${part[0][0]}, (cells)(${", ".join(f"(element)(hit{at}_{kx} ? {lane('values', at, width)} : zero)" for _, at, kx in part)}));
% endfor
% for extra in range(extra_cells):
% if depth > 1:
            if (left == ${(source.width - 1) * sx}) store_pack(out + ${(sx + extra) * depth}, splat_pack(zero));
% else:
            if (column == LENGTH - WIDTH) out[${width * sx + extra}] = zero;
% endif
% endfor
        }
        strays[row * ${groups.vectors} + item_vector()] = placed != WIDTH;
    }
}

${dialect.begin("land_strays")}
    const u32 first = (u32)get_global_id(0) * ${notes}, end = MIN(first + ${notes}, ${vectors}u);
    if (end == first + ${notes} && !any(load_notes(strays + first) != (uchar)0)) return;
    for (u32 noted = first; noted < end; noted++)
        for (u32 lane = 0; strays[noted] && lane < WIDTH; lane++)
            land((__global const element *)x, indices, (__global element *)y, noted * WIDTH + lane);
}
