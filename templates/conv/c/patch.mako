## The first step of a task: finding its tile, and copying the tile's inputs into the patch.
<%namespace name="words" file="arithmetic.mako"/>

<%def name="sizes()">
<% shape = design.shape %>
enum {
    BATCH = ${shape.batch}, GROUPS = ${shape.groups},
    IN_CHANNELS = ${problem.input[1]}, IN_HEIGHT = ${shape.y.inputs}, IN_WIDTH = ${shape.x.inputs}, GROUP_INPUTS = ${shape.in_channels},
    OUT_CHANNELS = ${problem.out_channels}, OUT_HEIGHT = ${shape.y.outputs}, OUT_WIDTH = ${shape.x.outputs}, GROUP_OUTPUTS = ${shape.out_channels},
    /* Cell (i, j) yields the outputs (i * PHASES_Y + py - SHIFT_Y, j * PHASES_X + px - SHIFT_X). */
    CELLS_Y = ${shape.y.positions}, PHASES_Y = ${len(shape.y.phases)}, SHIFT_Y = ${shape.y.shift}, STEP_Y = ${shape.y.step},
    CELLS_X = ${shape.x.positions}, PHASES_X = ${len(shape.x.phases)}, SHIFT_X = ${shape.x.shift}, STEP_X = ${shape.x.step},
};

/* The cells of one task, and which part of the channels it takes. */
struct tile { int image, images, row, rows, column, columns, part; };

INLINE struct tile locate(ptrdiff_t task) {
    struct tile tile;
% for name, total, size, count in zip(("column", "row", "image"), ("CELLS_X", "CELLS_Y", "BATCH"), design.tile[::-1], design.tiles[::-1]):
    tile.${name} = (int)(task % ${count}) * ${size}, tile.${name}s = MIN(${size}, ${total} - tile.${name}), task /= ${count};
% endfor
    tile.part = (int)task;
    return tile;
}
</%def>

<%def name="staging(patch)">
<%
    shape, lanes = design.shape, design.lanes
    size = shape.batch * problem.input[1] * shape.y.inputs * shape.x.inputs
%>
enum { PATCH_WORDS = ${patch.words}, PATCH_PITCH = ${patch.pitch}, PATCH_ROW = ${patch.row_pitch}, PATCH_IMAGE = ${patch.image_pitch} };
% if patch.planar:
#define PATCH_AT(column, w) ((column) + (ptrdiff_t)(w) * PATCH_PITCH)
% else:
#define PATCH_AT(column, w) ((ptrdiff_t)(column) * PATCH_PITCH + (w))
% endif

/* Loads are of whole vectors, whose surplus lanes no sum uses. At the input's end they come from a copy. */
enum { LOAD_ELEMENTS = LANES * WORD_CHANNELS };
static __attribute__((noinline)) const element *copy_end(const element *x, ptrdiff_t at, element *copy) {
    for (int i = 0; i < LOAD_ELEMENTS; i++) copy[i] = at + i < ${size} ? x[at + i] : 0;
    return copy;
}
#define READABLE(at) (__builtin_expect((at) + LOAD_ELEMENTS <= ${size}, 1) ? x + (at) : copy_end(x, at, copy))

% if design.planar_input:
#define IN_PLANE ((ptrdiff_t)IN_HEIGHT * IN_WIDTH)

/* One word of LANES adjacent pixels. */
INLINE vword adjacent_words(const element *x, ptrdiff_t at, int zero, element *copy) {
    return ${" | ".join(f"words_of_plane(READABLE(at + {slot} * IN_PLANE), {slot}, zero)" for slot in range(design.math.channels))};
}

/* The same of pixels that are STEP_X apart. */
INLINE vword row_words(const element *x, ptrdiff_t at, int zero, element *copy) {
% if shape.x.step == 1:
    return adjacent_words(x, at, zero, copy);
% elif shape.x.step == 2:
    const vword left = adjacent_words(x, at, zero, copy), right = adjacent_words(x, at + LANES, zero, copy);
    return SHUFFLE(vint, left, right, ${", ".join(map(str, range(0, 2 * lanes, 2)))});
% else:
    vword gathered = {0};
    for (int i = 0; i < LANES; i++) gathered[i] = adjacent_words(x, at + i * STEP_X, zero, copy)[0];
    return gathered;
% endif
}
% endif

