## softmax(q k^T) v in one pass over the keys. See gen/attention/c.py.
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="arithmetic" file="/dialects/c/pairs.mako"/>
<%namespace name="shared" file="shared.mako"/>
<%namespace name="prefetch" file="c_prefetch.mako"/>
<%namespace name="copies" file="c_copies.mako"/>
<%
    words, formula = dialect.vectors(plan.lanes), problem.score_formula
    code, causal = words.formula(formula, problem.formula_dtypes), problem.diagonal is not None
%>\
<%include file="${dialect.vocabulary}" args="lanes=plan.lanes, functions=True"/>
${vector.transposition(plan.lanes)}
${arithmetic.products(plan.lanes, plan.pairs)}

${shared.sizes()}
enum { VECTORS = ${vectors}, PANEL = VECTORS * LANES, TILE_ROWS = ${rows}, SHORT_ROWS = ${plan.short_rows} };
${dialect.constants(BLOCK=plan.block, PART=plan.part, MOST_PANELS=plan.most_panels, **heights)}
${dialect.constants(ALL_PANELS=plan.all_panels, HEAD_TASKS=plan.head_tasks, TASKS=plan.tasks)}

${prefetch.queue()}
${copies.to_panel(matrices["q"], factor=query_scale)}
% for matrix in staged:
    ${copies.to_panel(matrix)}
% endfor
${copies.from_panel(matrices["y"])}

## amx.mako replaces the blocks of this file.
<%block name="products">
${copies.to_block(matrices["k"], blocks["k"], "DEPTH")}
${copies.to_block(matrices["v"], blocks["v"], "WIDTH")}

INLINE void add_products(vfloat *tile, int rows, const float *block, int across, const float *row) {
    #pragma GCC unroll 32
    for (int i = 0; i < rows * VECTORS; i++) {
        tile[i] = multiply_add(tile[i], block[i / VECTORS * across], load(row + i % VECTORS * LANES));
        % if target.has("neon"):
            /* Without this, GCC moves so many loads ahead that it spills the sums. */
            if (i % (2 * VECTORS) == 0) __asm__ volatile("");
        % endif
    }
}

/* Row i of `out` becomes the sum over the steps s of block[i * across + s * along] times row s of `panel`.
 * If `adds`, what it held is added too, times `kept` if that is given. */
INLINE void multiply_tile(
    float *out, int rows, const float *block, int across, int along, const float *panel, int steps, int adds,
    const vfloat *kept, queue *ahead
) {
    vfloat tile[TILE_ROWS * VECTORS];
    #pragma GCC unroll 32
    for (int i = 0; i < rows * VECTORS; i++) tile[i] = splat(0);
    queue waiting = *ahead;
    ptrdiff_t step = 0;
    for (; step + 2 <= steps; step += 2) {
        prefetch_piece(&waiting);
        add_products(tile, rows, block + step * along, across, panel + step * PANEL);
        add_products(tile, rows, block + (step + 1) * along, across, panel + (step + 1) * PANEL);
    }
    if (step < steps) add_products(tile, rows, block + step * along, across, panel + step * PANEL);
    ahead->next = waiting.next;
    if (adds) {
        #pragma GCC unroll 32
        for (int i = 0; i < rows * VECTORS; i++)
            tile[i] += kept ? load(out + i * LANES) * kept[i % VECTORS] : load(out + i * LANES);
    }
    #pragma GCC unroll 32
    for (int i = 0; i < rows * VECTORS; i++) store(out + i * LANES, tile[i]);
}

/* The same for any number of rows. The last tile may overhang them: scratch has room for that. */
INLINE void multiply(
    float *out, int rows, const float *block, int across, int along, const float *panel, int steps, int adds,
    const vfloat *kept, queue *ahead
) {
    ptrdiff_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS, out += TILE_ROWS * PANEL, block += TILE_ROWS * across)
        multiply_tile(out, TILE_ROWS, block, across, along, panel, steps, adds, kept, ahead);
    for (; row < rows; row += SHORT_ROWS, out += SHORT_ROWS * PANEL, block += SHORT_ROWS * across)
        multiply_tile(out, SHORT_ROWS, block, across, along, panel, steps, adds, kept, ahead);
}

/* Each product is a function of its own, so that nothing else competes for its registers. */
static __attribute__((noinline)) void score(
    float *scores, int keys, const float *block, const float *queries, queue *ahead
) {
    enum { ACROSS = ${blocks["k"].key_step}, ALONG = ${blocks["k"].column_step} };
    for (int at = 0; at < STEPS(DEPTH); at += PART) {
        const int steps = MIN(PART, STEPS(DEPTH) - at);
        multiply(scores, keys, block + at * ALONG, ACROSS, ALONG, queries + at * PANEL, steps, at > 0, NULL, ahead);
    }
}

static __attribute__((noinline, nonnull)) void gather_values(
    float *sums, const float *block, const float *weights, int keys, int adds, const vfloat *kept, queue *ahead
) {
    enum { ACROSS = ${blocks["v"].column_step}, ALONG = ${blocks["v"].key_step} };
    multiply(sums, WIDTH, block, ACROSS, ALONG, weights, STEPS(keys), adds, kept, ahead);
}
</%block>

/* What a panel's queries have met so far: the highest score, and the total of the weights relative to it. */
typedef struct { vfloat highest[VECTORS], total[VECTORS]; } statistics;

/* The highest score starts finite, so that a score of minus infinity has the weight 0 rather than NaN. */
INLINE statistics no_keys(void) {
    statistics start;
    for (int i = 0; i < VECTORS; i++) start.highest[i] = splat(-__FLT_MAX__), start.total[i] = splat(0);
    return start;
}

