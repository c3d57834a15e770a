## The first step of a task: fill_patch() copies the tile's inputs, with their padding, into the patch.
## The input and the patch can each be planar or hold whole pixels. If they differ, the copy transposes.
<%! from kernelwright.gen.dialects.simd import even_lanes, listed %>
## What is copied: one tensor as it is (patch/whole), or an input that is assembled on the way (patch/assembled).
<%namespace name="reading" file="${context['schedule'].reading_file}"/>

## If it `finishes` pixels, it passes each one to the algorithm's finish_pixel() while that is still in the cache.
<%def name="filling(finishes=False)">
<% patch = schedule.patch %>
/* The patch holds PATCH_DEPTH scalars of each pixel. The others are its pitches, in scalars. */
enum {
    PATCH_DEPTH = ${patch.depth}, PATCH_PITCH = ${patch.pitch},
    PATCH_ROW = ${patch.row_pitch}, PATCH_IMAGE = ${patch.image_pitch},
};
% if patch.planar:
    ${_planar_patch()}
% else:
    ${_pixel_patch()}
% endif

#define INPUT_PARAMETERS ${", ".join(dialect.parameters(schedule.input_buffers))}
#define INPUT ${", ".join(schedule.input_buffers)}
${reading.definitions()}

/* Loads are of whole vectors, whose surplus lanes no sum uses. Near the tensor's end they read a padded copy. */
#define IN_ELEMENTS ((ptrdiff_t)BATCH * source.channels * IN_DEPTH * IN_HEIGHT * IN_WIDTH)
enum { LOAD_ELEMENTS = LANES * LANE_CHANNELS };
NOINLINE const element *copy_end(const element *x, ptrdiff_t at, ptrdiff_t elements, element *copy) {
    for (int i = 0; i < LOAD_ELEMENTS; i++) copy[i] = at + i < elements ? x[at + i] : 0;
    return copy;
}
#define FAR_FROM_END(at) __builtin_expect((at) + LOAD_ELEMENTS <= IN_ELEMENTS, 1)
#define READABLE(at, channel) AFTER_PROLOGUE(FAR_FROM_END(at) ? x + (at) : copy_end(x, at, IN_ELEMENTS, copy), channel)
#define ADDRESS(at) ((const void *)((uintptr_t)x + sizeof *x * (at))) /* which may lie outside x */
% if schedule.planar_input:
    ${_planar_input()}
% else:
    ${_pixel_input()}
% endif

/* Copies `count` pixels, STEP_X apart from x[at] on. It may write past them, into entries that are filled later. */
INLINE void copy_pixels(
    SIZES_PARAMETER, scalar *restrict to, const element *restrict x, struct source source, ptrdiff_t at, int count,
    int zero) {
    element copy[LOAD_ELEMENTS];
    % if schedule.planar_input and patch.planar:
        ${_planes_to_planes()}
    % elif schedule.planar_input:
        ${_planes_to_pixels()}
    % elif patch.planar:
        ${_pixels_to_planes()}
    % else:
        ${_pixels_to_pixels()}
    % endif
}

/* The input offset of each row of the patch. A row consists of segments: runs of inputs that are STEP_X apart. */
enum { PATCH_HEIGHT = ${patch.y.length}, SEGMENTS = ${len(patch.x.segments)} };
static const int patch_rows[] = {${listed(patch.y.offsets)}};
static const int segment_start[] = {${listed(patch.x.segments, "{0.start}")}};
static const int segment_length[] = {${listed(patch.x.segments, "{0.length}")}};
static const int segment_at[] = {${listed(patch.x.segments, "{0.at}")}};
% if schedule.shape.is_volume:
    ${_neighbouring_images()}
% else:
    ${_own_images()}
% endif
% if schedule.open:
    ${_needed_part()}
% else:
    ${_whole_patch()}
% endif

