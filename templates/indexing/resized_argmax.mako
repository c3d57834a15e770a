## See gen/indexing/resized_argmax.py.
<%namespace name="stages" file="stages.mako"/>
<% vectors, sign = dialect.vectors(lanes), "-" * search.largest %>
${stages.declarations(lanes, functions=True)}
<%include file="/movement/positions.mako" args="positions=positions"/>

/* A block is at most DOWN by ACROSS outputs. A unit takes a piece of a band of BAND rows. */
${dialect.constants(DOWN=down, ACROSS=lanes // down, BAND=band, CHANNELS=problem.input[1])}
${dialect.constants(IN_HEIGHT=problem.input[2], IN_WIDTH=problem.input[3])}
${dialect.constants(HEIGHT=problem.output[2], WIDTH=problem.output[3])}
${dialect.constants(IMAGE_STEP=strides[0], CHANNEL_STEP=strides[1], ROW_STEP=strides[2], COLUMN_STEP=strides[3])}

typedef union { vfloat all; float at[DOWN][ACROSS]; } block;

/* One side of a block: `count` outputs between the inputs at the offsets `near` and `far`, and the latter's weights. */
typedef struct { int count, near, far; vfloat weights; } side;

${find_side("row", down, "IN_HEIGHT", "ROW_STEP", [lane // (lanes // down) for lane in range(lanes)])}
${find_side("column", lanes // down, "IN_WIDTH", "COLUMN_STEP", [lane % (lanes // down) for lane in range(lanes)])}

INLINE vfloat score(GLOBAL const element *x, int at) { return ${vectors.splat(vectors.element("x", "at"))}; }

/* For each pixel of a block, the channel with the least cost, which is its score${", negated" * search.largest}. */
INLINE vfloat best_channels(SIZES_PARAMETER, GLOBAL const element *x, const side *rows, const side *columns) {
    % if problem.mode == "bilinear":
        const vfloat lower = ${sign}rows->weights, upper = ${sign}1.0f - lower;
        const vfloat right = columns->weights, left = 1.0f - right;
        const vfloat upper_left = upper * left, upper_right = upper * right;
        const vfloat lower_left = lower * left, lower_right = lower * right;
    % endif
    const vfloat lowest = ${vectors.splat(f"-{dialect.infinity}")};
    vfloat most = lowest, best = ${vectors.splat("0.0f")}, channel = best;
    for (int i = 0; i < CHANNELS; i++, channel += 1.0f) {
        GLOBAL const element *above = x + i * CHANNEL_STEP + rows->near;
        % if problem.mode == "bilinear":
            GLOBAL const element *below = x + i * CHANNEL_STEP + rows->far;
            const vfloat cost = score(above, columns->near) * upper_left + score(above, columns->far) * upper_right +
                score(below, columns->near) * lower_left + score(below, columns->far) * lower_right;
        % else:
            const vfloat cost = ${sign}score(above, columns->near);
        % endif
        const vfloat key = -${vectors.call("larger", "cost", "lowest")}; /* For a NaN it is infinity. */
        best = ${vectors.pick("key >= most" if search.last else "key > most", "channel", "best")};
        most = ${vectors.call("larger", "key", "most")};
    }
    return best;
}

<%stages:each_piece function="search_cells">
    const int image = ${place[0]}, first = ${place[1] * "BAND"}, bottom = MIN(first + BAND, HEIGHT);
    for (int top = first; top < bottom;) {
        const side rows = rows_from(SIZES, top, bottom);
        for (int left = begin; left < end;) {
            const side columns = columns_from(SIZES, left, end);
            const block best = {best_channels(SIZES, x + image * IMAGE_STEP, &rows, &columns)};
            GLOBAL i64 *to = y + (image * HEIGHT + top) * WIDTH + left;
            for (int i = 0; i < rows.count; i++)
                for (int j = 0; j < columns.count; j++) to[i * WIDTH + j] = (int)best.at[i][j];
            left += columns.count;
        }
        top += rows.count;
    }
</%stages:each_piece>

## `places` has each lane's place along this side.
<%def name="find_side(axis, most, length, step, places)">
INLINE side ${axis}s_from(SIZES_PARAMETER, int first, int end) {
    const int before = (int)locate_${axis}(SIZES, (u32)first).before;
    float w[${most}];
    int count = 0;
    for (int i = 0; i < ${most}; i++) {
        const position p = locate_${axis}(SIZES, (u32)MIN(first + i, end - 1));
        count += first + i < end && (int)p.before == before;
        w[i] = p.weight;
    }
    const vfloat weights = {${", ".join(f"w[{place}]" for place in places)}};
    const side s = {count, before * ${step}, MIN(before + 1, ${length} - 1) * ${step}, weights};
    return s;
}
</%def>
