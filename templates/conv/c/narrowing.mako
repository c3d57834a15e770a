## The body of write_four() for outputs of 8 bits on x86. gen/conv/c/narrowing.py says which steps it takes over.
<%! from kernelwright.gen.dialects.simd import listed, packed_lanes, x86_register %>

<%def name="write_four()">
<% reg = x86_register(target) %>
vint whole[4];
#pragma GCC unroll 4
for (int i = 0; i < 4; i++) {
    % if schedule.narrowing.rounds:
        /* The conversion gives the least integer for all that is out of its range, which is right only for NaN and
         * for negative values. */
        const vfloat v = before_narrowing(EPILOGUE, four[i].at, four[i].channel, four[i].sums, LANES);
        __asm__("vminps %2, %1, %0\n\tvcvtps2dq %0, %0" : "=${reg}"(whole[i]) : "${reg}"(splat(255)), "${reg}"(v));
    % else:
        whole[i] = before_narrowing(EPILOGUE, four[i].at, four[i].channel, four[i].sums, LANES);
    % endif
}

/* The packs saturate. They work within each 128 bits, so a shuffle must then bring each vector's bytes together. */
vint low, high, bytes;
__asm__("vpackssdw %2, %1, %0" : "=${reg}"(low) : "${reg}"(whole[0]), "${reg}"(whole[1]));
__asm__("vpackssdw %2, %1, %0" : "=${reg}"(high) : "${reg}"(whole[2]), "${reg}"(whole[3]));
__asm__("vpack${"us" if schedule.output_dtype == "u8" else "ss"}wb %2, %1, %0"
    : "=${reg}"(bytes) : "${reg}"(low), "${reg}"(high));
bytes = SHUFFLE(vint, bytes, bytes, ${listed(packed_lanes(schedule.lanes))});
% if schedule.narrowing.table:
    ${_look_up_bytes(schedule.narrowing.table)}
% endif

% if schedule.lanes == 16:
    % for i in range(4):
        __asm__("vextracti32x4 $${i}, %1, %0" : "=m"(*(output_element(*)[LANES])(y + four[${i}].at)) : "v"(bytes));
    % endfor
% else:
    typedef uint64_t quarters __attribute__((vector_size(sizeof bytes)));
    #pragma GCC unroll 4
    for (int i = 0; i < 4; i++) memcpy(y + four[i].at, &(uint64_t){((quarters)bytes)[i]}, LANES);
% endif
</%def>

<%def name="_look_up_bytes(table)">

/* A shuffle looks up the low four bits in 16 entries, or gives 0 if the top bit is set. So two shuffles serve a row of
 * each half of the table. The three bits in between choose among the rows, each moved to the top for a blend. */
vint rows[8];
#pragma GCC unroll 8
for (int row = 0; row < 8; row++) {
    __asm__ volatile("vbroadcasti128 %1, %0\n\tvpshufb %2, %0, %0"
        : "=&x"(low) : "m"(*(const uint8_t(*)[16])(${table} + 16 * row)), "x"(bytes));
    __asm__ volatile("vbroadcasti128 %1, %0\n\tvpshufb %2, %0, %0"
        : "=&x"(high) : "m"(*(const uint8_t(*)[16])(${table} + 128 + 16 * row)), "x"((vuint)bytes ^ 0x80808080));
    rows[row] = low | high;
    #pragma GCC unroll 3
    for (int bit = 0; bit < 3; bit++)
        if ((row + 1) % (2 << bit) == 0)
            __asm__("vpblendvb %2, %0, %1, %0"
                : "+x"(rows[row]) : "x"(rows[row - (1 << bit)]), "x"((vuint)bytes << (3 - bit)));
}
bytes = rows[7];
</%def>