/* Fills the patch with the tile's inputs, from `channel` on. */
NOINLINE void fill_patch(
    SIZES_PARAMETER, scalar *restrict patch, INPUT_PARAMETERS, struct tile tile, int channel, int zero) {
    for (int image = 0; image < tile.images + HALO_IMAGES; image++)
        for (int row = 0; row < PATCH_HEIGHT; row++)
            for (int segment = 0; segment < NEEDED_SEGMENTS(row); segment++) {
                scalar *to = patch + (ptrdiff_t)image * PATCH_IMAGE + (ptrdiff_t)row * PATCH_ROW +
                    PATCH_AT(segment_at[segment], 0);
                const ptrdiff_t n = BATCH_INDEX(image), iz = PATCH_Z(image), iy = INPUT_Y(tile.row) + patch_rows[row];
                const ptrdiff_t left = INPUT_X(tile.column) + segment_start[segment];

                /* The segment's columns from `first` up to `end` lie inside the image. The others are padding. */
                const int length = segment_length[segment] - SPARE_COLUMNS;
                const int first = (int)MIN(length, (MAX(-left, 0) + STEP_X - 1) / STEP_X);
                int end = (int)MIN(length, (MAX(IN_WIDTH - left, 0) + STEP_X - 1) / STEP_X);
                if (iz < 0 || iz >= IN_DEPTH || iy < 0 || iy >= IN_HEIGHT || end < first) end = first;
                const ptrdiff_t pixel = (iz * IN_HEIGHT + iy) * IN_WIDTH + left + first * STEP_X;
                if (first) pad_pixels(to, 0, first, padding_scalar(zero));
                if (first < end) {
                    ${reading.copy_run()}
                }
                if (end < length) pad_pixels(to, end, length, padding_scalar(zero));
                % if finishes:
                    for (int i = first; i < end; i++) finish_pixel(to + PATCH_AT(i, 0));
                % endif
            }
}
</%def>

## Which images the patch holds: HALO_IMAGES more than the tile has. PATCH_Z gives the input depth of each.

<%def name="_own_images()">
enum { HALO_IMAGES = 0 };
#define PATCH_Z(image) 0
</%def>

<%def name="_neighbouring_images()">
/* The input offset of each image of the patch. */
enum { HALO_IMAGES = ${schedule.patch.z.length} - TILE_IMAGES };
static const int patch_images[] = {${listed(schedule.patch.z.offsets)}};
#define PATCH_Z(image) (INPUT_Z(0) + patch_images[image])
</%def>

## How much of the patch is filled.

<%def name="_whole_patch()">
#define NEEDED_SEGMENTS(row) SEGMENTS
#define SPARE_COLUMNS 0
</%def>

<%def name="_needed_part()">
/* A tile that is smaller than the largest does not need the last entries of each segment, on either axis. */
static const int following_rows[] = {${listed(schedule.patch.y.following)}};
#define SPARE_ROWS ((TILE_ROWS - tile.rows) / UNIT_ROWS * UNIT_ROWS)
#define SPARE_COLUMNS ((TILE_COLUMNS - tile.columns) / UNIT_COLUMNS * UNIT_COLUMNS)
#define NEEDED_SEGMENTS(row) (following_rows[row] < SPARE_ROWS ? 0 : SEGMENTS)
</%def>

## The two layouts of a patch. PATCH_AT(i, k) finds scalar k of column i in a row.

<%def name="_planar_patch()">
#define PATCH_AT(i, k) ((i) + (ptrdiff_t)(k) * PATCH_PITCH)

NOINLINE void pad_pixels(scalar *to, int first, int end, scalar padding) {
    for (int k = 0; k < PATCH_DEPTH; k++)
        for (int i = first; i < end; i += LANES) store_vec(to + PATCH_AT(i, k), broadcast(padding));
}
</%def>

<%def name="_pixel_patch()">
#define PATCH_AT(i, k) ((ptrdiff_t)(i) * PATCH_PITCH + (k))

NOINLINE void pad_pixels(scalar *to, int first, int end, scalar padding) {
    for (int i = first; i < end; i++)
        for (int k = 0; k < PATCH_DEPTH; k += LANES) store_vec(to + PATCH_AT(i, k), broadcast(padding));
}
</%def>

## The two layouts of an input. Within copy_pixels, READ(i, k) loads the vector that starts at scalar k of pixel i.
## It runs along the pixels if the input is planar, and else along the scalars of one pixel.

<%def name="_pixel_input()">
#define INPUT_AT(n, channel, pixel) (((n) * IN_DEPTH * IN_HEIGHT * IN_WIDTH + (pixel)) * source.channels + (channel))
#define READ_AT(i, k) (at + (ptrdiff_t)(i) * STEP_X * source.channels + (k) * LANE_CHANNELS)
#define READ(i, k) load_channels(READABLE(READ_AT(i, k), (k) * LANE_CHANNELS), zero)

