## The SIMD vocabulary of the C templates: GNU C vectors, and the few instructions that they cannot express.
## Those are inline assembly because <immintrin.h> alone takes longer to compile than a whole kernel.

## Types of `lanes` 32-bit lanes, and what every kernel does with them.
<%def name="basics(lanes)">
#define INLINE static inline __attribute__((always_inline, unused))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* SHUFFLE(index type, a, b, indices...) picks lanes from a and b laid end to end. */
#if defined(__clang__)
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, (type){__VA_ARGS__})
#endif

enum { LANES = ${lanes} };
typedef float vfloat __attribute__((vector_size(${4 * lanes})));
typedef int32_t vint __attribute__((vector_size(${4 * lanes})));
typedef uint32_t vuint __attribute__((vector_size(${4 * lanes})));

INLINE vfloat splat(float value) { return value - (vfloat){0}; }
INLINE vint splat_int(int32_t value) { return value + (vint){0}; }
INLINE vfloat load(const void *from) { vfloat v; memcpy(&v, from, sizeof v); return v; }
INLINE vint load_int(const void *from) { return (vint)load(from); }
INLINE void store(void *to, vfloat v) { memcpy(to, &v, sizeof v); }
INLINE vint pick_int(vint mask, vint yes, vint no) { return (mask & yes) | (~mask & no); }
INLINE vfloat pick(vint mask, vfloat yes, vfloat no) { return (vfloat)pick_int(mask, (vint)yes, (vint)no); }
</%def>

## Stores that bypass the cache. `to` must be aligned to the vector, and a task ends with stream_fence().
<%def name="streaming(lanes)">
% if target.has("sse2"):
INLINE void stream(void *to, vfloat v) {
#if defined(__SANITIZE_ADDRESS__)
    store(to, v);
#elif defined(__clang__)
    __builtin_nontemporal_store(v, (vfloat *)to);
#else
    __builtin_ia32_movntps${32 * lanes if lanes > 4 else ""}((float *)to, v);
#endif
}
INLINE void stream_fence(void) { __builtin_ia32_sfence(); }
% else:
INLINE void stream(void *to, vfloat v) { store(to, v); }
INLINE void stream_fence(void) {}
% endif
</%def>

## load_${dtype} and store_${dtype} move the first `count` lanes, and touch no memory beyond them.
## Floats widen to vfloat; bytes widen to vint, and must be in range when they are stored.
<%def name="elements(dtype, lanes)">
<%
    scalar = dialect.type(dtype)
    size = {"f32": 4, "f16": 2}.get(dtype, 1)
    wide = "vfloat" if dtype in ("f32", "f16") else "vint"
    masked = target.has("avx512bw")
    move = {4: "vmovdqu32", 2: "vmovdqu16", 1: "vmovdqu8"}[size]
%>
/* LANES elements of ${dtype} as they lie in memory, at the start of a register. */
typedef ${scalar} raw_${dtype} __attribute__((vector_size(${max(16, size * lanes)})));
${_widening(dtype, lanes, wide)}

INLINE ${wide} load_${dtype}(const ${scalar} *from, int count) {
    raw_${dtype} raw = {0};
    if (count >= LANES) {
% if size * lanes < 16:
        typedef uint${8 * size * lanes}_t whole __attribute__((vector_size(16)));
        uint${8 * size * lanes}_t bits;
        memcpy(&bits, from, sizeof bits);
        raw = (raw_${dtype})(whole){bits};
% else:
        memcpy(&raw, from, sizeof raw);
% endif
    } else {
% if masked:
        __asm__("${move} (%1), %0%{%2%}%{z%}" : "=v"(raw) : "r"(from), "Yk"((uint16_t)((1u << count) - 1)) : "memory");
% elif size == 4 and target.has("avx2"):
        const vint mask = (vint){${", ".join(map(str, range(lanes)))}} < count;
        __asm__("vmaskmovps (%1), %2, %0" : "=x"(raw) : "r"(from), "x"(mask) : "memory");
% else:
        for (int i = 0; i < count; i++) raw[i] = from[i];
% endif
    }
    return widen_${dtype}(raw);
}

INLINE void store_${dtype}(${scalar} *to, ${wide} v, int count) {
    const raw_${dtype} raw = narrow_${dtype}(v);
    if (count >= LANES) {
        memcpy(to, &raw, LANES * sizeof *to);
        return;
    }
% if masked:
    __asm__ volatile("${move} %1, (%0)%{%2%}" : : "r"(to), "v"(raw), "Yk"((uint16_t)((1u << count) - 1)) : "memory");
% else:
    const char *from = (const char *)&raw;
% for piece in (8, 4, 2, 1):
% if piece < lanes:
    if (count & ${piece}) memcpy(to, from, ${piece * size})${f", to += {piece}, from += {piece * size}" if piece > 1 else ""};
% endif
% endfor
% endif
}
</%def>

