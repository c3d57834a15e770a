## See gen/indexing/top_k.py.
<%namespace name="stages" file="stages.mako"/>
${stages.declarations()}
${stages.reading()}
${stages.key("")}

/* A line has LENGTH elements, WIDTH apart, of which K are wanted. Each of its PARTS parts has a list of at most KEPT
 * candidates, by their places in the line. The last parts may be short or empty. */
${dialect.constants(LENGTH=sets.length, WIDTH=sets.across, K=problem.count, PARTS=parts, PART=part_length, KEPT=kept)}
INLINE int length_of(SIZES_PARAMETER, int part) { return MAX(0, MIN(LENGTH - part * PART, PART)); }

typedef struct { value key; int place; } entry;

INLINE entry entry_at(SIZES_PARAMETER, GLOBAL const element *line, int place) {
    const entry e = {key(line, place * WIDTH), place};
    return e;
}

INLINE int precedes(entry a, entry b) {
    return a.key ${">" if problem.largest else "<"} b.key || (a.key == b.key && a.place < b.place);
}

/* Puts an entry at `hole` or below it, in a heap whose root is the worst of `count` candidates. */
INLINE void sink(SIZES_PARAMETER, GLOBAL const element *line, GLOBAL i32 *heap, int count, int hole, entry e) {
    while (hole < count / 2) {
        const int left = 2 * hole + 1, right = MIN(left + 1, count - 1);
        const entry a = entry_at(SIZES, line, heap[left]), b = entry_at(SIZES, line, heap[right]);
        const int right_is_worse = precedes(a, b);
        if (!precedes(e, right_is_worse ? b : a)) break;
        heap[hole] = right_is_worse ? b.place : a.place;
        hole = right_is_worse ? right : left;
    }
    heap[hole] = e.place;
}

<%stages:each_row function="select_in_parts">
    ${locate_list()}
    if (count == 0) continue;
    GLOBAL i32 *heap = candidates + row * KEPT;
    const int first = part * PART, end = first + length_of(SIZES, part);
    for (int i = count - 1; i >= 0; i--) sink(SIZES, line, heap, count, i, entry_at(SIZES, line, first + i));

    /* Each further element replaces the worst candidate if it is better. */
    entry worst = entry_at(SIZES, line, heap[0]);
    for (int at = first + count; at < end; at++) {
        const entry e = entry_at(SIZES, line, at);
        if (!precedes(e, worst)) continue;
        sink(SIZES, line, heap, count, 0, e);
        worst = entry_at(SIZES, line, heap[0]);
    }

    /* Sort them, the best first. */
    for (int rest = count - 1; rest > 0; rest--) {
        const entry e = entry_at(SIZES, line, heap[rest]);
        heap[rest] = heap[0];
        sink(SIZES, line, heap, rest, 0, e);
    }
</%stages:each_row>

/* How many candidates of a sorted list precede the entry. */
INLINE int count_before(SIZES_PARAMETER, GLOBAL const element *line, GLOBAL const i32 *list, int count, entry e) {
    int low = 0;
    while (low < count) {
        const int middle = low + (count - low) / 2;
        if (precedes(entry_at(SIZES, line, list[middle]), e)) low = middle + 1;
        else count = middle;
    }
    return low;
}

<%stages:each_piece function="place_by_rank">
    ${locate_list()}
    for (int column = begin; column < MIN(end, count); column++) {
        const entry e = entry_at(SIZES, line, candidates[row * KEPT + column]);
        int rank = column;
        for (int other = 0; other < PARTS && rank < K; other++) {
            GLOBAL const i32 *list = candidates + (row + (other - part) * WIDTH) * KEPT;
            if (other != part) rank += count_before(SIZES, line, list, MIN(length_of(SIZES, other), KEPT), e);
        }
        if (rank >= K) break;
        const int to = (matrix * K + rank) * WIDTH + across;
        ((GLOBAL bits *)y)[to] = ((GLOBAL const bits *)line)[e.place * WIDTH];
        indices[to] = e.place;
    }
</%stages:each_piece>

<%def name="locate_list()">
% for name, coordinate in zip(("matrix", "part", "across"), place):
    const int ${name} = ${coordinate};
% endfor
const int count = MIN(length_of(SIZES, part), KEPT);
GLOBAL const element *line = x + matrix * LENGTH * WIDTH + across;
</%def>
