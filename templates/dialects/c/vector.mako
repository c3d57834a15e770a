## The SIMD vocabulary of the C templates: GNU C vectors, and the few instructions that they cannot express.
## Those are inline assembly because <immintrin.h> alone takes longer to compile than a whole kernel.
<%!
    from kernelwright.gen.dialects.simd import (
        VECTOR_TYPES, Elements, conversion, listed, transpose_stages, x86_register)
%>
<%namespace name="conversions" file="conversions.mako"/>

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
% if target.is_arm:
    ## Here GCC takes a memcpy for a move of a wide integer, and then keeps the vector on the stack.
    typedef vfloat __attribute__((aligned(1), may_alias)) unaligned_vfloat;
    INLINE vfloat load(const void *from) { return *(const unaligned_vfloat *)from; }
    INLINE void store(void *to, vfloat v) { *(unaligned_vfloat *)to = v; }
% else:
    INLINE vfloat load(const void *from) { vfloat v; memcpy(&v, from, sizeof v); return v; }
    INLINE void store(void *to, vfloat v) { memcpy(to, &v, sizeof v); }
% endif
INLINE vint load_int(const void *from) { return (vint)load(from); }
INLINE vint pick_int(vint mask, vint yes, vint no) { return (mask & yes) | (~mask & no); }
INLINE vfloat pick(vint mask, vfloat yes, vfloat no) { return (vfloat)pick_int(mask, (vint)yes, (vint)no); }

/* NaN stays NaN. */
% for name, beyond, instruction in (("at_least", "<", "vmaxps"), ("at_most", ">", "vminps")):
    INLINE vfloat ${name}(vfloat v, float limit) {
        % if target.has("avx2") and lanes >= 4:
            <% reg = x86_register(target) %>
            __asm__("${instruction} %2, %1, %0" : "=${reg}"(v) : "${reg}"(splat(limit)), "${reg}"(v));
            return v;
        % else:
            return pick(v ${beyond} limit, splat(limit), v);
        % endif
    }
% endfor
</%def>

## Non-temporal stores, which bypass the cache. `to` must be aligned to the vector. A task ends with stream_fence().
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

## load_<dtype> and store_<dtype> move the first `count` lanes, and touch no memory beyond them.
## Floats widen to vfloat. Integers widen to vint, and must be in their dtype's range when they are stored.
## Those of 64 bits stay as they are, in a vint64 or a vuint64.
<%def name="elements(dtype, lanes)">\
% if dtype in ("i64", "u64"):
${_long_elements(dtype, VECTOR_TYPES[dtype], lanes)}\
% else:
${_widened_elements(dtype, lanes)}\
% endif
</%def>

## These vectors fill two registers. Passing one to a function would depend on the ABI, so they get macros.
<%def name="_long_elements(dtype, vector, lanes)">
typedef ${dialect.type(dtype)} ${vector} __attribute__((vector_size(${8 * lanes})));
#define load_${dtype}(from, count) __extension__({ ${vector} v_ = {0}; memcpy(&v_, from, 8 * MIN(count, LANES)); v_; })
#define store_${dtype}(to, v, count) __extension__({ const ${vector} w_ = v; memcpy(to, &w_, 8 * MIN(count, LANES)); })
</%def>

<%def name="_widened_elements(dtype, lanes)">
<% convert, memory = conversion(conversions, dtype), Elements.of(dtype, lanes) %>
/* LANES elements of ${dtype} as they lie in memory, at the start of a register. */
typedef ${dialect.type(dtype)} raw_${dtype} __attribute__((vector_size(${max(16, memory.nbytes)})));
${convert(lanes)}

INLINE ${memory.wide} load_${dtype}(const ${dialect.type(dtype)} *from, int count) {
    raw_${dtype} raw = {0};
    if (count >= LANES) {
        ${_load_all(dtype, memory)}
    } else {
        ${_load_some(memory, lanes)}
    }
    return widen_${dtype}(raw);
}

INLINE void store_${dtype}(${dialect.type(dtype)} *to, ${memory.wide} v, int count) {
    const raw_${dtype} raw = narrow_${dtype}(v);
    if (count >= LANES) {
        memcpy(to, &raw, LANES * sizeof *to);
        return;
    }
    ${_store_some(memory, lanes)}
}
</%def>

<%def name="_load_all(dtype, memory)">
% if memory.nbytes < 16:
    ## Less than a register is loaded as one integer, which needs no copy through the stack.
    typedef uint${8 * memory.nbytes}_t whole __attribute__((vector_size(16)));
    uint${8 * memory.nbytes}_t bits;
    memcpy(&bits, from, sizeof bits);
    raw = (raw_${dtype})(whole){bits};
% else:
    memcpy(&raw, from, sizeof raw);
% endif
</%def>

<%def name="_load_some(memory, lanes)">
% if target.has("avx512bw"):
    __asm__("vmovdqu${8 * memory.itemsize} (%1), %0%{%2%}%{z%}"
        : "=v"(raw) : "r"(from), "Yk"((uint16_t)((1u << count) - 1)) : "memory");
% elif target.has("avx2") and memory.itemsize == 4:
    const vint mask = (vint){${listed(range(lanes))}} < count;
    __asm__("vmaskmovps (%1), %2, %0" : "=x"(raw) : "r"(from), "x"(mask) : "memory");
% else:
    for (int i = 0; i < count; i++) raw[i] = from[i];
% endif
</%def>

<%def name="_store_some(memory, lanes)">
% if target.has("avx512bw"):
    __asm__ volatile("vmovdqu${8 * memory.itemsize} %1, (%0)%{%2%}"
        : : "r"(to), "v"(raw), "Yk"((uint16_t)((1u << count) - 1)) : "memory");
% else:
    ## One copy of a fixed size for each bit of the count.
    const char *from = (const char *)&raw;
    % for piece in (8, 4, 2):
        % if piece < lanes:
            <% nbytes = piece * memory.itemsize %>
            if (count & ${piece}) memcpy(to, from, ${nbytes}), to += ${piece}, from += ${nbytes};
        % endif
    % endfor
    if (count & 1) memcpy(to, from, ${memory.itemsize});
% endif
</%def>

## transpose(rows) exchanges the rows and the lanes of LANES vectors.
<%def name="transposition(lanes)">
INLINE void transpose(vfloat rows[LANES]) {
    vfloat a, b;
    % for stage in transpose_stages(lanes):
        #pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            if (i & ${stage.distance}) continue;
            a = rows[i], b = rows[i + ${stage.distance}];
            rows[i] = SHUFFLE(vint, a, b, ${listed(stage.first)});
            rows[i + ${stage.distance}] = SHUFFLE(vint, a, b, ${listed(stage.second)});
        }
    % endfor

    /* The first two stages leave the middle two of every four rows exchanged. */
    #pragma GCC unroll 4
    for (int i = 1; i < LANES; i += 4) a = rows[i], rows[i] = rows[i + 1], rows[i + 1] = a;
}
</%def>