<%def name="_widening(dtype, lanes, wide)">
<% register = "v" if target.has("avx512f") else "x" %>\
% if dtype == "f32":
INLINE vfloat widen_f32(raw_f32 raw) { return raw; }
INLINE raw_f32 narrow_f32(vfloat v) { return v; }
% elif dtype == "f16" and target.has("f16c"):
INLINE vfloat widen_f16(raw_f16 raw) { vfloat v; __asm__("vcvtph2ps %1, %0" : "=${register}"(v) : "${register}"(raw)); return v; }
INLINE raw_f16 narrow_f16(vfloat v) { raw_f16 raw; __asm__("vcvtps2ph $0, %1, %0" : "=${register}"(raw) : "${register}"(v)); return raw; }
% elif dtype == "f16" and target.has("neon"):
INLINE vfloat widen_f16(raw_f16 raw) { vfloat v; __asm__("fcvtl %0.4s, %1.4h" : "=w"(v) : "w"(raw)); return v; }
INLINE raw_f16 narrow_f16(vfloat v) { raw_f16 raw; __asm__("fcvtn %0.4h, %1.4s" : "=w"(raw) : "w"(v)); return raw; }
% elif dtype == "f16":
/* Without conversion instructions. No step makes a subnormal float, which the thread may be flushing to zero. */
INLINE vfloat widen_f16(raw_f16 raw) {
    const vuint half = {${", ".join(f"raw[{i}]" for i in range(lanes))}}, magnitude = half & 0x7fff;
    const vuint normal = (magnitude << 13) + (112u << 23);
    const vfloat subnormal = (vfloat)(normal + (1u << 23)) - 0x1p-14f;
    const vuint finite = (vuint)pick_int(magnitude < 0x400, (vint)subnormal, (vint)normal);
    return (vfloat)(finite | ((vuint)(magnitude >= 0x7c00) & 0x7f800000) | (half & 0x8000) << 16);
}
INLINE raw_f16 narrow_f16(vfloat v) {
    const vuint magnitude = (vuint)v & 0x7fffffff;
    /* Adding 0.5 leaves a subnormal half, rounded to even, in the low bits. */
    const vint subnormal = (vint)((vfloat)magnitude + 0.5f) - 0x3f000000;
    const vint normal = (vint)((magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
    vint half = pick_int(magnitude < 0x38800000, subnormal, normal);
    half = pick_int(magnitude >= 0x47800000, 0x7c00 | ((magnitude > 0x7f800000) & 0x200), half);
    half |= (vint)((vuint)v >> 16 & 0x8000);
    return (raw_f16){${", ".join(f"half[{i}]" for i in range(lanes))}};
}
% elif target.has("avx2"):
INLINE vint widen_${dtype}(raw_${dtype} raw) { vint v; __asm__("vpmov${"z" if dtype == "u8" else "s"}xbd %1, %0" : "=${register}"(v) : "${register}"(raw)); return v; }
INLINE raw_${dtype} narrow_${dtype}(vint v) {
    raw_${dtype} raw;
% if target.has("avx512f"):
    __asm__("vpmovdb %1, %0" : "=v"(raw) : "v"(v));
% else:
    union { vint whole; raw_${dtype} half[${lanes // 4}]; } parts = {v};
    __asm__("vpackssdw %2, %1, %0" : "=x"(raw) : "x"(parts.half[0]), "x"(parts.half[${lanes // 4 - 1}]));
    __asm__("vpack${"u" if dtype == "u8" else "s"}swb %0, %0, %0" : "+x"(raw));
% endif
    return raw;
}
% else:
INLINE vint widen_${dtype}(raw_${dtype} raw) { return (vint){${", ".join(f"raw[{i}]" for i in range(lanes))}}; }
INLINE raw_${dtype} narrow_${dtype}(vint v) { return (raw_${dtype}){${", ".join(f"v[{i}]" for i in range(lanes))}}; }
% endif
</%def>

## transpose(rows) exchanges the rows and the lanes of LANES vectors.
<%def name="transposition(lanes)">
<%
    def within_quads(pattern):
        return [4 * quad + p % 4 + lanes * (p // 4) for quad in range(lanes // 4) for p in pattern]

    def across_quads(span, high):
        blocks = range(0, lanes, 2 * span)
        return [side * lanes + block + high * span + i for block in blocks for side in (0, 1) for i in range(span)]

    # (distance between the paired rows, lanes of the first result, lanes of the second)
    stages = [(1, within_quads((0, 4, 1, 5)), within_quads((2, 6, 3, 7))), (2, within_quads((0, 1, 4, 5)), within_quads((2, 3, 6, 7)))]
    stages += [(span, across_quads(span, 0), across_quads(span, 1)) for span in (4, 8) if span < lanes]
%>
INLINE void transpose(vfloat rows[LANES]) {
    vfloat a, b;
% for distance, first, second in stages:
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) {
        if (i & ${distance}) continue;
        a = rows[i], b = rows[i + ${distance}];
        rows[i] = SHUFFLE(vint, a, b, ${", ".join(map(str, first))});
        rows[i + ${distance}] = SHUFFLE(vint, a, b, ${", ".join(map(str, second))});
    }
% endfor
    /* The first two stages leave the middle rows of each four exchanged. */
#pragma GCC unroll 4
    for (int i = 1; i < LANES; i += 4) a = rows[i], rows[i] = rows[i + 1], rows[i + 1] = a;
}
</%def>
