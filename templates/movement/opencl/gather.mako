## Gathers each vector of the output from its sources. See gen/movement/opencl/gather.py.
<%namespace name="common" file="../common.mako"/>
<%namespace name="offsets" file="../sources.mako"/>
<%namespace name="items" file="work_items.mako"/>
<%include file="prelude.mako"/>
${items.places()}
% if groups.straddles:
    ${items.straddling()}
% endif

enum { RUN = ${run} }; /* elements in a column */

## There is one source, or one for each block that may be given at call time.
% for source in sources:
    ${offsets.functions(source)}
    % if loads_vectors:
        ${gather_whole(source)}
    % elif groups.straddles:
        ${gather_from_two_rows(source)}
    % else:
        ${gather_from_one_row(source)}
    % endif
% endfor

% if runtime_block:
    ${kernel_for_given_block()}
% else:
    ${dialect.begin("gather_rows")}
        ${common.declare_zero()}
        ${items.write_vectors("gather(SIZES, (__global const element *)x, zero, row, start)")}
    }
% endif

<%def name="kernel_for_given_block()">
INLINE vbits gather(
    SIZES_PARAMETER, __global const element *x, __global const i32 *block, element zero, u32 row, u32 start) {
    % for source in sources[:-1]:
        if (${source.is_given}) return gather${source.suffix}(SIZES, x, zero, row, start);
    % endfor
    return gather${sources[-1].suffix}(SIZES, x, zero, row, start);
}

${dialect.begin("gather_rows")}
    /* A block that does not give the output's shape writes nothing. */
    bool known = false;
    % for source in sources:
        known = known || (${source.is_given});
    % endfor
    if (!known) return;
    ${common.declare_zero()}
    ${items.write_vectors("gather(SIZES, (__global const element *)x, block, zero, row, start)")}
}
</%def>

## Declares fetch, which loads the `vector` at element `at` of a row. The row starts at `offset` in the input.
<%def name="fetch(source, vector)">
INLINE ${vector.type} fetch${source.suffix}(
    SIZES_PARAMETER, __global const element *x, element zero, u32 row, u32 offset, u32 at) {
    % if source.row_valid:
        if (!row_has_source${source.suffix}(SIZES, row)) return ${vector.splat("zero")};
    % endif
    % if source.column_valid:
        if (!column_has_source${source.suffix}(SIZES, row, at / RUN)) return ${vector.splat("zero")};
    % endif
    __global const element *from = x + (offset + column_offset${source.suffix}(SIZES, at / RUN) + at % RUN);
    return ${vector.load_aligned(dtype.bits, "from", words=True)};
}
</%def>

## Three ways to gather the vector that starts at element `start` of a row.
<%def name="gather_whole(source)">
${fetch(source, dialect.vectors(width, dtype.bits))}

/* The vector lies within one run. */
INLINE vbits gather${source.suffix}(SIZES_PARAMETER, __global const element *x, element zero, u32 row, u32 start) {
    return fetch${source.suffix}(SIZES, x, zero, row, row_offset${source.suffix}(SIZES, row), start);
}
</%def>

<%def name="gather_from_one_row(source)">
${fetch(source, dialect.vectors(1, dtype.bits))}

/* Each lane has its own source. */
INLINE vbits gather${source.suffix}(SIZES_PARAMETER, __global const element *x, element zero, u32 row, u32 start) {
    const u32 offset = row_offset${source.suffix}(SIZES, row);
    const element lane0 = fetch${source.suffix}(SIZES, x, zero, row, offset, start);
    % for lane in range(1, width):
        const element lane${lane} = fetch${source.suffix}(SIZES, x, zero, row, offset, start + ${lane});
    % endfor
    return (vbits)(${", ".join(lane_names)});
}
</%def>

<%def name="gather_from_two_rows(source)">
${fetch(source, dialect.vectors(1, dtype.bits))}

/* Each lane has its own source, and those from `room` on are in the next row. */
INLINE vbits gather${source.suffix}(SIZES_PARAMETER, __global const element *x, element zero, u32 row, u32 start) {
    const u32 offset = row_offset${source.suffix}(SIZES, row);
    const u32 next = MIN(row + 1, ROWS - 1u), next_offset = row_offset${source.suffix}(SIZES, next);
    const u32 room = room_at(SIZES, start);
    const element lane0 = fetch${source.suffix}(SIZES, x, zero, row, offset, start);
    % for lane in range(1, width):
        const element lane${lane} = fetch${source.suffix}(
            SIZES, x, zero, ${lane} < room ? row : next, ${lane} < room ? offset : next_offset,
            ${lane} < room ? start + ${lane} : in_next_row(SIZES, ${lane}, room));
    % endfor
    return (vbits)(${", ".join(lane_names)});
}
</%def>
