## The sigmoid and the hyperbolic tangent of a vfloat, to a few units in the last place.
<%def name="functions()">
/* e^v - 1, as 2^n (e^r - 1) + 2^n - 1 with |r| <= ln(2) / 2. NaN stays NaN. */
INLINE vfloat exp_minus_one(vfloat v) {
    v = pick(v < -87, splat(-87), pick(v > 88, splat(88), v));
    const vfloat shifted = v * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const vfloat r = v - n * 0.693359375f + n * 2.12194440e-4f;
    const vfloat power = (vfloat)(((vuint)shifted + 127) << 23);
    const vfloat series = 1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)))));
    return power * (r + r * r * series) + (power - 1);
}
INLINE vfloat sigmoid_lanes(vfloat v) { return 1 / (2 + exp_minus_one(-v)); }
INLINE vfloat tanh_lanes(vfloat v) {
    const vfloat grown = exp_minus_one(2 * v);
    return grown / (grown + 2);
}
</%def>
