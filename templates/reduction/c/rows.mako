## Sets that are contiguous. A vector holds neighbours of one set, and a summary is the same in all its lanes.
<%namespace name="statistics" file="/reduction/statistics.mako"/>
<%namespace name="output" file="output.mako"/>
${statistics.declarations()}

/* A set has LENGTH elements, in PARTS parts. A piece is one part of one set, and a task takes BATCH pieces. */
${dialect.constants(LENGTH=sets.run, PARTS=tiling.parts, PART=tiling.part, BLOCK=tiling.block, LINE=tiling.line)}
${dialect.constants(PIECES=tiling.pieces, BATCH=tiling.batch, ACCUMULATORS=tiling.vectors)}
typedef ${dialect.type(problem.inputs[0].dtype)} element;

/* For a softmax that keeps its exponentials: where they go, and where the set's output will. */
typedef struct { float *terms; ${dialect.type(problem.outputs[0].dtype)} *output; } extras;

% if has_centre:
    ${fold("centre", keeps=False)}
% endif
${fold("total", keeps=tiling.keeps_terms)}
${summarize_part()}
% if normalizes:
    ${output.emit()}
    ${normalize_part()}
% elif problem.op == "moments":
    ${output.store_moments()}
% endif
% if split:
    ${two_launches()}
% else:
    ${one_launch()}
% endif

<%def name="fold(name, keeps)">
INLINE vfloat ${name}_step(SIZES_PARAMETER, const element *x, int at, int count, vfloat reference, extras e) {
    vfloat term = ${name}_term(${output.load("x + at", "count")}, reference);
    % if name == "total":
        ${statistics.move("term", f"(vfloat){{{tiling.lane_numbers}}} + (float)at")}
    % endif
    % if keeps:
        store(e.terms + at, term);
        /* The exponentials take long enough to hide the fetching of the next set, and of this one's output. */
        __builtin_prefetch((const void *)((uintptr_t)(x + at) + LENGTH * sizeof *x));
        __builtin_prefetch(e.output + at, 1);
    % else:
        (void)e;
    % endif
    return count >= LANES ? term : pick((vint){${tiling.lane_numbers}} < count, term, ${name}_start());
}

/* One pass over a block: along it with several accumulators, and then across the lanes. */
INLINE vfloat ${name}_pass(SIZES_PARAMETER, const element *x, int count, vfloat reference, extras e) {
    vfloat combined[ACCUMULATORS];
#pragma GCC unroll 4
    for (int i = 0; i < ACCUMULATORS; i++) combined[i] = ${name}_start();
    int at = 0;
    for (; at + ACCUMULATORS * LANES <= count; at += ACCUMULATORS * LANES) {
#pragma GCC unroll 4
        for (int i = 0; i < ACCUMULATORS; i++)
            combined[i] = ${name}_combine(combined[i], ${name}_step(SIZES, x, at + i * LANES, LANES, reference, e));
    }
    vfloat all = combined[0];
#pragma GCC unroll 4
    for (int i = 1; i < ACCUMULATORS; i++) all = ${name}_combine(all, combined[i]);
    for (; at + LANES <= count; at += LANES)
        all = ${name}_combine(all, ${name}_step(SIZES, x, at, LANES, reference, e));
    if (at < count) all = ${name}_combine(all, ${name}_step(SIZES, x, at, count - at, reference, e));
    % for swap in tiling.swaps:
        all = ${name}_combine(all, SHUFFLE(vint, all, all, ${swap}));
    % endfor
    return all;
}
</%def>

<%def name="summarize_part()">
INLINE summary summarize_block(SIZES_PARAMETER, const element *x, int count, extras e) {
    summary s = {splat(0), splat(0), splat((float)count)};
    % if has_centre:
        const vfloat first = splat(${dialect.vectors(lanes).element("x", 0)});
        s.centre = centre_of(centre_pass(SIZES, x, count, first, e), first, s.count);
    % endif
    s.total = total_pass(SIZES, x, count, s.centre, e);
    return s;
}