/* Copies `count` pixels, STEP_X apart from x[at] on. It may write past them, where more is written later. */
INLINE void stage_pixels(word *restrict to, const element *restrict x, ptrdiff_t at, int count, int zero) {
    element copy[LOAD_ELEMENTS];
<%
    if design.planar_input:
        read = "row_words(x, at + {w} * WORD_CHANNELS * IN_PLANE + {i} * STEP_X, zero, copy)"
    else:
        read = "words_of_pixel(READABLE(at + (ptrdiff_t){i} * STEP_X * IN_CHANNELS + {w} * WORD_CHANNELS), zero)"
    loops = {"w": "for (int w = 0; w < PATCH_WORDS; w += {})", "i": "for (int i = 0; i < count; i += {})"}
    outer, inner = ("w", "i") if design.planar_input else ("i", "w")
%>\
% if patch.planar == design.planar_input:
    ${loops[outer].format(1)}
        ${loops[inner].format("LANES")} {
% if patch.planar:
            __builtin_prefetch((const void *)((uintptr_t)x + sizeof *x * (at + w * WORD_CHANNELS * IN_PLANE + i * STEP_X + IN_WIDTH)));
% endif
            store_words(to + PATCH_AT(i, w), ${read.format(i="i", w="w")});
        }
% else:
    ${loops[outer].format("LANES")}
        ${loops[inner].format("LANES")} {
            vfloat block[LANES];
#pragma GCC unroll 16
            for (int j = 0; j < LANES; j++) {
% if design.planar_input:
                __builtin_prefetch((const void *)((uintptr_t)x + sizeof *x * (at + (w + j) * WORD_CHANNELS * IN_PLANE + i * STEP_X + IN_WIDTH)));
                block[j] = w + j < PATCH_WORDS ? (vfloat)${read.format(i="i", w="(w + j)")} : splat(0);
% else:
                block[j] = (vfloat)${read.format(i="(i + j)", w="w")};
% endif
            }
            transpose(block);
#pragma GCC unroll 16
            for (int j = 0; j < LANES; j++)
% if patch.planar:
                if (w + j < PATCH_WORDS) store(to + PATCH_AT(i, w + j), block[j]);
% else:
                store(to + PATCH_AT(i + j, w), block[j]);
% endif
        }
% endif
}

static __attribute__((noinline)) void pad_pixels(word *to, int first, int end, word padding) {
% if patch.planar:
    for (int w = 0; w < PATCH_WORDS; w++)
        for (int i = first; i < end; i += LANES) store_words(to + PATCH_AT(i, w), splat_word(padding));
% else:
    for (int i = first; i < end; i++)
        for (int w = 0; w < PATCH_WORDS; w += LANES) store_words(to + PATCH_AT(i, w), splat_word(padding));
% endif
}

/* The input offset of each row of the patch; and its runs of columns: offset, length and place. */
${words.table("patch_rows", patch.y.offsets)}
${words.table("segment_start", (segment.start for segment in patch.x.segments))}
${words.table("segment_length", (segment.length for segment in patch.x.segments))}
${words.table("segment_at", (segment.at for segment in patch.x.segments))}

/* Fills the patch with PATCH_WORDS words of each pixel, from `channel` on. */
static __attribute__((noinline)) void stage(word *restrict patch, const element *restrict x, struct tile tile, int channel, int zero) {
    for (int image = 0; image < tile.images; image++)
        for (int row = 0; row < ${patch.y.length}; row++)
            for (int segment = 0; segment < ${len(patch.x.segments)}; segment++) {
                word *to = patch + (ptrdiff_t)image * PATCH_IMAGE + (ptrdiff_t)row * PATCH_ROW + PATCH_AT(segment_at[segment], 0);
                const ptrdiff_t n = tile.image + image, iy = (ptrdiff_t)tile.row * STEP_Y + patch_rows[row];
                const ptrdiff_t left = (ptrdiff_t)tile.column * STEP_X + segment_start[segment];
                /* Columns first to end lie inside the image. */
                const int length = segment_length[segment];
                const int first = (int)MIN(length, (MAX(-left, 0) + STEP_X - 1) / STEP_X);
                int end = (int)MIN(length, (MAX(IN_WIDTH - left, 0) + STEP_X - 1) / STEP_X);
                if (iy < 0 || iy >= IN_HEIGHT || end < first) end = first;
                const ptrdiff_t pixel = iy * IN_WIDTH + left + first * STEP_X;
% if design.planar_input:
                const ptrdiff_t at = (n * IN_CHANNELS + channel) * IN_PLANE + pixel;
% else:
                const ptrdiff_t at = (n * IN_HEIGHT * IN_WIDTH + pixel) * IN_CHANNELS + channel;
% endif
                if (first) pad_pixels(to, 0, first, padding_word(zero));
                if (first < end) stage_pixels(to + PATCH_AT(first, 0), x, at, end - first, zero);
                if (end < length) pad_pixels(to, end, length, padding_word(zero));
            }
}
</%def>
