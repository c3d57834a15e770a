## The GEMM reads a patch of 8-bit inputs whose pixels lie side by side with no gaps, as they do in x. A position's
## horizontal taps then read one run of values, and count as one tap with all their channels.
<%! from kernelwright.gen.dialects.simd import listed %>

<%def name="functions()">
<% patch, shape = schedule.patch, schedule.shape %>
/* A `slot` holds one channel of a scalar. The patch's pitches are in scalars. */
typedef uint${32 // schedule.arithmetic.lane_channels}_t slot;
enum { PATCH_ROW = ${patch.row_pitch}, PATCH_HEIGHT = ${patch.y.length}, VECTOR_SLOTS = LANES * LANE_CHANNELS };
enum { FIRST_DX = ${shape.x.offsets[0]}, TAPS_X = ${shape.x.taps} };

/* The input offset of each row of the patch. */
static const int patch_rows[] = {${listed(patch.y.offsets)}};

/* These two write whole vectors, so they run on into what is filled next, or into the room at a row's end. */
INLINE void pad_slots(slot *to, int count, int zero) {
    for (int i = 0; i < count; i += VECTOR_SLOTS) store(to + i, (vfloat)broadcast(padding_scalar(zero)));
}

INLINE void copy_slots(slot *restrict to, const element *restrict from, int count, ptrdiff_t readable, int zero) {
    int i = 0;
    for (; i < count && i + VECTOR_SLOTS <= readable; i += VECTOR_SLOTS)
        store(to + i, (vfloat)load_channels(from + i, zero));
    if (i < count) {
        element last[VECTOR_SLOTS] = {0};
        store(to + i, (vfloat)load_channels(memcpy(last, from + i, count - i), zero));
    }
}

NOINLINE void fill_patch(SIZES_PARAMETER, scalar *restrict patch, const element *x, struct tile tile, int zero) {
    /* A row's columns from `first` up to `end` lie inside the image. The others are padding. */
    const ptrdiff_t left = INPUT_X(tile.column) + FIRST_DX;
    const int length = (tile.columns - 1) * STEP_X + TAPS_X;
    const int first = (int)MIN(length, MAX(-left, 0)), end = (int)MAX(first, MIN(length, IN_WIDTH - left));
    for (int n = 0; n < tile.images; n++)
        for (int row = 0; row < PATCH_HEIGHT; row++) {
            slot *to = (slot *)(patch + (ptrdiff_t)(n * PATCH_HEIGHT + row) * PATCH_ROW);
            const ptrdiff_t iy = INPUT_Y(tile.row) + patch_rows[row];
            if (iy < 0 || iy >= IN_HEIGHT || first == end) {
                pad_slots(to, length * IN_CHANNELS, zero);
                continue;
            }
            const ptrdiff_t at = (((ptrdiff_t)BATCH_INDEX(n) * IN_HEIGHT + iy) * IN_WIDTH + left + first) * IN_CHANNELS;
            const ptrdiff_t readable = (ptrdiff_t)BATCH * IN_HEIGHT * IN_WIDTH * IN_CHANNELS - at;
            pad_slots(to, first * IN_CHANNELS, zero);
            copy_slots(to + first * IN_CHANNELS, x + at, (end - first) * IN_CHANNELS, readable, zero);
            pad_slots(to + end * IN_CHANNELS, (length - end) * IN_CHANNELS, zero);
        }
}

/* The address of the tile's position (n, i, j) in the patch, in slots. */
INLINE int position_at(SIZES_PARAMETER, struct tile tile, int n, int i, int j) {
    (void)tile;
    return (n * PATCH_HEIGHT + i) * PATCH_ROW * LANE_CHANNELS + j * STEP_X * IN_CHANNELS;
}
</%def>

<%def name="position(at)">(const scalar *)((const slot *)inputs + ${at})</%def>

<%def name="begin_task()">
fill_patch(SIZES, patch, x, tile, INPUT_ZERO_POINT);
const scalar *inputs = patch;
</%def>