INLINE summary summarize_part(SIZES_PARAMETER, const element *x, int count, extras e) {
    if (PART <= BLOCK) return summarize_block(SIZES, x, count, e);
    /* In two levels, so that no chain of merges grows long. */
    summary earlier = no_elements(), s = earlier;
    for (int at = 0; at < count; at += BLOCK) {
        summary block = summarize_block(SIZES, x + at, MIN(BLOCK, count - at), e);
        ${statistics.move("block.total", "splat((float)at)")}
        s = merge(s, block);
        if (at / BLOCK % 256 == 255) earlier = merge(earlier, s), s = no_elements();
    }
    return merge(earlier, s);
}
</%def>

<%def name="normalize_part()">
/* Normalizes a set's elements from `begin` to `end`, line by line. */
INLINE void normalize_part(ARRAY_PARAMETERS, ptrdiff_t set, int begin, int end, summary s) {
    const vfloat factor = result(s);
    while (begin < end) {
        const int count = MIN(end - begin, LINE - begin % LINE);
        const uint32_t at = (uint32_t)(set * LENGTH + begin);
        int along = 0;
        for (; along + LANES <= count; along += LANES)
            emit(ARRAYS, at, along, ${statistics.rescaled(deviation("LANES"), "factor")}, LANES);
        if (along < count)
            emit(ARRAYS, at, along, ${statistics.rescaled(deviation("count - along"), "factor")}, count - along);
        begin += count;
    }
}
</%def>

<%def name="deviation(count)" filter="trim" buffered="True">
% if tiling.keeps_terms:
    (PART <= BLOCK ? load(terms + begin + along) : ${recomputed(count)})
% else:
    ${recomputed(count)}
% endif
</%def>

<%def name="recomputed(count)">deviation(${output.load("x + at + along", count)}, s.centre)</%def>

<%def name="one_launch()">
${dialect.begin("finish")}
    for (ptrdiff_t set = task * BATCH; set < MIN((task + 1) * BATCH, PIECES); set++) {
        const extras e = {${"terms, y + set * LENGTH" if tiling.keeps_terms else "NULL, NULL"}};
        const summary s = summarize_part(SIZES, x + set * LENGTH, LENGTH, e);
        % if normalizes:
            normalize_part(ARRAYS, set, 0, LENGTH, s);
        % else:
            ${output.store_results("set", "s", 1)}
        % endif
    }
}
</%def>

<%def name="two_launches()">
INLINE int part_length(SIZES_PARAMETER, ptrdiff_t piece) { return (int)MIN(PART, LENGTH - piece % PARTS * PART); }

/* The first launch stores a summary of each piece. */
${dialect.begin("summarize")}
    for (ptrdiff_t piece = task * BATCH; piece < MIN((task + 1) * BATCH, PIECES); piece++) {
        const element *part = x + piece / PARTS * LENGTH + piece % PARTS * PART;
        const summary s = summarize_part(SIZES, part, part_length(SIZES, piece), (extras){NULL, NULL});
        % if has_centre:
            centres[piece] = s.centre[0];
        % endif
        totals[piece] = s.total[0];
    }
}

INLINE summary merge_parts(SIZES_PARAMETER, const float *centres, const float *totals, ptrdiff_t set) {
    summary s = no_elements();
    for (ptrdiff_t piece = set * PARTS; piece < (set + 1) * PARTS; piece++) {
        summary part = {splat(centres[piece]), splat(totals[piece]), splat((float)part_length(SIZES, piece))};
        ${statistics.move("part.total", "s.count")}
        s = merge(s, part);
    }
    return s;
}

/* The second merges a set's summaries, and writes the output. */
${dialect.begin("finish")}
    % if not has_centre:
        const float *centres = totals; /* which this statistic ignores */
    % endif
    % if normalizes:
        for (ptrdiff_t piece = task * BATCH; piece < MIN((task + 1) * BATCH, PIECES); piece++) {
            const ptrdiff_t set = piece / PARTS;
            const int begin = (int)(piece % PARTS * PART);
            const summary whole = merge_parts(SIZES, centres, totals, set);
            normalize_part(ARRAYS, set, begin, begin + part_length(SIZES, piece), whole);
        }
    % else:
        ${output.store_results("task", "merge_parts(SIZES, centres, totals, task)", 1)}
    % endif
}
</%def>
