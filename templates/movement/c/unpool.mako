<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="c" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>
<%
    (sy, sx), depth = problem.stride, source.depth
    lane_step = steps.channel if depth > 1 else 0 if problem.index_mode == "window" else sx * steps.x
%>
${c.packs(vector_bytes, lanes)}
${c.writers()}
${c.piece_functions()}
${common.index_origin()}
${common.landing()}

enum { DEPTH = ${depth} };

% if size == 1 and target.has("avx2"):
## gcc would convert these lane by lane.
${vector.elements("i8", lanes)}
INLINE pack narrow_mask(vint mask) { const raw_i8 bytes = narrow_i8(mask); return load_pack((const element *)&bytes); }
% else:
INLINE pack narrow_mask(vint mask) { return __builtin_convertvector(mask, pack); }
% endif

/* The input row that output row `row` comes from, or -1 below all windows. */
INLINE ptrdiff_t input_row(u32 row) {
    const u32 y = row % ${result.height} / ${sy};
    return y < ${source.height} ? (ptrdiff_t)(row / ${result.height} * ${source.height} + y) : -1;
}

/* Row `ky` of PACK windows, whose first has the index `origin`. Returns the lanes whose index names a cell of
 * their window, which only a window's first row looks into. */
INLINE vint select_row(const element *x, const u32 *indices, element *restrict out, element zero, u32 origin, u32 ky) {
    const pack values = load_pack(x), zeros = splat_pack(zero);
    const vuint tap = (vuint)load_int(indices) - (origin + (vuint){${", ".join(f"{lane * lane_step}u" for lane in range(lanes))}});
% for kx in range(sx):
    const pack cell${kx} = pick_pack(narrow_mask(tap == ky * ${steps.y} + ${kx * steps.x}), values, zeros);
% endfor
% for kx in range(sx):
    store_pack(out + ${f"{kx} * DEPTH, cell{kx}" if depth > 1 else f"{kx} * PACK, {woven[kx]}"});
% endfor
    return ky ? splat_int(-1) : ${" | ".join(f"(tap == {ky * steps.y + kx * steps.x})" for ky in range(sy) for kx in range(sx))};
}

INLINE vint select_piece(const element *x, const u32 *indices, element *restrict out, element zero, piece p, u32 ky) {
    const u32 plane = p.row / ${result.height}, top = p.row % ${result.height} - ky;
    const ptrdiff_t start = input_row(p.row) * ${source.row};
    vint at_home = splat_int(-1);
    /* The last vector overlaps the one before. */
% if depth > 1:
    for (u32 cell = p.from; cell < p.to; cell++) {
        for (i32 next = 0; next < DEPTH; next += PACK) {
            const u32 channel = (u32)MIN(next, DEPTH - PACK), origin = index_origin(plane, top, cell * ${sx}) + channel * ${steps.channel};
            const ptrdiff_t at = start + (ptrdiff_t)cell * DEPTH + channel;
            at_home &= select_row(x + at, indices + at, out + (size_t)(cell - p.from) * ${sx} * DEPTH + channel, zero, origin, ky);
        }
    }
% else:
    for (u32 next = p.from; next < p.to; next += PACK) {
        const u32 cell = MIN(next, p.to - PACK), origin = index_origin(plane, top, cell * ${sx});
        at_home &= select_row(x + start + cell, indices + start + cell, out + (size_t)(cell - p.from) * ${sx}, zero, origin, ky);
    }
% endif
    return at_home;
}

${dialect.begin("select_cells")}
    const element zero = ${common.zero()};
    const u32 first = first_piece(task), end = first_piece(task + 1);
    writer out = ${c.open(f"y + (size_t)piece_at(first).row * {result.row} + (size_t)piece_at(first).from * {sx * depth}")};
    vint at_home = splat_int(-1);
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(number);
        const u32 ky = p.row % ${result.height} % ${sy};
        const ptrdiff_t count = (ptrdiff_t)(p.to - p.from) * ${sx * depth}, margin = p.to == ${source.width} ? ${margin} : 0;
        element *place = (element *)out.next;
        if (input_row(p.row) < 0)
            fill_run(place, zero, count);
        else if (ky == 0)
            at_home &= select_piece((const element *)x, indices, place, zero, p, 0);
        else
            select_piece((const element *)x, indices, place, zero, p, ky);
        fill_run(place + count, zero, margin);
        advance(&out, (size_t)(count + margin) * sizeof(element));
    }
${c.close("out")}\
    strays[task] = 0;
    for (int lane = 0; lane < LANES; lane++) strays[task] |= !at_home[lane];
}

${dialect.begin("land_strays")}
    for (ptrdiff_t noted = task * ${notes}; noted < MIN((task + 1) * ${notes}, ${pieces.tasks}); noted++) {
        for (u32 number = first_piece(noted); strays[noted] && number < first_piece(noted + 1); number++) {
            const piece p = piece_at(number);
            if (input_row(p.row) < 0 || p.row % ${result.height} % ${sy}) continue;
            const u32 start = (u32)input_row(p.row) * ${source.row};
            for (u32 at = p.from * DEPTH; at < p.to * DEPTH; at++) land((const element *)x, indices, (element *)y, start + at);
        }
    }
}
