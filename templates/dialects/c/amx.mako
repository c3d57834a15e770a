## The instructions of AMX, Intel's matrix unit. Intel calls its eight registers tiles; here they are *matrices*.
## Other libraries use them on the same threads, so each task sets their shapes first, and releases them at its end.
<%! from kernelwright.gen.dialects.simd import listed %>

## `shapes` has each matrix's rows, and the bytes in a row.
<%def name="instructions(shapes, of_bytes=False)">
/* These are not GCC's intrinsics, because those do not tell the compiler all the memory that they read and write. */
#ifndef KW_STAND_INS
#define TILE_ASM(text, ...) __asm__ volatile(text : : __VA_ARGS__ : "memory")
#define TILE_ROWS_ASM(text, t, first, pitch) TILE_ASM(text, "i"(t), "r"(first), "r"((ptrdiff_t)(pitch)))
#define tile_configure(shapes) TILE_ASM("ldtilecfg (%0)", "r"(shapes))
#define tile_release() __asm__ volatile("tilerelease" : : : "memory")
#define tile_zero(t) TILE_ASM("tilezero %%tmm%c0", "i"(t))
#define tile_load(t, from, pitch) TILE_ROWS_ASM("tileloadd (%1,%2,1), %%tmm%c0", t, from, pitch)
#define tile_load_once(t, from, pitch) TILE_ROWS_ASM("tileloaddt1 (%1,%2,1), %%tmm%c0", t, from, pitch)
#define tile_store(t, to, pitch) TILE_ROWS_ASM("tilestored %%tmm%c0, (%1,%2,1)", t, to, pitch)
% if of_bytes:
    #define tile_dot(sums, a, b) TILE_ASM("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0", "i"(sums), "i"(a), "i"(b))
% else:
    #define tile_dot(sums, a, b) TILE_ASM("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0", "i"(sums), "i"(a), "i"(b))
% endif
#else
#define tile_dot ${"tile_dot_u8_i8" if of_bytes else "tile_dot_bf16"}
#endif

/* The first four matrices hold sums, and the others the two factors. */
static const struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} matrix_shapes __attribute__((aligned(64))) = {
    .palette = 1,
    .row_bytes = {${listed(shapes, "{0[1]}")}},
    .rows = {${listed(shapes, "{0[0]}")}},
};
</%def>

## For kernels whose scratch holds the pairs of pairs.mako.
<%def name="squares()">
${instructions([(16, 64)] * 8)}

/* A square is 2 x 2 matrices of sums. One chunk of a sum has SQUARE terms, which make HALF pairs. */
enum { SQUARE = 32, HALF = SQUARE / 2, SQUARE_ROW = sizeof(float[SQUARE]) };
#define CHUNKS(terms) (((terms) + SQUARE - 1) / SQUARE)

/* Fills up the last chunk of b[pair][SQUARE]. What was left there could be NaN, which a factor of 0 would keep. */
INLINE void fill_last_chunk(float *b, int terms) {
    for (int row = STEPS(terms); row % HALF; row++) memset(b + row * SQUARE, 0, SQUARE_ROW);
}

/* sums[SQUARE][SQUARE] becomes a times b[pair][SQUARE], plus what it held if `adds`.
 * The rows of `a` lie `a_row` pairs apart, and its chunks `a_chunk`. */
INLINE void multiply_square(
    float *sums, const float *a, ptrdiff_t a_row, ptrdiff_t a_chunk, const float *b, int terms, int adds) {
    % for matrix in range(4):
        if (adds) tile_load(${matrix}, ${_corner(matrix)}, SQUARE_ROW);
        else tile_zero(${matrix});
    % endfor
    for (int chunk = 0; chunk < CHUNKS(terms); chunk++, a += a_chunk, b += HALF * SQUARE) {
        tile_load(4, a, sizeof *a * a_row);
        tile_load(6, b, SQUARE_ROW);
        tile_dot(0, 4, 6);
        tile_load(7, b + HALF, SQUARE_ROW);
        tile_dot(1, 4, 7);
        tile_load(5, a + HALF * a_row, sizeof *a * a_row);
        tile_dot(2, 5, 6);
        tile_dot(3, 5, 7);
    }
    % for matrix in range(4):
        tile_store(${matrix}, ${_corner(matrix)}, SQUARE_ROW);
    % endfor
}
</%def>

<%def name="_corner(matrix)">sums${" + HALF * SQUARE" * (matrix // 2)}${" + HALF" * (matrix % 2)}</%def>
