## Math functions on a vfloat, accurate to a few units in the last place.
<%! from kernelwright.gen.dialects.simd import x86_register %>

<%def name="functions()">
<% reg = x86_register(target) %>
/* e^v - 1 + offset, as 2^n (e^r - 1) + 2^n - 1 + offset with |r| <= ln(2) / 2. NaN stays NaN.
 * Its speed is bound by latency, so the polynomial is split into halves that are evaluated side by side. */
INLINE vfloat exp_minus_one_plus(vfloat v, float offset) {
    % if target.has("avx2"):
        /* Where either operand is NaN, these give the second. */
        __asm__("vmaxps %0, %1, %0\n\tvminps %0, %2, %0" : "+&${reg}"(v) : "${reg}"(splat(-87)), "${reg}"(splat(88)));
    % else:
        v = pick(v < -87, splat(-87), pick(v > 88, splat(88), v));
    % endif
    const vfloat shifted = v * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const vfloat r = v - n * 0.693359375f + n * 2.12194440e-4f;
    const vfloat power = (vfloat)(((vuint)shifted + 127) << 23);
    const vfloat square = r * r, low = r + square * (1 / 2.f + r * (1 / 6.f));
    const vfloat high = (1 / 24.f + r * (1 / 120.f)) + square * (1 / 720.f + r * (1 / 5040.f));
    return power * (low + square * square * high) + (power + (offset - 1));
}
INLINE vfloat exp_minus_one(vfloat v) { return exp_minus_one_plus(v, 0); }
/* Gives b where either is NaN. */
INLINE vfloat larger(vfloat a, vfloat b) {
    % if target.has("avx2"):
        __asm__("vmaxps %2, %1, %0" : "=${reg}"(a) : "${reg}"(a), "${reg}"(b));
        return a;
    % else:
        return pick(a > b, a, b);
    % endif
}
/* e^v for v <= 0, in the fewest operations. Near the clamp n is -127, for which `power` is exactly 0. */
INLINE vfloat exp_nonpositive(vfloat v) {
    v = larger(splat(-88), v);
    const vfloat shifted = v * 1.44269504f + (0x1.8p23f + 127), n = shifted - (0x1.8p23f + 127);
    const vfloat r = v - n * 0.693359375f + n * 2.12194440e-4f, power = (vfloat)((vuint)shifted << 23);
    return power * (1 + r * (0.9999997f + r * (0.4999915f + r * (0.1666764f + r * (0.04189785f + r * 0.008290248f)))));
}
/* 2^v for v <= 0. Minus infinity gives exactly 0. */
INLINE vfloat exp2_nonpositive(vfloat v) {
    % if target.has("avx512dq"):
        /* The first instruction gives v - floor(v), and the second multiplies by 2^floor(v). */
        vfloat r;
        __asm__("vreduceps $9, %1, %0" : "=v"(r) : "v"(v));
        r = 1 + r * (0.6931513f + r * (0.24016444f + r * (0.055799935f + r * (0.009017f + r * 0.0018671445f))));
        __asm__("vscalefps %1, %0, %0" : "+v"(r) : "v"(v));
        return r;
    % else:
        v = larger(splat(-127), v);
        const vfloat shifted = v + (0x1.8p23f + 127), r = v - (shifted - (0x1.8p23f + 127));
        const vfloat high = 0.05550734f + r * (0.009671518f + r * 0.0013264735f);
        return (vfloat)((vuint)shifted << 23) * (1 + r * (0.693147f + r * (0.24022242f + r * high)));
    % endif
}
INLINE vfloat sigmoid_lanes(vfloat v) { return 1 / exp_minus_one_plus(-v, 2); }
INLINE vfloat tanh_lanes(vfloat v) {
    const vfloat grown = exp_minus_one(2 * v);
    return grown / (grown + 2);
}
/* Squares e^(|v| / 2). Despite the clamp above, large arguments then give infinity, and very negative ones 0. */
INLINE vfloat exp_lanes(vfloat v) {
    const vfloat root = exp_minus_one(pick(v < 0, -v, v) / 2) + 1;
    return pick(v < 0, 1 / (root * root), root * root);
}
/* max(v, 0) + ln(1 + e^-|v|). The logarithm is 2 atanh(s), with s = 1 / (2 e^|v| + 1) at most 1 / 3. */
INLINE vfloat softplus_lanes(vfloat v) {
    const vfloat s = 1 / (2 * exp_minus_one(pick(v < 0, -v, v)) + 3), t = s * s;
    const vfloat series = 2 / 3.f + t * (2 / 5.f + t * (2 / 7.f + t * (2 / 9.f + t * (2 / 11.f + t * (2 / 13.f)))));
    return pick(v > 0, v, splat(0)) + s * (2 + t * series);
}
/* A rational function, fitted for the least relative error up to 3.92. Beyond that erf rounds to 1. */
INLINE vfloat erf_lanes(vfloat v) {
    const vfloat t = v * v;
    const vfloat above = 1.1283791f + t * (0.1904056f + t * (0.052748613f +
        t * (0.0037655805f + t * (2.8488194e-4f + t * 2.0500945e-6f))));
    const vfloat below = 1 + t * (0.5020753f + t * (0.11410876f +
        t * (0.014969145f + t * (0.0011625267f + t * 3.8091748e-5f))));
    return pick(v > 3.92f, splat(1), pick(v < -3.92f, splat(-1), v * above / below));
}
INLINE vfloat fabs_lanes(vfloat v) { return (vfloat)((vint)v & INT32_MAX); }
/* The vector of a scalar expression's values, with `lane` running over the lanes. */
#define EACH_LANE(value) __extension__({ vfloat v_; for (int lane = 0; lane < LANES; lane++) v_[lane] = value; v_; })
INLINE vfloat sqrt_lanes(vfloat v) {
    % if target.has("avx2"):
        __asm__("vsqrtps %0, %0" : "+${reg}"(v));
    % elif target.has("sse2"):
        __asm__("sqrtps %0, %0" : "+x"(v));
    % elif target.has("neon"):
        __asm__("fsqrt %0.4s, %0.4s" : "+w"(v));
    % else:
        for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrtf(v[i]);
    % endif
    return v;
}
INLINE vfloat nearest_quotient(vfloat a, vfloat b) { return a / b; }
${_roundings()}
${_nearest(reg)}
${_look_up()}
${_logarithm()}
${_sines()}
</%def>

