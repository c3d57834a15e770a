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
    % if table_task:
        ${tabulate()}
        ${move_by_table()}
    % else:
        ${move_columns(source)}
        % if block:
            ${move_block(source, block)}
        % endif
        ${move_piece(source, block)}
    % endif
% endfor

${dialect.begin(problem.op)}
    % if not table_task:
        ${common.declare_zero()}
    % endif
    const element *in = (const element *)x;
    const u32 first = first_piece(SIZES, task), end = first_piece(SIZES, task + 1);
    const size_t start = ((size_t)piece_at(SIZES, first).row * COLUMNS + piece_at(SIZES, first).from) * RUN;
    ${output.open("out", "y + start", "stage")}
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(SIZES, number);
        const size_t bytes = (size_t)(p.to - p.from) * RUN * sizeof(element);
        % if runtime_block:
            ${move_by_given_block()}
        % elif copies_rows:
            ${move_or_copy_row_above()}
        % else:
            ${move()}
        % endif
        advance(&out, bytes);
    }
    ${output.close("out")}
}

<%def name="move_by_given_block()">
    % for source, _ in plans:
        ${"if" if loop.first else "else if"} (${source.is_given})
            move_piece${source.suffix}(SIZES, in, (element *)out.next, zero, p);
    % endfor
    else
        return;
</%def>

<%def name="move_or_copy_row_above()">
    /* Copying the row above is quicker than gathering the same elements again. */
    if (number >= first + ROW_PIECES && row_offset(SIZES, p.row) == row_offset(SIZES, p.row - 1))
        memcpy(out.next, out.next - sizeof(element) * COLUMNS * RUN, bytes);
    else
        ${move()}
</%def>

<%def name="move()" filter="trim">
% if table_task:
    move_by_table(SIZES, in, (element *)out.next, column_offsets, low_bits, p);
% else:
    move_piece(SIZES, in, (element *)out.next, zero, p);
% endif
</%def>

<%def name="tabulate()">
enum { TABLE_TASK = ${table_task} };

${dialect.begin("locate_columns")}
    for (ptrdiff_t at = task * TABLE_TASK; at < MIN((task + 1) * TABLE_TASK, COLUMNS); at++) {
        column_offsets[at] = column_offset(SIZES, (u32)at);
        low_bits[at] = (element)column_offsets[at];
    }
}
</%def>

<%def name="move_by_table()">
% if permutes:
    INLINE vbits permute_bits(vbits v, vbits from) {
    #if defined(__clang__)
        return (vbits){
            % for lane in range(lanes):
                v[from[${lane}]],
            % endfor
        };
    #else
        return __builtin_shuffle(v, from);
    #endif
    }
% endif

INLINE void move_by_table(SIZES_PARAMETER, const element *restrict x, element *restrict out,
                          const u32 *column_offsets, const element *low_bits, piece p) {
    const u32 start = row_offset(SIZES, p.row);
    % if permutes:
        /* If the image grows, one load holds the inputs of a whole vector. The last vector overlaps the one before. */
        if (OUT_WIDTH >= IN_WIDTH && IN_SIZE >= VECTOR && p.to - p.from >= VECTOR) {
            for (u32 next = p.from; next < p.to; next += VECTOR) {
                const u32 column = MIN(next, p.to - VECTOR);
                const u32 first = MIN(start + column_offsets[column], (u32)IN_SIZE - VECTOR);
                const vbits lanes = load_bits(low_bits + column) + (element)(start - first);
                store_bits(out + (column - p.from), permute_bits(load_bits(x + first), lanes));
            }
            return;
        }
    % else:
        (void)low_bits;
    % endif
    for (u32 column = p.from; column < p.to; column++)
        copy_run(out + (size_t)(column - p.from) * RUN, x + start + column_offsets[column], RUN);
}
</%def>

<%def name="move_columns(source)">
/* Moves some columns of a piece one by one. `out` is the start of the piece. */
INLINE void move_columns${source.suffix}(
    SIZES_PARAMETER, const element *restrict x, element *restrict out, element zero, piece p, u32 from, u32 to) {
    % if not source.column_valid:
        (void)zero;
    % endif
    const u32 start = row_offset${source.suffix}(SIZES, p.row);
    for (u32 column = from; column < to; column++) {
        element *place = out + (size_t)(column - p.from) * RUN;
        % if source.column_valid:
            if (!column_has_source${source.suffix}(SIZES, p.row, column)) {
                fill_run(place, zero, RUN);
                continue;
            }
        % endif
        copy_run(place, x + (u32)(start + column_offset${source.suffix}(SIZES, column)), RUN);
    }
}
</%def>

<%def name="move_block(source, block)">
/* Moves ${block.columns} columns at once. */
INLINE void move_block${source.suffix}(
    SIZES_PARAMETER, const element *restrict in, element *restrict out, element zero) {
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
INLINE void move_piece${source.suffix}(
    SIZES_PARAMETER, const element *restrict x, element *restrict out, element zero, piece p) {
    % if source.row_valid:
        if (!row_has_source${source.suffix}(SIZES, p.row)) {
            fill_run(out, zero, (ptrdiff_t)(p.to - p.from) * RUN);
            return;
        }
    % endif
    % if block:
        ${move_in_blocks(source.suffix, source.period, block)}
    % endif
    move_columns${source.suffix}(SIZES, x, out, zero, p, p.from, p.to);
}
</%def>

<%def name="move_in_blocks(suffix, period, block)">
    /* The columns from FIRST up to END repeat a pattern of PERIOD columns, STEP further on in the input each time. */
    const i32 FIRST = ${period.first}, END = ${period.end}, STEP = ${period.step};
    enum { PERIOD = ${len(period.offsets)}, BLOCK = ${block.periods} }; /* BLOCK counts periods */
    const i32 begin = FIRST + (MAX((i32)p.from - FIRST, 0) + PERIOD - 1) / PERIOD * PERIOD;
    const ptrdiff_t periods = (MIN((i32)p.to, END) - begin) / PERIOD;
    if (periods >= BLOCK) {
        /* The columns before the first whole period. */
        move_columns${suffix}(SIZES, x, out, zero, p, p.from, (u32)begin);
        /* The blocks, of which the last may overlap the one before. */
        const element *in = x + (u32)(row_offset${suffix}(SIZES, p.row) + column_offset${suffix}(SIZES, (u32)begin));
        element *place = out + ((u32)begin - p.from) * RUN;
        for (ptrdiff_t at = 0; at < periods - BLOCK; at += BLOCK)
            move_block${suffix}(SIZES, in + at * STEP, place + at * PERIOD * RUN, zero);
        move_block${suffix}(SIZES, in + (periods - BLOCK) * STEP, place + (periods - BLOCK) * PERIOD * RUN, zero);
        /* The columns after the last whole period. */
        move_columns${suffix}(SIZES, x, out, zero, p, (u32)(begin + periods * PERIOD), p.to);
        return;
    }
</%def>
