## Each lane pools one channel of a bin. See gen/sampling/regions.py.
<%namespace name="sweep" file="../layers/sweep.mako"/>
<% region, bin_y, bin_x = place %>
${dialect.constants(IMAGES=problem.input[0], IMAGE_HEIGHT=problem.input[1], IMAGE_WIDTH=problem.input[2])}

/* Along one axis, a bin has `count` samples that lie `step` apart. */
typedef struct { float first, step; int count; } samples;

static inline samples samples_of(float from, float to, int bin, int bins, int side) {
    const float scale = ${dialect.number(problem.scale)}, shift = ${dialect.number(0.5 * problem.half_pixel)};
    const float start = from * scale - shift, whole = to * scale - shift - start;
    const float length = ${"whole" if problem.half_pixel else "(whole > 1 ? whole : 1)"} / (float)bins;
    % if problem.samples:
        (void)side;
        const int count = ${problem.samples};
    % else:
        const float most = ${dialect.number(samples_per_pixel)} * (float)side;
        const float wanted = length > most ? most : length > 0 ? length : 0;
        const int count = (int)wanted + ((float)(int)wanted < wanted);
    % endif
    const float step = length / (float)count;
    const samples found = {start + (float)bin * length + 0.5f * step, step, count};
    return found;
}

/* The two inputs of a sample. More than a pixel outside the image, they have no weight. */
typedef struct { int at[2]; float weight[2]; } taps;

static inline taps taps_of(samples all, int number, int side) {
    const float at = all.first + (float)number * all.step, last = (float)(side - 1);
    const float inside = at >= -1 && at <= (float)side, clamped = at > last ? last : at > 0 ? at : 0;
    const int low = (int)clamped;
    const float fraction = clamped - (float)low;
    const taps found = {{low, low + (low < side - 1)}, {(1 - fraction) * inside, fraction * inside}};
    return found;
}

<%sweep:kernel args="vectors, run">
    const int region = ${region};
    const samples down = samples_of(
        rois[4 * region + 1], rois[4 * region + 3], ${bin_y}, ${problem.size[0]}, IMAGE_HEIGHT);
    const samples across = samples_of(
        rois[4 * region], rois[4 * region + 2], ${bin_x}, ${problem.size[1]}, IMAGE_WIDTH);
    vfloat result = ${vectors.splat("0.0f")};
    if (images[region] >= 0 && images[region] < IMAGES && down.count > 0 && across.count > 0) {
        % if problem.operation == "max":
            result = ${vectors.splat(f"-{dialect.infinity}")};
        % endif
        for (int sample_y = 0; sample_y < down.count; sample_y++) {
            const taps rows = taps_of(down, sample_y, IMAGE_HEIGHT);
            for (int sample_x = 0; sample_x < across.count; sample_x++) {
                const taps columns = taps_of(across, sample_x, IMAGE_WIDTH);
                ${pool_taps(vectors, run)}
            }
        }
        % if problem.operation == "mean":
            result /= (float)down.count * (float)across.count;
        % endif
    }
</%sweep:kernel>

<%def name="pool_taps(vectors, run)">
    ${dialect.unroll} 4
    for (int tap = 0; tap < 4; tap++) {
        const int pixel = ((int)images[region] * IMAGE_HEIGHT + rows.at[tap / 2]) * IMAGE_WIDTH + columns.at[tap % 2];
        const int from = pixel * WIDTH + column;
        const float weight = rows.weight[tap / 2] * columns.weight[tap % 2];
        const vfloat weighted = ${vectors.load("x", "from", run.length)} * weight;
        % if problem.operation == "max":
            result = ${vectors.pick("(weighted > result) | (weighted != weighted)", "weighted", "result")};
        % else:
            result += weighted;
        % endif
    }
</%def>