<%def name="_roundings()">
% if target.has("avx2") or target.has("neon"):
    % for name, mode, suffix in (("rint", 8, "n"), ("floor", 9, "m"), ("ceil", 10, "p")):
        INLINE vfloat ${name}_lanes(vfloat v) {
            % if target.has("neon"):
                __asm__("frint${suffix} %0.4s, %0.4s" : "+w"(v));
            % elif target.has("avx512f"):
                __asm__("vrndscaleps $${mode}, %0, %0" : "+v"(v));
            % else:
                __asm__("vroundps $${mode}, %0, %0" : "+x"(v));
            % endif
            return v;
        }
    % endfor
% else:
    /* Adding 2^23 leaves no bits for a fraction. Larger numbers have none. */
    INLINE vfloat rint_lanes(vfloat v) {
        const vfloat size = fabs_lanes(v), whole = (size + 0x1p23f) - 0x1p23f;
        return pick(size < 0x1p23f, (vfloat)((vint)whole | ((vint)v & INT32_MIN)), v);
    }
    INLINE vfloat floor_lanes(vfloat v) { return pick(rint_lanes(v) > v, rint_lanes(v) - 1, rint_lanes(v)); }
    INLINE vfloat ceil_lanes(vfloat v) { return -floor_lanes(-v); }
% endif
</%def>

<%def name="_nearest(reg)">
/* The nearest integer from `low` to `high`, or the even one of two. NaN gives `low`. */
INLINE vint nearest_within(vfloat v, float low, float high) {
    % if target.has("avx2"):
        __asm__("vmaxps %1, %0, %0\n\tvminps %2, %0, %0\n\tvcvtps2dq %0, %0"
            : "+&${reg}"(v) : "${reg}"(splat(low)), "${reg}"(splat(high)));
        return (vint)v;
    % elif target.has("neon"):
        __asm__("fmaxnm %0.4s, %0.4s, %1.4s\n\tfmin %0.4s, %0.4s, %2.4s\n\tfcvtns %0.4s, %0.4s"
            : "+&w"(v) : "w"(splat(low)), "w"(splat(high)));
        return (vint)v;
    % else:
        /* The sum has no bits left for a fraction, so its low bits are the integer. */
        v = larger(v, splat(low));
        return (vint)(pick(v < high, v, splat(high)) + 0x1.8p23f) - 0x4b400000;
    % endif
}
</%def>

