<%namespace name="c" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>
<%
    (kh, kw), (sy, sx), (dy, dx), (top, left, _, _) = problem.kernel, problem.stride, problem.dilation, problem.pads
    depth, indexed, windowed = source.depth, problem.indices, problem.index_mode == "window"
    tap_y, tap_x = (steps.y, steps.x) if windowed else (steps.y * dy % 2**32, steps.x * dx % 2**32)
%>
${c.packs(vector_bytes, lanes)}
${c.writers()}
${c.piece_functions()}
${common.first_tap()}
${common.index_origin()}

enum { DEPTH = ${depth} };
static const element LOWEST = ${hex(lowest)};
typedef ${"float" if problem.dtype == "f32" else dialect.type("i16" if size == 2 else problem.dtype)} ordered __attribute__((vector_size(sizeof(pack))));
typedef ${dialect.type(f"i{8 * size}")} mask __attribute__((vector_size(sizeof(pack))));

/* The greatest values so far, and what their taps add to the windows' indices. */
typedef struct { pack value; vuint tap; } leader;

INLINE void challenge(leader *best, pack value, u32 tap) {
    const ordered a = (ordered)value, b = (ordered)best->value;
% if problem.dtype == "f32":
    const mask wins = (mask)(a > b) | (mask)(a != a);
% elif problem.dtype == "f16":
    /* Sign and magnitude become two's complement, in which both zeros are equal. Only a NaN displaces a NaN. */
    const ordered size_a = a & 0x7fff, size_b = b & 0x7fff;
    const mask greater = ((size_a ^ (a >> 15)) - (a >> 15)) > ((size_b ^ (b >> 15)) - (b >> 15));
    const mask wins = (greater & (size_b <= 0x7c00)) | (size_a > 0x7c00);
% else:
    const mask wins = (mask)(a > b);
% endif
    best->value = pick_pack((pack)wins, value, best->value);
% if indexed:
    best->tap = (vuint)pick_int(__builtin_convertvector(wins, vint), (vint)(tap + (vuint){0}), (vint)best->tap);
% else:
    (void)tap;
% endif
}

/* The windows of one output row: they start at row `top`, and their rows `first` to `end` are in the input. */
typedef struct { const element *x; u32 number; i32 top, first, end; } band;

INLINE band band_at(const element *x, u32 row) {
    const i32 top = (i32)(row % ${result.height}) * ${sy} - ${top};
    band b = {x, row / ${result.height}, top, 0, ${kh}};
% if top:
    b.first = first_tap(top, ${dy});
% endif
% if (result.height - 1) * sy - top + problem.extent[0] > source.height:
    b.end = MIN(${kh}, (${source.height + dy - 1} - top) / ${dy});
% endif
    return b;
}

INLINE ptrdiff_t row_start(band b, i32 ky) { return (ptrdiff_t)b.number * ${source.plane} + (ptrdiff_t)(b.top + ky * ${dy}) * ${source.row}; }

% if block:
enum { SPAN = ${block.span * depth} }; /* the elements of an input row that a block reads */

/* A load from the right place in here has zeros where a block's own load lies beyond one end of the row. */
static const element INSIDE[3 * SPAN] = {[SPAN ... 2 * SPAN - 1] = (element)-1};

/* For the few blocks whose span passes an end of the whole tensor. */
static __attribute__((noinline)) const element *clipped(element *copy, const element *x, ptrdiff_t start) {
    for (ptrdiff_t at = 0; at < SPAN; at++) copy[at] = x[MIN(MAX(start + at, 0), ${problem.inputs[0].size - 1})];
    return copy;
}

