## See gen/indexing/top_k.py.
<%namespace name="stages" file="stages.mako"/>
${stages.declarations()}
${stages.reading()}
${stages.key("")}

/* A line has LENGTH elements, WIDTH apart, of which K are wanted. Each of its PARTS parts has a list of at most KEPT
 * candidates, by their places in the line. The last parts may be short or empty. */
${dialect.constants(LENGTH=sets.length, WIDTH=sets.across, K=problem.count, PARTS=parts, PART=part_length, KEPT=kept)}
INLINE int length_of(SIZES_PARAMETER, int part) { return MAX(0, MIN(LENGTH - part * PART, PART)); }

/* Whether the element at the place `a` of the line comes before that at `b`. */
INLINE int precedes(SIZES_PARAMETER, GLOBAL const element *line, int a, int b) {
    const value of_a = key(line, a * WIDTH), of_b = key(line, b * WIDTH);
    return of_a ${">" if problem.largest else "<"} of_b || (of_a == of_b && a < b);
}

/* Without volatile, NVIDIA's driver 580 builds code that leaves a small heap out of order. */
typedef GLOBAL volatile i32 *heap_pointer;

/* Puts a candidate at `hole` or below it, in a heap whose root is the worst of `count`. */
INLINE void sink(SIZES_PARAMETER, GLOBAL const element *line, heap_pointer heap, int count, int hole, int candidate) {
    while (hole < count / 2) {
        const int left = 2 * hole + 1, right = MIN(left + 1, count - 1);
        const int worse = precedes(SIZES, line, heap[left], heap[right]) ? right : left;
        if (!precedes(SIZES, line, candidate, heap[worse])) break;
        heap[hole] = heap[worse];
        hole = worse;
    }
    heap[hole] = candidate;
}

<%stages:each_row function="select_in_parts">
    ${locate_list()}
    if (count == 0) continue;
    const heap_pointer heap = candidates + row * KEPT;
    const int first = part * PART, end = first + length_of(SIZES, part);
    for (int i = count - 1; i >= 0; i--) sink(SIZES, line, heap, count, i, first + i);

    /* Each further element replaces the worst candidate if it is better. */
    value worst = key(line, heap[0] * WIDTH);
    for (int at = first + count; at < end; at++) {
        if (key(line, at * WIDTH) ${"<=" if problem.largest else ">="} worst) continue;
        sink(SIZES, line, heap, count, 0, at);
        worst = key(line, heap[0] * WIDTH);
    }

    /* Sort them, the best first. */
    for (int rest = count - 1; rest > 0; rest--) {
        const int last = heap[rest];
        heap[rest] = heap[0];
        sink(SIZES, line, heap, rest, 0, last);
    }
</%stages:each_row>

/* How many of a sorted list precede the candidate. */
INLINE int count_before(SIZES_PARAMETER, GLOBAL const element *line, GLOBAL const i32 *list, int count, int candidate) {
    int low = 0;
    while (low < count) {
        const int middle = low + (count - low) / 2;
        if (precedes(SIZES, line, list[middle], candidate)) low = middle + 1;
        else count = middle;
    }
    return low;
}

<%stages:each_piece function="place_by_rank">
    ${locate_list()}
    for (int column = begin; column < MIN(end, count); column++) {
        const int candidate = candidates[row * KEPT + column];
        int rank = column;
        for (int other = 0; other < PARTS && rank < K; other++) {
            GLOBAL const i32 *list = candidates + (row + (other - part) * WIDTH) * KEPT;
            if (other != part) rank += count_before(SIZES, line, list, MIN(length_of(SIZES, other), KEPT), candidate);
        }
        if (rank >= K) break;
        const int to = (matrix * K + rank) * WIDTH + across;
        ((GLOBAL bits *)y)[to] = ((GLOBAL const bits *)line)[candidate * WIDTH];
        indices[to] = candidate;
    }
</%stages:each_piece>

<%def name="locate_list()">
% for name, coordinate in zip(("matrix", "part", "across"), place):
    const int ${name} = ${coordinate};
% endfor
const int count = MIN(length_of(SIZES, part), KEPT);
GLOBAL const element *line = x + matrix * LENGTH * WIDTH + across;
</%def>
