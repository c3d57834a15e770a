<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="common" file="../common.mako"/>
<%
    lanes, dtype, scalar = vector_bytes // 4, problem.dtype, dialect.type(problem.dtype)
    each_lane = lambda pattern: "(vfloat){" + ", ".join(pattern.format(lane) for lane in range(lanes)) + "}"
%>
${vector.basics(lanes)}
${vector.elements(dtype, lanes)}
${common.types()}
% if stream:
${vector.streaming(lanes)}
% endif
${common.positions()}

enum { DEPTH = ${source.depth} };

INLINE vfloat blend(vfloat a, vfloat b, vfloat weight) { return a * (1.0f - weight) + b * weight; }
% if dtype in ("f32", "f16"):
INLINE vfloat get(const ${scalar} *from, int count) { return load_${dtype}(from, count); }
INLINE void put(${scalar} *to, vfloat v, int count) { store_${dtype}(to, v, count); }
% else:
INLINE vfloat get(const ${scalar} *from, int count) { return __builtin_convertvector(load_${dtype}(from, count), vfloat); }
/* The conversion truncates, which rounds down only above zero. */
INLINE void put(${scalar} *to, vfloat v, int count) { store_${dtype}(to, __builtin_convertvector(v + 128.5f, vint) - 128, count); }
% endif
% if source.depth == 1 and permutes:

INLINE vfloat permute(vfloat v, vint from) {
#if defined(__clang__)
    return ${each_lane("v[from[{}]]")};
#else
    return __builtin_shuffle(v, from);
#endif
}
% endif

${dialect.begin("locate_columns")}
    for (ptrdiff_t at = task * ${table_task}; at < MIN((task + 1) * ${table_task}, ${result.width + lanes}); at++) {
        const position found = locate_column((u32)MIN(at, ${result.width - 1}));
        lefts[at] = (i32)found.before, weights[at] = found.weight;
    }
}

INLINE void widen(float *restrict to, const ${scalar} *from, ptrdiff_t count) {
    ptrdiff_t at = 0;
    for (; at + LANES <= count; at += LANES) store(to + at, get(from + at, LANES));
    if (at < count) store(to + at, get(from + at, (int)(count - at)));
}

/* `count` output cells from one input row. Vectors overhang a cell's end, and the next cell mends that. */
static void stretch(const ${scalar} *row, const i32 *lefts, const float *weights, ptrdiff_t count,
                    float *restrict widened, float *restrict out) {
    const ptrdiff_t first = lefts[0], last = lefts[count - 1], held = (last - first + 1) * DEPTH;
    widen(widened, row + first * DEPTH, held);
    widen(widened + held, row + MIN(last + 1, ${source.width - 1}) * DEPTH, DEPTH);
% if source.depth > 1:
    for (ptrdiff_t cell = 0; cell < count; cell++) {
        const float *left = widened + (lefts[cell] - first) * DEPTH;
        const vfloat weight = splat(weights[cell]);
#pragma GCC unroll 4
        for (ptrdiff_t at = 0; at < DEPTH; at += LANES)
            store(out + cell * DEPTH + at, blend(load(left + at), load(left + DEPTH + at), weight));
    }
% elif permutes:
    for (ptrdiff_t cell = 0; cell < count; cell += LANES) {
        const float *left = widened + (lefts[cell] - first);
        const vint from = load_int(lefts + cell) - lefts[cell];
        store(out + cell, blend(permute(load(left), from), permute(load(left + 1), from), load(weights + cell)));
    }
% else:
    for (ptrdiff_t cell = 0; cell < count; cell += LANES) {
        const vint wanted = load_int(lefts + cell), from = pick_int(wanted > (i32)last, splat_int((i32)last), wanted) - (i32)first;
        const vfloat left = ${each_lane("widened[from[{}]]")};
        const vfloat right = ${each_lane("widened[from[{}] + 1]")};
        store(out + cell, blend(left, right, load(weights + cell)));
    }
% endif
}

INLINE void blend_rows(${scalar} *restrict out, const float *upper, const float *lower, vfloat weight, ptrdiff_t count) {
    enum { LINE = 64 / sizeof *out };
    /* A store across two cache lines costs more than such a load, so the middle goes in whole lines. */
    const ptrdiff_t head = MIN(count, (ptrdiff_t)(-(uintptr_t)out / sizeof *out % LINE));
    ptrdiff_t at = 0;
    for (; at < head; at += LANES) put(out + at, blend(load(upper + at), load(lower + at), weight), (int)(${"head" if stream else "count"} - at));
    for (at = head; at + LINE <= count; at += LINE) {
% if not stream:
        __builtin_prefetch((const void *)((uintptr_t)(out + at) + 384), 1);
% endif
#pragma GCC unroll 16
        for (ptrdiff_t part = 0; part < LINE; part += LANES) {
            const vfloat v = blend(load(upper + at + part), load(lower + at + part), weight);
            ${"stream(out + at + part, v)" if stream else "put(out + at + part, v, LANES)"};
        }
    }
    for (; at < count; at += LANES) {
        const ptrdiff_t last = ${"at" if stream else "MAX(MIN(at, count - LANES), 0)"};
        put(out + last, blend(load(upper + last), load(lower + last), weight), (int)(count - last));
    }
}

${dialect.begin("bilinear")}
    const ptrdiff_t from = task % ${strips} * ${cells}, cells = MIN(${cells}, ${result.width} - from), count = cells * DEPTH;
    const ptrdiff_t first = task / ${strips} * ${task_rows}, end = MIN(first + ${task_rows}, ${result.rows});
    /* Input row r, once stretched, is kept in slot r % 2. */
    ptrdiff_t kept[2] = {-1, -1};
    for (ptrdiff_t row = first; row < end; row++) {
        const position found = locate_row((u32)(row % ${result.height}));
        const ptrdiff_t above = row / ${result.height} * ${source.height} + found.before;
        const ptrdiff_t below = above + (found.before + 1 < ${source.height});
        for (ptrdiff_t needed = above; needed <= below; needed++) {
            if (kept[needed & 1] == needed) continue;
            kept[needed & 1] = needed;
            stretch(x + needed * ${source.row}, lefts + from, weights + from, cells, widened, stretched + (needed & 1) * ${stretched});
        }
        const float *upper = stretched + (above & 1) * ${stretched}, *lower = stretched + (below & 1) * ${stretched};
        blend_rows(y + row * ${result.row} + from * DEPTH, upper, lower, splat(found.weight), count);
    }
% if stream:
    stream_fence();
% endif
}
