## Copies each output from its source. See gen/movement/c/gather.py.
<%namespace name="common" file="../common.mako"/>
<%namespace name="offsets" file="../sources.mako"/>
<%namespace name="output" file="output.mako"/>
<%include file="bits.mako"/>
${output.functions()}

enum { RUN = ${run} }; /* elements in a column */

## There is one source, or one for each block that may be given at call time.
% for source, block in plans:
    ${offsets.functions(source)}
    ${move_columns(source)}
    % if block:
        ${move_block(source, block)}
    % endif
    ${move_piece(source, block)}
% endfor

${dialect.begin(problem.op)}
    ${common.declare_zero()}
    const element *in = (const element *)x;
    const u32 first = first_piece(task), end = first_piece(task + 1);
    const size_t start = ((size_t)piece_at(first).row * COLUMNS + piece_at(first).from) * RUN;
    ${output.open("out", "y + start", "stage")}
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(number);
        const size_t bytes = (size_t)(p.to - p.from) * RUN * sizeof(element);
        % if runtime_block:
            ${move_by_given_block()}
        % elif copies_rows:
            ${move_or_copy_row_above()}
        % else:
            move_piece(in, (element *)out.next, zero, p);
        % endif
        advance(&out, bytes);
    }
    ${output.close("out")}
}

<%def name="move_by_given_block()">
    % for source, _ in plans:
        ${"if" if loop.first else "else if"} (${offsets.is_given(source)})
            move_piece${source.suffix}(in, (element *)out.next, zero, p);
    % endfor
    else
        return;
</%def>

<%def name="move_or_copy_row_above()">
    /* Copying the row above is quicker than gathering the same elements again. */
    if (number >= first + ROW_PIECES && row_offset(p.row) == row_offset(p.row - 1))
        memcpy(out.next, out.next - sizeof(element) * COLUMNS * RUN, bytes);
    else
        move_piece(in, (element *)out.next, zero, p);
</%def>

<%def name="move_columns(source)">
/* Moves some columns of a piece one by one. `out` is the start of the piece. */
INLINE void move_columns${source.suffix}(
    const element *restrict x, element *restrict out, element zero, piece p, u32 from, u32 to) {
    % if not source.column_valid:
        (void)zero;
    % endif
    const u32 start = row_offset${source.suffix}(p.row);
    for (u32 column = from; column < to; column++) {
        element *place = out + (size_t)(column - p.from) * RUN;
        % if source.column_valid:
            if (!column_has_source${source.suffix}(p.row, column)) {
                fill_run(place, zero, RUN);
                continue;
            }
        % endif
        copy_run(place, x + (u32)(start + column_offset${source.suffix}(column)), RUN);
    }
}
</%def>

<%def name="move_block(source, block)">
/* Moves ${block.columns} columns at once. */
INLINE void move_block${source.suffix}(const element *restrict in, element *restrict out, element zero) {
    % if None in source.period.offsets:
        const vbits zeros = splat_bits(zero);
    % else:
        (void)zero;
    % endif
    % for name, offset in block.shuffles.loads.items():
        const vbits ${name} = load_bits(&in[${offset}]);
    % endfor
    % for start, shuffled in zip(block.starts, block.shuffles.results):
        store_bits(&out[${start}], ${shuffled});
    % endfor
}
</%def>

<%def name="move_piece(source, block)">
INLINE void move_piece${source.suffix}(const element *restrict x, element *restrict out, element zero, piece p) {
    % if source.row_valid:
        if (!row_has_source${source.suffix}(p.row)) {
            fill_run(out, zero, (ptrdiff_t)(p.to - p.from) * RUN);
            return;
        }
    % endif
    % if block:
        ${move_in_blocks(source.suffix, source.period, block)}
    % endif
    move_columns${source.suffix}(x, out, zero, p, p.from, p.to);
}
</%def>

<%def name="move_in_blocks(suffix, period, block)">
    /* The columns from FIRST up to END repeat a pattern of PERIOD columns, STEP further on in the input each time. */
    enum { FIRST = ${period.first}, END = ${period.end}, PERIOD = ${len(period.offsets)}, STEP = ${period.step} };
    enum { BLOCK = ${block.periods} }; /* periods in a block */
    const i32 begin = FIRST + (MAX((i32)p.from - FIRST, 0) + PERIOD - 1) / PERIOD * PERIOD;
    const ptrdiff_t periods = (MIN((i32)p.to, END) - begin) / PERIOD;
    if (periods >= BLOCK) {
        /* The columns before the first whole period. */
        move_columns${suffix}(x, out, zero, p, p.from, (u32)begin);
        /* The blocks, of which the last may overlap the one before. */
        const element *in = x + (u32)(row_offset${suffix}(p.row) + column_offset${suffix}((u32)begin));
        element *place = out + ((u32)begin - p.from) * RUN;
        for (ptrdiff_t at = 0; at < periods - BLOCK; at += BLOCK)
            move_block${suffix}(in + at * STEP, place + at * PERIOD * RUN, zero);
        move_block${suffix}(in + (periods - BLOCK) * STEP, place + (periods - BLOCK) * PERIOD * RUN, zero);
        /* The columns after the last whole period. */
        move_columns${suffix}(x, out, zero, p, (u32)(begin + periods * PERIOD), p.to);
        return;
    }
</%def>
