## The last step of a task: passing sums through the epilogue, into their places in the output.
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="narrowing" file="narrowing.mako"/>
<%namespace name="finishing" file="epilogue.mako"/>

## Defines output_at(), write_vector(), write_four() and write_run().
<%def name="writing()">
% if schedule.planar_output:
    ${_planes()}
% else:
    ${_pixels()}
% endif

/* The output rows from a position's first to the one that it yields in the vertical phase py. */
#define PHASE_ROWS(py) ((ptrdiff_t)((py) - PHASE_Y(py)) / PHASES_Y * OUT_HEIGHT + PHASE_Y(py))
${finishing.functions()}
% if schedule.stream:
    ${_non_temporal_stores()}
% else:
    ${_cached_stores()}
% endif

/* Writes `count` outputs, at most LANES, from y[at] on. The first is of this channel. */
INLINE void write_vector(EPILOGUE_PARAMETERS, ptrdiff_t at, int channel, vec sums, int count) {
    store_results(y + at, apply_epilogue(EPILOGUE, at, channel, sums, count), count);
}

/* The same for four whole vectors. Outputs of 8 bits are narrowed together, which is cheaper. */
struct finished { ptrdiff_t at; int channel; vec sums; };
INLINE void write_four(EPILOGUE_PARAMETERS, const struct finished four[4]) {
    % if schedule.narrowing:
        ${narrowing.write_four()}
    % else:
        #pragma GCC unroll 4
        for (int i = 0; i < 4; i++) write_vector(EPILOGUE, four[i].at, four[i].channel, four[i].sums, LANES);
    % endif
}

/* The same for any number of adjacent outputs. */
__attribute__((unused))
NOINLINE void write_run(EPILOGUE_PARAMETERS, ptrdiff_t at, int channel, const scalar *restrict sums, int count) {
    const int head = unaligned_head(y + at);
    if (head && count >= 8 * LANES) {
        write_vector(EPILOGUE, at, channel, load_vec(sums), head);
        at += head, sums += head, count -= head, channel = channel_after(channel, head);
    }
    % if schedule.narrowing:
        for (; count >= 4 * LANES; count -= 4 * LANES) {
            struct finished four[4];
            #pragma GCC unroll 4
            for (int i = 0; i < 4; i++, at += LANES, sums += LANES, channel = channel_after_vector(channel))
                four[i] = (struct finished){at, channel, load_vec(sums)};
            write_four(EPILOGUE, four);
        }
    % endif
    for (; count >= LANES; at += LANES, sums += LANES, count -= LANES) {
        write_vector(EPILOGUE, at, channel, load_vec(sums), LANES);
        channel = channel_after_vector(channel);
    }
    if (count > 0) write_vector(EPILOGUE, at, channel, load_vec(sums), count);
}
</%def>

## The two layouts.

<%def name="_planes()">
/* The output is planar (NCHW), so adjacent outputs share their channel, and its bias. */
#define PER_CHANNEL(values) _Generic(*(values), float: splat, default: splat_int)((values)[channel])
INLINE int channel_after(int channel, int outputs) { (void)outputs; return channel; }
INLINE int channel_after_vector(int channel) { return channel; }

INLINE ptrdiff_t output_at(SIZES_PARAMETER, int image, int channel, ptrdiff_t oz, ptrdiff_t oy, ptrdiff_t ox) {
    return ((((ptrdiff_t)image * OUT_CHANNELS + channel) * OUT_DEPTH + oz) * OUT_HEIGHT + oy) * OUT_WIDTH + ox;
}
</%def>

<%def name="_pixels()">
/* The output holds whole pixels (NHWC), so adjacent outputs run through the channels. A vector may pass the last one:
 * the bias and the other per-channel constants are repeated there. */
#define PER_CHANNEL(values) _Generic(*(values), float: load, default: load_int)((values) + channel)
INLINE int channel_after(int channel, int outputs) { return (unsigned)(channel + outputs) % OUT_CHANNELS; }
INLINE int channel_after_vector(int channel) {
    channel += LANES % OUT_CHANNELS;
    if (channel >= OUT_CHANNELS) channel -= OUT_CHANNELS;
    return channel;
}

INLINE ptrdiff_t output_at(SIZES_PARAMETER, int image, int channel, ptrdiff_t oz, ptrdiff_t oy, ptrdiff_t ox) {
    return ((((ptrdiff_t)image * OUT_DEPTH + oz) * OUT_HEIGHT + oy) * OUT_WIDTH + ox) * OUT_CHANNELS + channel;
}
</%def>

## The two kinds of store. PREFETCH_OUTPUTS says whether an output's cache line is worth fetching before it is written.

<%def name="_cached_stores()">
/* Ordinary stores, which need no alignment and no fence. */
enum { PREFETCH_OUTPUTS = 1 };
INLINE void store_results(output_element *to, results v, int count) { store_${schedule.output_dtype}(to, v, count); }
INLINE int unaligned_head(const output_element *to) { (void)to; return 0; }
INLINE void finish_stores(void) {}
</%def>

<%def name="_non_temporal_stores()">
${vector.streaming(schedule.lanes)}

/* Whole, aligned vectors bypass the cache. The head of a run is the outputs before its first aligned vector. */
enum { PREFETCH_OUTPUTS = 0 };
INLINE void store_results(output_element *to, results v, int count) {
    if (count >= LANES && (uintptr_t)to % sizeof v == 0) {
        stream(to, v);
        return;
    }
    store_${schedule.output_dtype}(to, v, count);
}
INLINE int unaligned_head(const output_element *to) { return (int)(-(uintptr_t)to % sizeof(results) / sizeof *to); }
INLINE void finish_stores(void) { stream_fence(); }
</%def>

## Defines write_planes(), for a planar output from sums that have their channels side by side.
<%def name="transposing()">
/* Writes one row of `channels` planes from sums[pixel][NR], whose first pixel is at column `left`. */
NOINLINE void write_planes(
    SIZES_PARAMETER, EPILOGUE_PARAMETERS, int image, int channel, int channels, ptrdiff_t oz, ptrdiff_t oy,
    ptrdiff_t left, const scalar *restrict sums, int pixels) {
    if (oz >= OUT_DEPTH || oy < 0 || oy >= OUT_HEIGHT) return;
    const int first = (int)MAX(-left, 0), end = (int)MIN(pixels, OUT_WIDTH - left);
    for (int c = 0; c < channels; c += LANES)
        for (int i = first; i < end; i += LANES) {
            vfloat block[LANES];
            #pragma GCC unroll 16
            for (int j = 0; j < LANES; j++) block[j] = load(sums + (ptrdiff_t)(i + j) * NR + c);
            transpose(block);
            for (int j = 0; j < MIN(LANES, channels - c); j++) {
                const ptrdiff_t at = output_at(SIZES, image, channel + c + j, oz, oy, left + i);
                if (PREFETCH_OUTPUTS) __builtin_prefetch((const void *)((uintptr_t)(y + at) + 2 * CACHE_LINE), 1);
                write_vector(EPILOGUE, at, channel + c + j, (vec)block[j], end - i);
            }
        }
}
</%def>

## How many lanes of a vector of output channels to write, if `remaining` channels are left from its first on.
<%def name="lanes_to_write(remaining)">${"LANES" if schedule.whole_output_vectors else remaining}</%def>
