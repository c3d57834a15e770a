## A scalar is one 8-bit value less its zero point, widened to 32 bits.

INLINE vec multiply_add(vec sum, vec inputs, vec weights) { return sum + inputs * weights; }
INLINE scalar padding_scalar(int zero) { (void)zero; return 0; }
INLINE vec load_channels(const element *from, int zero) { return (vec)(load_${problem.dtype}(from, LANES) - zero); }
INLINE vec load_pixels(const element *from, int slot, int zero) { (void)slot; return load_channels(from, zero); }
