## A scalar is four bytes, for the dot product instructions of VNNI and Arm. Inputs keep their zero point, since
## subtracting it would overflow a byte; start/compensated.mako takes it out of the sums.

/* The instruction takes unsigned inputs on x86 and signed ones on Arm. Flipping the top bit converts the others. */
% if target.has("neon"):
    enum { FLIP = (element)-1 > 0 ? 0x80 : 0 };
    INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
        __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(inputs), "w"(weights));
        return sum;
    }
% else:
    enum { FLIP = (element)-1 > 0 ? 0 : 0x80 };
    INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
        return sum;
    }
% endif

INLINE scalar padding_scalar(int zero) { return ((zero ^ FLIP) & 0xff) * 0x01010101u; }
INLINE vec load_channels(const element *from, int zero) { (void)zero; return (vec)load(from) ^ FLIP * 0x01010101u; }

INLINE vec load_pixels(const element *from, int slot, int zero) {
    (void)zero;
    return ((vec)(load_${problem.dtype}(from, LANES) ^ FLIP) & 0xff) << 8 * slot;
}
