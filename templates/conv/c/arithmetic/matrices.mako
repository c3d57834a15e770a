## Arm's products of small matrices, for register_tile/matrix.mako.

<%def name="functions(instruction)">
/* Adds a block of 2 x 2 sums. Each half of `inputs` is 8 bytes of a row, and each half of `weights` of a column. */
INLINE vec multiply_matrices(vec block, vec inputs, vec weights) {
    __asm__ volatile("${instruction}" : "+w"(block) : "w"(inputs), "w"(weights));
    return block;
}

/* The low or the high halves of two vectors. */
INLINE vec join_halves(vec a, vec b, int high) {
    typedef uint64_t halves __attribute__((vector_size(16)));
    const halves first = (halves)a, second = (halves)b;
    return (vec)(high ? SHUFFLE(halves, first, second, 1, 3) : SHUFFLE(halves, first, second, 0, 2));
}

/* Interleaves two rows, so that each column's eight bytes lie together. */
INLINE void arrange_weights(scalar *rows, int columns) {
    scalar plain[2][${schedule.nr}];
    memcpy(plain, rows, sizeof plain);
    for (int j = 0; j < 2 * columns; j++) rows[j] = plain[j % 2][j / 2];
}
</%def>
