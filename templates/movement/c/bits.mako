## The start of a kernel that moves or compares elements without converting them: vbits, a vector of `lanes` elements.
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="common" file="../common.mako"/>
${common.extents()}
${vector.basics(vector_bytes // 4)}
${common.types()}

/* VECTOR elements, as they lie in memory. */
enum { VECTOR = ${lanes} };
typedef element vbits __attribute__((vector_size(VECTOR * sizeof(element))));

/* MIX(a, b, lanes...) picks lanes from a and b laid end to end. */
% if dtype.itemsize == 4:
    ## Floats have the cheaper two-vector shuffles, which leave all bits as they are.
    #define MIX(a, b, ...) ((vbits)SHUFFLE(vbits, (vfloat)(a), (vfloat)(b), __VA_ARGS__))
% else:
    #define MIX(a, b, ...) SHUFFLE(vbits, a, b, __VA_ARGS__)
% endif

INLINE vbits splat_bits(element value) { return value + (vbits){0}; }
INLINE vbits load_bits(const element *from) { vbits v; memcpy(&v, from, sizeof v); return v; }
INLINE void store_bits(element *to, vbits v) { memcpy(to, &v, sizeof v); }
INLINE vbits pick_bits(vbits mask, vbits yes, vbits no) { return (mask & yes) | (~mask & no); }

/* Where a run is not whole vectors, its last vector overlaps the one before. */
INLINE void copy_run(element *restrict to, const element *restrict from, ptrdiff_t count) {
    if (count < VECTOR) {
        memcpy(to, from, (size_t)count * sizeof *to);
        return;
    }
    #pragma GCC unroll 4
    for (ptrdiff_t at = 0; at < count - VECTOR; at += VECTOR) store_bits(to + at, load_bits(from + at));
    store_bits(to + count - VECTOR, load_bits(from + count - VECTOR));
}

INLINE void fill_run(element *to, element value, ptrdiff_t count) {
    if (count < VECTOR) {
        for (ptrdiff_t at = 0; at < count; at++) to[at] = value;
        return;
    }
    for (ptrdiff_t at = 0; at < count - VECTOR; at += VECTOR) store_bits(to + at, splat_bits(value));
    store_bits(to + count - VECTOR, splat_bits(value));
}
