## Stacking with AVX-512: a load copies a row's bytes into each 128 bits, and a masked shuffle moves them to their slot.
<%! from kernelwright.gen.dialects.simd import listed %>

<%def name="functions()">
INLINE vec stack_rows(const uintptr_t *rows, int count, ptrdiff_t at) {
    /* Each slot takes its lane's channel. An index with its top bit set gives 0, for the high byte of a 16-bit slot. */
    const vec channels = (vec){${listed(range(schedule.lanes))}} * ONES + (LANE_CHANNELS == 2 ? 0x80008000 : 0);
    const uint64_t first_slots = LANE_CHANNELS == 2 ? 0x3333333333333333 : 0x1111111111111111;
    vec stack = {0}, row;
    #pragma GCC unroll 4
    for (int slot = 0; slot < count; slot++) {
        __asm__("${"vbroadcasti32x4" if schedule.lanes == 16 else "vpbroadcastq"} %1, %0"
            : "=v"(row) : "m"(*(const element(*)[LANES])(rows[slot] + at)));
        /* The first row fills all slots. Those that no later one takes have zero weights. */
        if (slot == 0)
            __asm__("vpshufb %2, %1, %0" : "=v"(stack) : "v"(row), "v"(channels));
        else
            __asm__("vpshufb %2, %1, %0%{%3%}"
                : "+v"(stack) : "v"(row), "v"(channels), "Yk"(first_slots << slot * SLOT_BITS / 8));
    }
    return as_unsigned(stack);
}
</%def>
