## The loads for scalars that are two 16-bit floats, as they lie in memory.
INLINE scalar padding_scalar(int zero) { (void)zero; return 0; }
INLINE vec load_channels(const element *from, int zero) { (void)zero; return load(from); }

INLINE vec load_pixels(const element *from, int slot, int zero) {
    (void)zero;
    element __attribute__((vector_size(2 * LANES))) raw;
    memcpy(&raw, from, sizeof raw);
    return (vec)(__builtin_convertvector(raw, vuint) << 16 * slot);
}