/* Fetches what the patch's next row will read. In an image of one row, it fetches some pixels ahead. */
#define BELOW ((ptrdiff_t)(IN_HEIGHT > 1 ? STEP_Y * IN_WIDTH : 16) * source.channels)
#define PREFETCH_BELOW(i, k) __builtin_prefetch(ADDRESS(READ_AT(i, k) + BELOW), 0, 2)
</%def>

<%def name="_planar_input()">
#define IN_PLANE ((ptrdiff_t)IN_DEPTH * IN_HEIGHT * IN_WIDTH)
#define INPUT_AT(n, channel, pixel) (((n) * source.channels + (channel)) * IN_PLANE + (pixel))

/* The scalar k of LANES adjacent pixels. Each of its channels comes from another plane. */
INLINE vec adjacent_pixels(
    SIZES_PARAMETER, const element *x, struct source source, ptrdiff_t at, int k, int zero, element *copy) {
    vec pixels = load_pixels(READABLE(at, k * LANE_CHANNELS), 0, zero);
    % for slot in range(1, schedule.arithmetic.lane_channels):
        at += IN_PLANE;
        pixels = (vec)((vuint)pixels | (vuint)load_pixels(READABLE(at, k * LANE_CHANNELS + ${slot}), ${slot}, zero));
    % endfor
    return pixels;
}

/* The same for pixels that are STEP_X apart. */
INLINE vec strided_pixels(
    SIZES_PARAMETER, const element *x, struct source source, ptrdiff_t at, int k, int zero, element *copy) {
    % if schedule.shape.x.step == 1:
        return adjacent_pixels(SIZES, x, source, at, k, zero, copy);
    % elif schedule.shape.x.step == 2:
        const vec left = adjacent_pixels(SIZES, x, source, at, k, zero, copy);
        const vec right = adjacent_pixels(SIZES, x, source, at + LANES, k, zero, copy);
        return SHUFFLE(vint, left, right, ${listed(even_lanes(schedule.lanes))});
    % else:
        vec gathered = {0};
        for (int i = 0; i < LANES; i++)
            gathered[i] = adjacent_pixels(SIZES, x, source, at + i * STEP_X, k, zero, copy)[0];
        return gathered;
    % endif
}

#define READ_AT(i, k) (at + (k) * LANE_CHANNELS * IN_PLANE + (i) * STEP_X)
#define READ(i, k) strided_pixels(SIZES, x, source, READ_AT(i, k), k, zero, copy)
#define PREFETCH_BELOW(i, k) __builtin_prefetch(ADDRESS(READ_AT(i, k) + IN_WIDTH))
</%def>

## The four ways to copy.

<%def name="_pixels_to_pixels()">
for (int i = 0; i < count; i++)
    for (int k = 0; k < source.depth; k += LANES) {
        % if problem.input_formula:
            /* A prologue's instructions leave the core too little room to run ahead to later loads. */
            PREFETCH_BELOW(i, k);
        % endif
        store_vec(to + PATCH_AT(i, k), READ(i, k));
    }
</%def>

<%def name="_planes_to_planes()">
for (int k = 0; k < source.depth; k++)
    for (int i = 0; i < count; i += LANES) {
        PREFETCH_BELOW(i, k);
        store_vec(to + PATCH_AT(i, k), READ(i, k));
    }
</%def>

<%def name="_planes_to_pixels()">
for (int k = 0; k < source.depth; k += LANES)
    for (int i = 0; i < count; i += LANES) {
        vfloat block[LANES];
        #pragma GCC unroll 16
        for (int j = 0; j < LANES; j++) {
            PREFETCH_BELOW(i, k + j);
            block[j] = k + j < source.depth ? (vfloat)READ(i, k + j) : splat(0);
        }
        transpose(block);
        #pragma GCC unroll 16
        for (int j = 0; j < LANES; j++) store(to + PATCH_AT(i + j, k), block[j]);
    }
</%def>

<%def name="_pixels_to_planes()">
for (int i = 0; i < count; i += LANES)
    for (int k = 0; k < source.depth; k += LANES) {
        vfloat block[LANES];
        #pragma GCC unroll 16
        for (int j = 0; j < LANES; j++) block[j] = (vfloat)READ(i + j, k);
        transpose(block);
        #pragma GCC unroll 16
        for (int j = 0; j < LANES; j++)
            if (k + j < source.depth) store(to + PATCH_AT(i, k + j), block[j]);
    }
</%def>
