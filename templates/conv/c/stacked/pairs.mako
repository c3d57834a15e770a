## Stacking with AVX2: a load copies a row's eight bytes into each 64 bits. A blend then puts two rows into each half of
## the vector, and a shuffle moves their bytes to their slots.
<%! from kernelwright.gen.dialects.simd import listed %>

<%def name="functions()">
/* Up to two rows from the slot `slot` on, with zeros in all other bytes. A lone row fills both slots. */
INLINE vec stack_two(const uintptr_t *rows, int count, ptrdiff_t at, int slot) {
    vec both, other;
    __asm__("vpbroadcastq %1, %0" : "=x"(both) : "m"(*(const element(*)[LANES])(rows[slot] + at)));
    if (slot + 1 < count) {
        __asm__("vpbroadcastq %1, %0" : "=x"(other) : "m"(*(const element(*)[LANES])(rows[slot + 1] + at)));
        __asm__("vpblendd $0xcc, %2, %1, %0" : "=x"(both) : "x"(both), "x"(other));
    }

    /* An index with its top bit set gives 0. */
    const vec channel = {${listed(range(8))}};
    const scalar taken = (0xffu | 0xffu << SLOT_BITS) << slot * SLOT_BITS;
    const vec indices = (channel | (channel + 8) << SLOT_BITS) << slot * SLOT_BITS | ~taken;
    __asm__("vpshufb %2, %1, %0" : "=x"(both) : "x"(both), "x"(indices));
    return both;
}

INLINE vec stack_rows(const uintptr_t *rows, int count, ptrdiff_t at) {
    vec stack = stack_two(rows, count, at, 0);
    % if schedule.arithmetic.lane_channels == 4:
        if (count > 2) stack |= stack_two(rows, count, at, 2);
    % endif
    return as_unsigned(stack);
}
</%def>
