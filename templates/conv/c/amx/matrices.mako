## AMX's instructions, and the shapes of its matrices. Intel calls those tiles.
<%!
    from kernelwright.gen.dialects.simd import listed
    from kernelwright.gen.expressions import Expr
%>

<%def name="product()">${"tile_dot_u8_i8" if problem.quantized else "tile_dot_bf16"}</%def>

<%def name="instructions()">
/* These are not GCC's intrinsics, because those do not tell the compiler all the memory that they read and write. */
#ifndef KW_STAND_INS
#define TILE_ASM(text, ...) __asm__ volatile(text : : __VA_ARGS__ : "memory")
#define tile_configure(shapes) TILE_ASM("ldtilecfg (%0)", "r"(shapes))
#define tile_release() __asm__ volatile("tilerelease" : : : "memory")
#define tile_zero(t) TILE_ASM("tilezero %%tmm%c0", "i"(t))
#define tile_load(t, from, pitch) TILE_ASM("tileloadd (%1,%2,1), %%tmm%c0", "i"(t), "r"(from), "r"((ptrdiff_t)(pitch)))
% if schedule.bypass:
    #define tile_load_once(t, from, pitch) TILE_ASM("tileloaddt1 (%1,%2,1), %%tmm%c0", "i"(t), "r"(from), "r"(pitch))
% endif
#define tile_store(t, to, pitch) TILE_ASM("tilestored %%tmm%c0, (%1,%2,1)", "i"(t), "r"(to), "r"(pitch))
<% mnemonic = "tdpbusd" if problem.quantized else "tdpbf16ps" %>\
#define ${product()}(sums, a, b) TILE_ASM("${mnemonic} %%tmm%c2, %%tmm%c1, %%tmm%c0", "i"(sums), "i"(a), "i"(b))
#endif

/* The first four matrices hold sums, and the others inputs and then weights. */
static const struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} matrix_shapes __attribute__((aligned(64))) = {
    .palette = 1,
    .row_bytes = {${listed(schedule.matrix_shapes, "{0[1]}")}},
    .rows = {${listed(schedule.matrix_shapes, "{0[0]}")}},
};
</%def>

<%def name="start_sums()">
% if schedule.arithmetic.compensates:
    /* With a pitch of 0, every position starts from the same row. */
    const scalar *initial = compensation + (((ptrdiff_t)group * SLICES + slice) * SLICE_PANELS + panel) * NR;
% endif
% for matrix in range(4):
    % if schedule.arithmetic.compensates:
        tile_load(${matrix}, ${Expr("initial") + matrix % schedule.vectors * schedule.lanes}, 0);
    % else:
        tile_zero(${matrix});
    % endif
% endfor
</%def>

## Into buffer[MR][NR].
<%def name="store_sums(buffer)">
% for matrix in range(4):
    <% strip, vector = divmod(matrix, schedule.vectors) %>
    tile_store(${matrix}, ${Expr(buffer) + (strip * schedule.nr + vector) * schedule.lanes}, sizeof(scalar) * NR);
% endfor
</%def>
