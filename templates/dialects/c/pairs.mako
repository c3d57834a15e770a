## Products of bf16 pairs, for targets that have them. A *pair* is two bf16 values in the bits of a float, the first in
## its low half. It is only ever copied: arithmetic would change one that reads as a subnormal or a NaN.
<%! from kernelwright.gen.dialects.simd import even_lanes, listed %>

## DOT_BF16(sum, a, b) adds both products of each lane's pairs to that lane of `sum`.
<%def name="on_x86()">
#ifndef KW_STAND_INS
#define DOT_BF16(sum, a, b) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif
</%def>

## multiply_add(sum, factor, factors), for a register tile whose scratch holds floats or, if `pairs`, those.
## A sum of so many terms takes STEPS(terms) of it. With `pairs` there are also the functions that make those.
<%def name="products(lanes, pairs)">
% if not pairs:
    INLINE vfloat multiply_add(vfloat sum, float factor, vfloat factors) { return sum + factor * factors; }
% elif target.is_arm:
    INLINE vfloat multiply_add(vfloat sum, float pair, vfloat pairs) {
        __asm__("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(sum) : "w"(pairs), "w"(pair));
        return sum;
    }
% else:
    ${on_x86()}
    INLINE vfloat multiply_add(vfloat sum, float pair, vfloat pairs) {
        const vfloat copies = (vfloat)splat_int(((vint)(vfloat){pair})[0]);
        DOT_BF16(sum, copies, pairs);
        return sum;
    }
% endif
% if pairs:
    ${_pairing(lanes)}
% endif
#define STEPS(terms) ${"(((terms) + 1) / 2)" if pairs else "(terms)"}
</%def>

<%def name="_pairing(lanes)">
/* Rounds to the nearest, and ties away from zero. A float that was widened from bf16 keeps its value. */
INLINE vfloat paired(vfloat first, vfloat second) {
    return (vfloat)(((vuint)first + 0x8000) >> 16 | (((vuint)second + 0x8000) & 0xffff0000));
}

/* These turn a matrix of floats into pairs, in place. Its rows are whole vectors. An odd last value is paired with 0.
 * Here row i becomes the pairs of the rows 2i and 2i + 1. */
INLINE void pair_rows(float *matrix, int rows, int columns, ptrdiff_t pitch) {
    for (int row = 0; row < rows; row += 2)
        for (int at = 0; at < columns; at += LANES) {
            const float *from = matrix + row * pitch + at;
            store(matrix + row / 2 * pitch + at, paired(load(from), row + 1 < rows ? load(from + pitch) : splat(0)));
        }
}

/* And here column i becomes the pairs of the columns 2i and 2i + 1. */
INLINE void pair_columns(float *matrix, int rows, int columns, ptrdiff_t pitch) {
    for (float *row = matrix; row < matrix + rows * pitch; row += pitch) {
        if (columns % 2) row[columns] = 0;
        for (int at = 0; at < columns; at += 2 * LANES) {
            const vfloat left = load(row + at), right = at + LANES < columns ? load(row + at + LANES) : splat(0);
            const vfloat even = SHUFFLE(vint, left, right, ${listed(even_lanes(lanes))});
            const vfloat odd = SHUFFLE(vint, left, right, ${listed(lane + 1 for lane in even_lanes(lanes))});
            store(row + at / 2, paired(even, odd));
        }
    }
}
</%def>