/* Turns scores into weights, and gives the factor by which the earlier weights shrink. */
INLINE void weigh(float *scores, int keys, const vfloat *highest, statistics *so_far, vfloat *kept) {
    vfloat total[VECTORS] = {0};
    for (float *row = scores; row < scores + keys * PANEL; row += PANEL) {
        #pragma GCC unroll 4
        for (int i = 0; i < VECTORS; i++) {
            const vfloat weight = ${power("load(row + i * LANES) - highest[i]")};
            store(row + i * LANES, weight);
            total[i] += weight;
        }
    }
    #pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) {
        kept[i] = ${power("so_far->highest[i] - highest[i]")};
        so_far->total[i] = so_far->total[i] * kept[i] + total[i];
        so_far->highest[i] = highest[i];
    }
}

/* A task's queries, the end of the keys that they see, and where its matrices start. */
typedef struct { ptrdiff_t first_query, end_query, end_key, ${", ".join(matrices)}; } place;

INLINE place place_of(SIZES_PARAMETER, ptrdiff_t task) {
    const ptrdiff_t batch = task / HEAD_TASKS, share = task % HEAD_TASKS;
    const ptrdiff_t end_query = MIN((share + 1) * ALL_PANELS / HEAD_TASKS * PANEL, QUERIES);
    (void)batch;
    return (place){
        .first_query = share * ALL_PANELS / HEAD_TASKS * PANEL,
        .end_query = end_query,
        .end_key = ${end_key("end_query")},
        % for matrix in matrices.values():
            .${matrix.name} = ${matrix.start},
        % endfor
    };
}

${dialect.begin("attend")}
    const place own = place_of(SIZES, task), next = place_of(SIZES, MIN(task + 1, TASKS - 1));
    statistics so_far[MOST_PANELS];
    <%block name="begin_task"/>
    for (ptrdiff_t first_key = 0; first_key < own.end_key; first_key += BLOCK) {
        const int keys = (int)MIN(BLOCK, own.end_key - first_key);
        queue ahead = {pieces, pieces};
        <%block name="copy_block">
            k_to_block(SIZES, k_block, k + own.k, first_key, keys);
            v_to_block(SIZES, v_block, v + own.v, first_key, keys);
            % if plan.pairs:
                ${copies.pair_blocks(blocks["k"], blocks["v"])}
            % endif
        </%block>
        for (ptrdiff_t panel = 0, query = own.first_query; query < own.end_query; panel++, query += PANEL) {
            const int count = (int)MIN(PANEL, own.end_query - query);
            const ptrdiff_t keys_left = ${end_key("query + count")} - first_key;
            float *own_queries = queries + panel * QUERY_ROWS * PANEL, *own_sums = sums + panel * SUM_ROWS * PANEL;
            vfloat highest[VECTORS], kept[VECTORS];
            % if causal:
                if (keys_left <= 0) continue;
            % endif
            if (first_key == 0) {
                q_to_panel(SIZES, own_queries, q + own.q, query, count, 0, DEPTH);
                % if plan.pairs:
                    pair_rows(own_queries, DEPTH, PANEL, PANEL);
                % endif
                so_far[panel] = no_keys();
            }
            ${prefetch.look_ahead()}

            /* The block's share of the panel's results. */
            score(scores, keys, k_block, own_queries, &ahead);
            ${finish_scores(words, code, causal)}
            weigh(scores, keys, highest, &so_far[panel], kept);
            % if plan.pairs:
                pair_rows(scores, keys, PANEL, PANEL);
            % endif
            gather_values(own_sums, v_block, scores, keys, first_key > 0, kept, &ahead);
            if (keys_left <= BLOCK) panel_to_y(SIZES, y + own.y, own_sums, so_far[panel].total, query, count);
        }
    }
    <%block name="end_task"/>
}

<%def name="end_key(end_query)">\
${"KEYS" if problem.diagonal is None else f"MIN(KEYS, {end_query} + DIAGONAL)"}\
</%def>

<%def name="power(difference)">\
exp2_nonpositive(${difference if exponent_scale == 1 else f"({difference}) * {dialect.number(exponent_scale)}"})\
</%def>

## Applies the formula and the causal mask, if there are any, and finds the highest scores.
<%def name="finish_scores(words, code, causal)">
% for matrix in staged:
    <% name = matrix.name %>
    ${name}_to_panel(SIZES, ${name}_panel, ${name} + own.${name}, query, count, first_key, keys);
% endfor
#pragma GCC unroll 4
for (int i = 0; i < VECTORS; i++) highest[i] = so_far[panel].highest[i];
for (ptrdiff_t key = 0; key < keys; key++) {
    #pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) {
        const ptrdiff_t at = key * PANEL + i * LANES;
        vfloat value = load(scores + at)${"" if score_scale == 1 else f" * {dialect.number(score_scale)}"};
        % if code.statements:
            const vfloat ${words.variable("input0")} = value;
            % for matrix in others:
                % if matrix in staged:
                    ${shared.declare(words, matrix, f"load({matrix.name}_panel + at)")}
                % else:
                    <% place = f"own.{matrix.name}" + matrix.at(0, "first_key + key") %>
                    ${shared.declare(words, matrix, words.load(matrix.name, place, 1))}
                % endif
            % endfor
            ${"\n".join(code.statements)}
            value = ${code.result};
        % endif
        % if causal:
            const int hidden_lanes = (int)(first_key + key - DIAGONAL - query - i * LANES);
            const vint lane = {${", ".join(map(str, range(plan.lanes)))}};
            value = pick(lane < hidden_lanes, splat(-${dialect.infinity}), value);
        % endif
        % if code.statements or causal or score_scale != 1:
            store(scores + at, value);
        % endif
        highest[i] = larger(value, highest[i]);
    }
}
</%def>
