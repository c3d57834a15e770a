## The last step of a task: moving sums to their places in the output, through the epilogue.
<%namespace name="final" file="epilogue.mako"/>

<%def name="writing()">
${final.emission()}

INLINE ptrdiff_t output_at(int image, int channel, ptrdiff_t oy, ptrdiff_t ox) {
% if design.planar_output:
    return (((ptrdiff_t)image * OUT_CHANNELS + channel) * OUT_HEIGHT + oy) * OUT_WIDTH + ox;
% else:
    return (((ptrdiff_t)image * OUT_HEIGHT + oy) * OUT_WIDTH + ox) * OUT_CHANNELS + channel;
% endif
}

/* Writes `count` adjacent outputs, of which the first has this channel. */
static __attribute__((noinline, unused)) void write_run(EPILOGUE_PARAMETERS, ptrdiff_t at, int channel, const word *restrict sums, int count) {
<% advance = "" if design.planar_output else ", channel = (unsigned)(channel + {0}) % OUT_CHANNELS" %>\
% if design.stream:
    const int unaligned = (int)(-(uintptr_t)(y + at) % sizeof(vfloat) / sizeof *y);
    if (unaligned && count >= 8 * LANES) {
        emit(EPILOGUE, at, channel, load_words(sums), unaligned);
        at += unaligned, sums += unaligned, count -= unaligned${advance.format("unaligned")};
    }
% endif
    for (; count >= LANES; at += LANES, sums += LANES, count -= LANES) {
        emit(EPILOGUE, at, channel, load_words(sums), LANES);
% if not design.planar_output:
        channel += LANES % OUT_CHANNELS;
        if (channel >= OUT_CHANNELS) channel -= OUT_CHANNELS;
% endif
    }
    if (count > 0) emit(EPILOGUE, at, channel, load_words(sums), count);
}
</%def>

## For planar output from sums that have their channels side by side.
<%def name="transposing()">
/* Writes one row of `channels` planes from sums[pixel][PANEL], whose first pixel is at column `left`. */
static __attribute__((noinline)) void write_planes(EPILOGUE_PARAMETERS, int image, int channel, int channels, ptrdiff_t oy, ptrdiff_t left,
                                                   const word *restrict sums, int pixels) {
    if (oy < 0 || oy >= OUT_HEIGHT) return;
    const int first = (int)MAX(-left, 0), end = (int)MIN(pixels, OUT_WIDTH - left);
    for (int c = 0; c < channels; c += LANES)
        for (int i = first; i < end; i += LANES) {
            vfloat block[LANES];
#pragma GCC unroll 16
            for (int j = 0; j < LANES; j++) block[j] = load(sums + (ptrdiff_t)(i + j) * PANEL + c);
            transpose(block);
            for (int j = 0; j < MIN(LANES, channels - c); j++) {
                const ptrdiff_t at = output_at(image, channel + c + j, oy, left + i);
% if not design.stream:
                __builtin_prefetch((const void *)((uintptr_t)(y + at) + 128), 1);
% endif
                emit(EPILOGUE, at, channel + c + j, (vword)block[j], end - i);
            }
        }
}
</%def>
