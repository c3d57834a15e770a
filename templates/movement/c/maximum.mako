## A running maximum in each lane, for the C pooling algorithms.
typedef int${8 * dtype.itemsize}_t vsigned __attribute__((vector_size(sizeof(vbits))));

/* The lanes where a later value replaces the maximum: it is greater, or it is a NaN. */
INLINE vsigned replaces(vbits value, vbits best) {
    % if dtype.is_float and dtype.is_narrow:
        /* Sign and magnitude become two's complement, in which both zeros are equal. Only a NaN replaces a NaN. */
        enum { MAGNITUDE = 0x7fff, INFINITE = LOWEST & MAGNITUDE };
        const vsigned a = (vsigned)value, b = (vsigned)best;
        const vsigned size_a = a & MAGNITUDE, size_b = b & MAGNITUDE;
        const vsigned greater = ((size_a ^ (a >> 15)) - (a >> 15)) > ((size_b ^ (b >> 15)) - (b >> 15));
        return (greater & (size_b <= INFINITE)) | (size_a > INFINITE);
    % elif dtype.is_float:
        const vfloat a = (vfloat)value, b = (vfloat)best;
        return (vsigned)(a > b) | (vsigned)(a != a);
    % else:
        typedef ${dialect.type(dtype.name)} vnumber __attribute__((vector_size(sizeof(vbits))));
        return (vsigned)((vnumber)value > (vnumber)best);
    % endif
}

/* The greatest values so far, and what their taps add to their windows' indices. */
typedef struct { vbits value; vuint tap; } maximum;

INLINE vuint splat_tap(u32 tap) { return tap + (vuint){0}; }
INLINE vuint tap_at(SIZES_PARAMETER, i32 ky, i32 kx) { return splat_tap((u32)ky * TAP_STEP_Y + (u32)kx * TAP_STEP_X); }

INLINE void update(maximum *best, vbits value, vuint tap) {
    const vsigned replaced = replaces(value, best->value);
    best->value = pick_bits((vbits)replaced, value, best->value);
    % if problem.indices:
        best->tap = (vuint)pick_int(__builtin_convertvector(replaced, vint), (vint)tap, (vint)best->tap);
    % else:
        (void)tap;
    % endif
}
