<%namespace name="c" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>
${c.packs(vector_bytes, vector_bytes // size)}
${c.writers()}
${c.piece_functions()}

enum { RUN = ${run} }; /* elements in a cell */
% for given, (source, block) in plans.items():
<%
    suffix = f"_{given[0]}x{given[1]}" if given else ""
    period = source.period
%>
${common.source_functions(source, suffix)}

INLINE void move_cells${suffix}(const element *restrict x, element *restrict out, element zero, piece p, u32 from, u32 to) {
% if not source.cell_valid:
    (void)zero;
% endif
    const u32 start = row_start${suffix}(p.row);
    for (u32 cell = from; cell < to; cell++) {
        element *place = out + (size_t)(cell - p.from) * RUN;
% if source.cell_valid:
        if (!cell_has_source${suffix}(p.row, cell)) {
            fill_run(place, zero, RUN);
            continue;
        }
% endif
        copy_run(place, x + (u32)(start + cell_offset${suffix}(cell)), RUN);
    }
}
% if block:

/* ${block.periods * len(period.offsets)} cells. */
INLINE void move_block${suffix}(const element *restrict in, element *restrict out, element zero) {
% if None in period.offsets:
    const pack zeros = splat_pack(zero);
% else:
    (void)zero;
% endif
% for name, offset in block.shuffles.loads.items():
    const pack ${name} = load_pack(in + ${offset});
% endfor
% for start, result in zip(block.starts, block.shuffles.results):
    store_pack(out + ${start}, ${result});
% endfor
}
% endif

INLINE void move_piece${suffix}(const element *restrict x, element *restrict out, element zero, piece p) {
% if source.row_valid:
    if (!row_has_source${suffix}(p.row)) {
        fill_run(out, zero, (ptrdiff_t)(p.to - p.from) * RUN);
        return;
    }
% endif
% if block:
    /* Whole periods of the pattern move in blocks, of which the last may overlap the one before. */
    enum { PERIOD = ${len(period.offsets)}, BLOCK = ${block.periods} };
    const i32 begin = ${period.first} + (MAX((i32)p.from - ${period.first}, 0) + PERIOD - 1) / PERIOD * PERIOD;
    const ptrdiff_t periods = (MIN((i32)p.to, ${period.end}) - begin) / PERIOD;
    if (periods >= BLOCK) {
        move_cells${suffix}(x, out, zero, p, p.from, (u32)begin);
        const element *in = x + (u32)(row_start${suffix}(p.row) + cell_offset${suffix}((u32)begin));
        element *place = out + ((u32)begin - p.from) * RUN;
        for (ptrdiff_t at = 0; at < periods - BLOCK; at += BLOCK)
            move_block${suffix}(in + at * ${period.step}, place + at * PERIOD * RUN, zero);
        move_block${suffix}(in + (periods - BLOCK) * ${period.step}, place + (periods - BLOCK) * PERIOD * RUN, zero);
        move_cells${suffix}(x, out, zero, p, (u32)(begin + periods * PERIOD), p.to);
        return;
    }
% endif
    move_cells${suffix}(x, out, zero, p, p.from, p.to);
}
% endfor

${dialect.begin(problem.op)}
    const element zero = ${common.zero()};
    const u32 first = first_piece(task), end = first_piece(task + 1);
    writer out = ${c.open(f"y + ((size_t)piece_at(first).row * {pieces.width} + piece_at(first).from) * RUN")};
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(number);
        const size_t bytes = (size_t)(p.to - p.from) * RUN * sizeof(element);
% for given, (source, block) in plans.items():
% if given:
        ${"else " if not loop.first else ""}if (block[0] == ${given[0]} && block[1] == ${given[1]})
            move_piece_${given[0]}x${given[1]}((const element *)x, (element *)out.next, zero, p);
% if loop.last:
        else
            return;
% endif
% elif getattr(problem, "mode", None) == "nearest" and not block and run * size < 16 and not stream:
        /* Copying the row above is quicker than gathering the same elements again. */
        if (number >= first + ${pieces.cuts} && row_start(p.row) == row_start(p.row - 1))
            memcpy(out.next, out.next - ${pieces.width * run * size}, bytes);
        else
            move_piece((const element *)x, (element *)out.next, zero, p);
% else:
        move_piece((const element *)x, (element *)out.next, zero, p);
% endif
% endfor
        advance(&out, bytes);
    }
${c.close("out")}\
}
