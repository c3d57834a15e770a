## The dtypes that C kernels can load and store: one def for each, under the dtype's name.
## It defines widen_<dtype> and narrow_<dtype>, which convert between raw_<dtype> and vfloat or vint (see vector.mako).
<%! from kernelwright.gen.dialects.simd import even_lanes, listed, x86_register, zipped_lanes %>

<%def name="f32(lanes)">
INLINE vfloat widen_f32(raw_f32 raw) { return raw; }
INLINE raw_f32 narrow_f32(vfloat v) { return v; }
</%def>

<%def name="f16(lanes)">
% if target.has("f16c"):
    ${_f16_on_x86(x86_register(target))}
% elif target.has("neon"):
    ${_f16_on_arm("fcvtl %0.4s, %1.4h", "fcvtn %0.4h, %1.4s")}
% elif target.has("vfpv4"):
    ${_f16_on_arm("vcvt.f32.f16 %q0, %e1", "vcvt.f16.f32 %e0, %q1")}
% else:
    ${_f16_by_bits(lanes)}
% endif
</%def>

<%def name="bf16(lanes)">
/* A bf16 is the upper half of a float. */
% if target.has("avx2"):
    <% reg = x86_register(target) %>
    INLINE vfloat widen_bf16(raw_bf16 raw) {
        vuint v;
        __asm__("vpmovzxwd %1, %0" : "=${reg}"(v) : "${reg}"(raw));
        return (vfloat)(v << 16);
    }
% elif lanes == 4:
    INLINE vfloat widen_bf16(raw_bf16 raw) {
        return (vfloat)SHUFFLE(raw_bf16, (raw_bf16){0}, raw, ${listed(zipped_lanes(8, 0))});
    }
% else:
    INLINE vfloat widen_bf16(raw_bf16 raw) { return (vfloat)(__builtin_convertvector(raw, vuint) << 16); }
% endif
% if target.has("bf16"):
    INLINE raw_bf16 narrow_bf16(vfloat v) {
        raw_bf16 raw;
        __asm__("bfcvtn %0.4h, %1.4s" : "=w"(raw) : "w"(v));
        return raw;
    }
% elif target.has("avx512bf16") and dialect.flushes_subnormals:  # as the instruction always does
    #ifndef KW_STAND_INS
    #define ROUND_TO_BF16(raw, v) __asm__("vcvtneps2bf16 %1, %0" : "=v"(raw) : "v"(v))
    #endif
    INLINE raw_bf16 narrow_bf16(vfloat v) { raw_bf16 raw; ROUND_TO_BF16(raw, v); return raw; }
% else:
    ${_bf16_by_bits(lanes)}
% endif
</%def>

<%def name="u8(lanes)">${_bytes("u8", lanes, widen="vpmovzxbd", pack="vpackuswb")}</%def>
<%def name="i8(lanes)">${_bytes("i8", lanes, widen="vpmovsxbd", pack="vpacksswb")}</%def>
<%def name="bool(lanes)">${_bytes("bool", lanes, widen="vpmovzxbd", pack="vpackuswb")}</%def>
<%def name="u16(lanes)">${_lane_by_lane("u16", lanes)}</%def>
<%def name="i16(lanes)">${_lane_by_lane("i16", lanes)}</%def>
<%def name="u32(lanes)">${_same_bits("u32")}</%def>
<%def name="i32(lanes)">${_same_bits("i32")}</%def>

<%def name="_f16_on_x86(reg)">
INLINE vfloat widen_f16(raw_f16 raw) {
    vfloat v;
    __asm__("vcvtph2ps %1, %0" : "=${reg}"(v) : "${reg}"(raw));
    return v;
}
INLINE raw_f16 narrow_f16(vfloat v) {
    raw_f16 raw;
    __asm__("vcvtps2ph $0, %1, %0" : "=${reg}"(raw) : "${reg}"(v));
    return raw;
}
</%def>