<%def name="_look_up()">
/* The bytes of a table of 256 at these indices. */
INLINE vint look_up(const uint8_t *table, vint at) {
    % if target.has("avx512f"):
        if (LANES == 16) {
            /* The table is 64 words. Each of two permutes chooses among half of them, and a rotation finds the byte. */
            vint low = at >> 2, high = low;
            __asm__("vpermi2d %2, %1, %0" : "+v"(low) : "v"(load(table)), "vm"(load(table + 64)));
            __asm__("vpermi2d %2, %1, %0" : "+v"(high) : "v"(load(table + 128)), "vm"(load(table + 192)));
            uint16_t is_high;
            __asm__("vptestmd %2, %1, %0" : "=Yk"(is_high) : "v"(at), "v"(splat_int(128)));
            __asm__("vprorvd %2, %0, %0\n\tvprorvd %2, %1, %0%{%3%}"
                : "+&v"(low) : "v"(high), "v"(at << 3), "Yk"(is_high));
            return low & 255;
        }
    % endif
    vint v = at;
    #pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) v[i] = table[at[i]];
    return v;
}
</%def>

<%def name="_logarithm()">
/* v is 2^n m, with m from the root of 1/2 to that of 2. ln m is 2 atanh(s), where s = (m - 1) / (m + 1). */
INLINE vfloat log_lanes(vfloat v) {
    const vint subnormal = v < 0x1p-126f;
    const vuint bits = (vuint)pick(subnormal, v * 0x1p23f, v) - 0x3f3504f3;
    const vfloat n = __builtin_convertvector(((vint)bits >> 23) - (subnormal & 23), vfloat);
    const vfloat m = (vfloat)((bits & 0x7fffff) + 0x3f3504f3), s = (m - 1) / (m + 1), t = s * s;
    const vfloat y = n * 0.69314718f + s * (2 + t * (2 / 3.f + t * (2 / 5.f + t * (2 / 7.f + t * (2 / 9.f)))));
    const vfloat outside = pick(v == 0, splat(-__builtin_inff()), splat(__builtin_nanf("")));
    return pick(v <= 0, outside, pick(v < __builtin_inff(), y, v));
}
</%def>

<%def name="_sines()">
INLINE int any_lane_set(vint mask) {
    int bits = 0;
    % if target.has("avx512f"):
        uint16_t found;
        __asm__("vptestmd %1, %1, %0" : "=k"(found) : "v"(mask));
        bits = found;
    % elif target.has("avx2"):
        __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(mask));
    % else:
        for (int i = 0; i < LANES; i++) bits |= mask[i];
    % endif
    return bits != 0;
}
/* Through memory and out of line, so that the loops around a sine keep their registers. */
static __attribute__((noinline, cold, unused)) void sine_by_library(vfloat *v, int quarter_turns) {
    for (int i = 0; i < LANES; i++) (*v)[i] = quarter_turns ? __builtin_cosf((*v)[i]) : __builtin_sinf((*v)[i]);
}
/* sin(v + quarter_turns pi / 2) is the sine of r = v - k pi / 2 or its negative, with |r| <= pi / 2.
 * pi / 2 is split into parts of 9 bits, whose products with k are exact while |k| < 2^15. */
INLINE vfloat turned_sine(vfloat v, int quarter_turns) {
    if (__builtin_expect(any_lane_set(fabs_lanes(v) > 5e4f), 0)) {
        vfloat large = v;
        sine_by_library(&large, quarter_turns);
        return large;
    }
    const vfloat half_turns = quarter_turns ? v * 0.31830989f + 0.5f : v * 0.31830989f;
    const vfloat shifted = half_turns + 0x1.8p23f, k = 2 * (shifted - 0x1.8p23f) - (float)quarter_turns;
    const vfloat reduced = v - k * 0x1.92p0f - k * 0x1.fbp-12f - k * 0x1.51p-22f - k * 6.0771006e-11f;
    const vfloat r = (vfloat)((vuint)reduced ^ (vuint)shifted << 31), t = reduced * reduced;
    return r + r * t * (-0.1666666f + t * (0.008333056f + t * (-1.9808846e-4f + t * 2.6040193e-6f)));
}
INLINE vfloat sin_lanes(vfloat v) { return turned_sine(v, 0); }
INLINE vfloat cos_lanes(vfloat v) { return turned_sine(v, 1); }
</%def>
