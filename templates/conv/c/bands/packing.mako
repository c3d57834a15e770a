## The packed weights of `bands`, and the launch that packs them.

<%def name="layout()">
/* A chunk's weights are the panels of the expand stage, the filters, and the panels of the project stage. Each stage
 * has so many scalars for each channel. A stage that is not the last has its bias and its constants in front. */
enum {
    EXPAND_ROWS = ${schedule.expand_rows}, FILTER_ROWS = ${schedule.filter_rows},
    PROJECT_ROWS = ${schedule.project_rows}, CHUNK_SCALARS = (EXPAND_ROWS + FILTER_ROWS + PROJECT_ROWS) * CHUNK,
};
</%def>

<%def name="packing()">
/* Packs a row of `count` channels from `first` on, which lie `stride` apart. Those from `end` on get zeros. */
#define PACK_ROW(load, from, first, count, end, stride) \
    for (ptrdiff_t j = first; j < (first) + (count); j++) *to++ = j < (end) ? load(from + j * (stride), 1)[0] : 0

/* Packs one chunk. */
${dialect.begin("pack")}
    const int channel = (int)task * CHUNK;
    scalar *to = packed + task * CHUNK_SCALARS;
    % if schedule.expand:
        for (int first = channel; first < channel + CHUNK; first += EXPAND_NR) {
            ${_constants("expand", "EXPAND_NR")}
            ${_expand_weights(schedule.window)}
        }
    % endif
    for (int first = channel; first < channel + CHUNK; first += LANES) {
        ${_constants("depthwise", "LANES")}
        for (int tap = 0; tap < TAPS_Y * TAPS_X; tap++)
            PACK_ROW(load_${problem.dtype}, ${problem.constant_name("depthwise", "weights")} + tap,
                first, LANES, IN_CHANNELS, TAPS_Y * TAPS_X);
    }
    % if schedule.project:
        for (int first = 0; first < PROJECT_ROWS; first += PROJECT_NR)
            for (int k = channel; k < channel + CHUNK; k++)
                PACK_ROW(load_${problem.dtype}, weights + k,
                    first, PROJECT_NR, k < IN_CHANNELS ? OUT_CHANNELS : 0, IN_CHANNELS);
    % endif
}
</%def>

<%def name="_constants(stage, count)">
% for name in schedule.packed_constants(stage):
    for (int j = first; j < first + ${count}; j++) *to++ = j < IN_CHANNELS ? ${stage}_${name}[j] : 0;
% endfor
</%def>

<%def name="_expand_weights(window)">
enum { PLANES = ${window.planes}, PIXEL = ${window.pixel}, HEIGHT = ${window.y.taps}, WIDTH = ${window.x.taps} };
for (int row = 0; row < WINDOW_ROWS; row++)
    for (int k = 0; k < WINDOW_DEPTH; k++) {
        const int input = row % PLANES + k % PIXEL, at = (input * HEIGHT + row / PLANES) * WIDTH + k / PIXEL;
        PACK_ROW(load_${problem.dtype}, expand_weights + at, first, EXPAND_NR, IN_CHANNELS, WINDOW_ROWS * WINDOW_DEPTH);
    }
</%def>