<%def name="_f16_on_arm(widen, narrow)">
INLINE vfloat widen_f16(raw_f16 raw) { vfloat v; __asm__("${widen}" : "=w"(v) : "w"(raw)); return v; }
INLINE raw_f16 narrow_f16(vfloat v) { raw_f16 raw; __asm__("${narrow}" : "=w"(raw) : "w"(v)); return raw; }
</%def>

<%def name="_f16_by_bits(lanes)">
/* Without conversion instructions. No step makes a subnormal float, which the thread may be flushing to zero. */
INLINE vfloat widen_f16(raw_f16 raw) {
    const vuint half = {${listed(range(lanes), "raw[{}]")}}, magnitude = half & 0x7fff;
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
    return (raw_f16){${listed(range(lanes), "half[{}]")}};
}
</%def>

<%def name="_bf16_by_bits(lanes)">
/* To the nearest, ties to even. A NaN is made quiet instead: a carry, or the loss of its low bits, would end it. */
INLINE raw_bf16 narrow_bf16(vfloat v) {
    const vuint bits = (vuint)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
    const vint upper = pick_int(v == v, (vint)rounded, (vint)(bits | 0x400000)) >> 16;
    % if target.has("avx512f"):
        raw_bf16 raw;
        __asm__("vpmovdw %1, %0" : "=v"(raw) : "v"(upper));
        return raw;
    % elif target.has("avx2"):
        raw_bf16 raw;
        union { vint whole; raw_bf16 half[${lanes // 4}]; } parts = {upper};
        __asm__("vpackssdw %2, %1, %0" : "=x"(raw) : "x"(parts.half[0]), "x"(parts.half[${lanes // 4 - 1}]));
        return raw;
    % elif target.has("sse2"):
        raw_bf16 raw = (raw_bf16)upper;
        __asm__("packssdw %0, %0" : "+x"(raw));
        return raw;
    % elif lanes == 4:
        return SHUFFLE(raw_bf16, (raw_bf16)upper, (raw_bf16)upper, ${listed(even_lanes(8))});
    % else:
        return __builtin_convertvector(upper, raw_bf16);
    % endif
}
</%def>

## `widen` and `pack` are the x86 instructions for the dtype's signedness.
<%def name="_bytes(dtype, lanes, widen, pack)">
% if target.has("avx2"):
    <% reg = x86_register(target) %>
    INLINE vint widen_${dtype}(raw_${dtype} raw) {
        vint v;
        __asm__("${widen} %1, %0" : "=${reg}"(v) : "${reg}"(raw));
        return v;
    }
    INLINE raw_${dtype} narrow_${dtype}(vint v) {
        raw_${dtype} raw;
        % if target.has("avx512f"):
            __asm__("vpmovdb %1, %0" : "=v"(raw) : "v"(v));
        % else:
            union { vint whole; raw_${dtype} half[${lanes // 4}]; } parts = {v};
            __asm__("vpackssdw %2, %1, %0" : "=x"(raw) : "x"(parts.half[0]), "x"(parts.half[${lanes // 4 - 1}]));
            __asm__("${pack} %0, %0, %0" : "+x"(raw));
        % endif
        return raw;
    }
% else:
    ${_lane_by_lane(dtype, lanes)}
% endif
</%def>

<%def name="_lane_by_lane(dtype, lanes)">
INLINE vint widen_${dtype}(raw_${dtype} raw) { return (vint){${listed(range(lanes), "raw[{}]")}}; }
INLINE raw_${dtype} narrow_${dtype}(vint v) { return (raw_${dtype}){${listed(range(lanes), "v[{}]")}}; }
</%def>

<%def name="_same_bits(dtype)">
INLINE vint widen_${dtype}(raw_${dtype} raw) { return (vint)raw; }
INLINE raw_${dtype} narrow_${dtype}(vint v) { return (raw_${dtype})v; }
</%def>