/* `count` windows from `cell` on. At an edge the loads run on into the neighbouring row, and that part is masked. */
INLINE void pool_block(band b, i32 cell, i32 count, int at_edge, element *restrict out, u32 *restrict index_out) {
    enum { VECTORS = ${block.vectors} };
    const i32 left = cell * ${sx} - ${left};
    element copy[SPAN];
    leader best[VECTORS];
    for (int v = 0; v < VECTORS; v++) best[v] = (leader){splat_pack(LOWEST), (u32)b.first * ${tap_y}u + (vuint){0}};
    const element *from_start = INSIDE + SPAN + MIN(left, 0) * DEPTH;
    const element *to_end = INSIDE + 2 * SPAN - MIN(${source.width} - left, ${block.span}) * DEPTH;
% if indexed and left:
    for (int i = 0; at_edge && left < 0 && i < VECTORS * PACK; i++)
        best[i / PACK].tap[i % PACK] += (u32)first_tap(left + i / DEPTH * ${sx}, ${dx}) * ${tap_x}u;
% endif
#pragma GCC unroll ${min(kh, 3)}
    for (i32 ky = b.first; ky < b.end; ky++) {
        const ptrdiff_t start = row_start(b, ky) + left * DEPTH;
        const element *in = at_edge && (start < 0 || start + SPAN > ${problem.inputs[0].size}) ? clipped(copy, b.x, start) : b.x + start;
% if prefetches:
        /* The processor's own prefetcher loses track of short rows that are read side by side. */
        prefetch(in, ${prefetches * source.row});
% endif
% for name, offset in block.shuffles.loads.items():
        pack ${name} = load_pack(in + ${offset});
        if (at_edge) ${name} = pick_pack(load_pack(from_start + ${offset}) & load_pack(to_end + ${offset}), ${name}, splat_pack(LOWEST));
% endfor
% for number, values in enumerate(block.shuffles.results):
        challenge(&best[${number // kw}], ${values}, (u32)ky * ${tap_y}u + ${number % kw * tap_x % 2**32}u);
% endfor
    }
% if indexed:
    const u32 origin = index_origin(b.number, (u32)b.top, (u32)left);
% else:
    (void)index_out;
% endif
% for start in range(0, block.cells * depth, lanes):
    if (count * DEPTH > ${start}) {
        const size_t held = (size_t)MIN(count * DEPTH - ${start}, PACK);
        const pack value = best[${start // lanes}].value;
        memcpy(out + ${start}, &value, held * sizeof *out);
% if indexed:
        const vuint corners = {${", ".join(f"{(0 if windowed else i // depth * sx * steps.x + i % depth * steps.channel) % 2**32}u" for i in range(start, start + lanes))}};
        const vuint found = origin + corners + best[${start // lanes}].tap;
        memcpy(index_out + ${start}, &found, held * sizeof *index_out);
% endif
    }
% endfor
}

INLINE void pool_piece(band b, piece p, element *restrict out, u32 *restrict index_out) {
    enum { CELLS = ${block.cells} };
    const i32 count = MIN(CELLS, (i32)(p.to - p.from));
    for (i32 next = (i32)p.from; next < (i32)p.to; next += CELLS) {
        /* The last block overlaps the one before. */
        const i32 cell = MIN(next, (i32)p.to - count), left = cell * ${sx} - ${left}, at = (cell - (i32)p.from) * DEPTH;
        if (count == CELLS && left >= 0 && left + ${block.span} <= ${source.width})
            pool_block(b, cell, CELLS, 0, out + at, ${"index_out + at" if indexed else "index_out"});
        else
            pool_block(b, cell, count, 1, out + at, ${"index_out + at" if indexed else "index_out"});
    }
}
% else:
INLINE void pool_piece(band b, piece p, element *restrict out, u32 *restrict index_out) {
    enum { COUNT = ${min(depth, lanes)} };
    for (u32 cell = p.from; cell < p.to; cell++) {
        const i32 left = (i32)cell * ${sx} - ${left};
        const i32 first = ${f"first_tap(left, {dx})" if left else 0};
% if (result.width - 1) * sx - left + problem.extent[1] > source.width:
        const i32 end = MIN(${kw}, (${source.width + dx - 1} - left) / ${dx});
% else:
        const i32 end = ${kw};
% endif
        for (i32 next = 0; next < DEPTH; next += PACK) {
            /* The last vector overlaps the one before. */
            const ptrdiff_t channel = MIN(next, DEPTH - COUNT), at = (ptrdiff_t)(cell - p.from) * DEPTH + channel;
            leader best = {splat_pack(LOWEST), (u32)b.first * ${tap_y}u + (u32)first * ${tap_x}u + (vuint){0}};
#pragma GCC unroll ${min(kh, 3)}
            for (i32 ky = b.first; ky < b.end; ky++) {
                const element *row = b.x + row_start(b, ky) + channel;
#pragma GCC unroll ${min(kw, 3)}
                for (i32 kx = first; kx < end; kx++) {
                    pack value = {0};
                    memcpy(&value, row + (ptrdiff_t)(left + kx * ${dx}) * DEPTH, COUNT * sizeof(element));
                    challenge(&best, value, (u32)ky * ${tap_y}u + (u32)kx * ${tap_x}u);
                }
            }
            const pack value = best.value;
            memcpy(out + at, &value, COUNT * sizeof *out);
% if indexed:
            const vuint channels = (u32)channel + (vuint){${", ".join(map(str, range(lanes)))}};
            const vuint found = index_origin(b.number, (u32)b.top, (u32)left) + channels * ${steps.channel if depth > 1 else 0} + best.tap;
            memcpy(index_out + at, &found, COUNT * sizeof *index_out);
% else:
            (void)index_out;
% endif
        }
    }
}
% endif

${dialect.begin(problem.op)}
    const u32 first = first_piece(task), end = first_piece(task + 1);
    const size_t start = ((size_t)piece_at(first).row * ${result.width} + piece_at(first).from) * DEPTH;
    writer out = ${c.open("y + start")};
% if indexed:
    writer index_out = ${c.open("indices + start", "index_stage")};
% endif
    for (u32 number = first; number < end; number++) {
        const piece p = piece_at(number);
        pool_piece(band_at((const element *)x, p.row), p, (element *)out.next, ${"(u32 *)index_out.next" if indexed else "NULL"});
        advance(&out, (size_t)(p.to - p.from) * DEPTH * sizeof(element));
% if indexed:
        advance(&index_out, (size_t)(p.to - p.from) * DEPTH * sizeof(u32));
% endif
    }
${c.close("out", *["index_out"] * indexed)}\
}
