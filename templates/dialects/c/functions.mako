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

/* From 2^23 on every float is whole, so adding that much rounds to even. */
INLINE vfloat rint_lanes(vfloat v) {
    const vfloat size = fabs_lanes(v), rounded = size + 0x1p23f - 0x1p23f;
    return pick(size < 0x1p23f, (vfloat)((vint)rounded | ((vint)v & INT32_MIN)), v);
}
INLINE vfloat floor_lanes(vfloat v) {
    const vfloat nearest = rint_lanes(v);
    return pick(nearest > v, nearest - 1.0f, nearest);
}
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
</%def>
