## softmax(q k^T) v in one pass over the keys. See gen/attention/opencl.py.
<%namespace name="shared" file="shared.mako"/>
<%
    words, causal = dialect.vectors(lanes), problem.diagonal is not None
    q, k, v, y = (matrices[name] for name in "qkvy")
    ## A GPU keeps an array in registers only if every index is a literal. A CPU's driver compiles faster without.
    unroll_runs = "" if target.has("cpu") else "#pragma unroll"
%>\
<%include file="${dialect.vocabulary}" args="lanes=lanes"/>

${shared.sizes()}
enum { LANES = ${lanes}, MEMBERS = ${members}, ITEMS = ${plan.items}, GROUP_QUERIES = ${plan.queries} };
enum { OWN_KEYS = ${keys}, BLOCK = MEMBERS * OWN_KEYS, PART = ${plan.part}, SECTOR = ${sector} };
enum { RUN = ${plan.run}, RUNS = ${plan.runs}, TILE_COLUMNS = MEMBERS * RUN };
enum { QUERY_PITCH = ${plan.query_pitch}, KEY_PITCH = ${plan.key_pitch}, VALUE_PITCH = ${plan.value_pitch} };

${dialect.begin("attend")}
    /* `tile` holds a part of k, transposed, and then some columns of v. */
    __local float queries[PART * QUERY_PITCH] __attribute__((aligned(16)));
    __local float tile[${plan.tile}] __attribute__((aligned(16)));
    __local float weights[BLOCK * QUERY_PITCH] __attribute__((aligned(16)));
    __local float exchange[MEMBERS * QUERY_PITCH] __attribute__((aligned(16)));
    const int group = get_group_id(0), item = get_local_id(0);
    const int member = item % MEMBERS, own_query = item / MEMBERS * LANES;
    % for name, value in place.items():
        const int ${name} = ${value};
    % endfor
    % for matrix in matrices.values():
        % if matrix.start != 0:
            ${matrix.name} += ${matrix.start};
        % endif
    % endfor
    const int query = first_query + own_query;

    /* The highest score starts finite, so that a score of minus infinity has the weight 0 rather than NaN.
     * Each member totals only its own weights until the end. */
    vfloat highest = -FLT_MAX, total = 0, sums[RUNS * RUN] = {0};
    % if plan.parts == 1:
        ${stage_queries(words, q, 0)}
    % endif
    const int end_key = ${"min((int)KEYS, first_query + GROUP_QUERIES + DIAGONAL)" if causal else "KEYS"};
    for (int first_key = 0; first_key < end_key; first_key += BLOCK) {
        vfloat scores[OWN_KEYS] = {0};
        ${score(words, q, k)}
        ${finish_scores(words, causal)}
        ${weigh(words)}
        ${gather_values(words, v, unroll_runs)}
    }
    ${store_means(words, y, unroll_runs)}
}

<%def name="score(words, q, k)">
#pragma unroll 1
for (int part = 0; part < DEPTH; part += PART) {
    barrier(CLK_LOCAL_MEM_FENCE);
    % if plan.parts > 1:
        ${stage_queries(words, q, "part")}
    % endif
    ${stage_transposed(words, k, "tile", "KEY_PITCH", "BLOCK", "first_key", "KEYS", "part")}
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll ${1 if target.has("cpu") else 8}
    for (int step = 0; step < PART; step++) {
        const vfloat own = ${words.load_local("queries + step * QUERY_PITCH + own_query")};
        #pragma unroll
        for (int i = 0; i < OWN_KEYS; i++) scores[i] += tile[step * KEY_PITCH + member * OWN_KEYS + i] * own;
    }
}
</%def>

## Applies the formula, and hides the keys that a query must not see.
<%def name="finish_scores(words, causal)">
<% code = words.formula(problem.score_formula, problem.formula_dtypes) %>
#pragma unroll
for (int i = 0; i < OWN_KEYS; i++) {
    const int key = first_key + member * OWN_KEYS + i;
    % if code.statements:
        const vfloat ${words.variable("input0")} = scores[i];
        % for matrix in others:
            ${shared.declare(words, matrix, along_queries(matrix, words))}
        % endfor
        ${"\n".join(code.statements)}
        scores[i] = ${code.result};
    % endif
    % if causal:
        const int${lanes} own_queries = query + (int${lanes})(${", ".join(map(str, range(lanes)))});
        scores[i] = ${words.pick("own_queries < key - DIAGONAL", words.splat("-INFINITY"), "scores[i]")};
    % endif
    if (key >= KEYS) scores[i] = -INFINITY;
}
</%def>

<%def name="weigh(words)">
/* The team agrees on the highest scores, and the earlier weights shrink to match. */
const vfloat before = highest;
#pragma unroll
for (int i = 0; i < OWN_KEYS; i++) highest = fmax(highest, scores[i]);
${exchange(words, "highest")}
#pragma unroll
for (int i = 0; i < MEMBERS; i++)
    highest = fmax(highest, ${words.load_local("exchange + i * QUERY_PITCH + own_query")});
const vfloat kept = ${power("before - highest")};
total *= kept;
#pragma unroll
for (int i = 0; i < OWN_KEYS; i++) {
    const vfloat weight = ${power("scores[i] - highest")};
    total += weight;
    /* Neighbouring members take neighbouring rows, which lie in different banks. */
    ${words.to_array("weights + (i * MEMBERS + member) * QUERY_PITCH + own_query", 0, "weight")}
}
</%def>

<%def name="gather_values(words, v, unroll_runs)">
${unroll_runs}
for (int run = 0; run < RUNS; run++) {
    ${stage_values(words, v)}
    barrier(CLK_LOCAL_MEM_FENCE);
    vfloat added[RUN] = {0};
    #pragma unroll 1
    for (int owner = 0; owner < MEMBERS; owner++) {
        #pragma unroll ${1 if target.has("cpu") else keys}
        for (int key = 0; key < OWN_KEYS; key++) {
            const vfloat weight = ${words.load_local("weights + (key * MEMBERS + owner) * QUERY_PITCH + own_query")};
            #pragma unroll
            for (int i = 0; i < RUN; i++)
                added[i] += tile[(owner * OWN_KEYS + key) * VALUE_PITCH + member * RUN + i] * weight;
        }
    }
    #pragma unroll
    for (int i = 0; i < RUN; i++) sums[run * RUN + i] = sums[run * RUN + i] * kept + added[i];
    % if plan.runs > 1:
        barrier(CLK_LOCAL_MEM_FENCE);
    % endif
}
</%def>

<%def name="store_means(words, y, unroll_runs)">
/* Divides the sums by the team's total of the weights. */
${exchange(words, "total")}
total = 0;
#pragma unroll
for (int i = 0; i < MEMBERS; i++) total += ${words.load_local("exchange + i * QUERY_PITCH + own_query")};
const vfloat share = 1 / total;
${unroll_runs}
for (int i = 0; i < RUNS * RUN; i++) {
    const int column = first_column + i / RUN * TILE_COLUMNS + member * RUN + i % RUN;
    <% mean = "sums[i] * share" %>\
    const vfloat mean = ${words.pick("total > 0", mean, "0") if problem.zero_masked_rows else mean};
    if (column < WIDTH) {
        % for lane, row in enumerate(["query"] + [f"query + {lane}" for lane in range(1, lanes)]):
            if (${row} < QUERIES) ${dialect.vectors(1).store("y", y.at(row, "column"), words.lane("mean", lane))}
        % endfor
    }
}
</%def>

<%def name="exchange(words, value)">
${words.to_array("exchange + member * QUERY_PITCH + own_query", 0, value)}
barrier(CLK_LOCAL_MEM_FENCE);
</%def>

<%def name="power(difference)">\
exp2(${difference if exponent_scale == 1 else f"({difference}) * {dialect.number(exponent_scale)}"})\
</%def>

<%def name="stage_queries(words, q, part)">
${stage_transposed(words, q, "queries", "QUERY_PITCH", "GROUP_QUERIES", "first_query", "QUERIES", part, query_scale)}
</%def>

## Copies a part of the depth of `count` rows to local memory, with a row there for each step of the depth.
## Adjacent work items read adjacent elements. What lies outside the matrix is zero.
<%def name="stage_transposed(words, matrix, to, pitch, count, first, end, part, factor=1)">
${each_element(f"{count} * PART")}
    % if matrix.row_stride == 1:
        const int place = at % ${count}, step = at / ${count};
    % else:
        const int place = at / SECTOR % ${count}, step = at / (SECTOR * ${count}) * SECTOR + at % SECTOR;
    % endif
    const int row = ${first} + place, column = ${f"{part} + step" if part else "step"};
    const float value = row < ${end} && column < DEPTH ? ${words.element(matrix.name, matrix.at("row", "column"))} : 0;
    ${to}[step * ${pitch} + place] = value${"" if factor == 1 else f" * {dialect.number(factor)}"};
}
</%def>

<%def name="stage_values(words, v)">
${each_element("BLOCK * TILE_COLUMNS")}
    % if v.row_stride == 1:
        const int key = at % BLOCK, place = at / BLOCK;
    % else:
        const int key = at / TILE_COLUMNS, place = at % TILE_COLUMNS;
    % endif
    const int row = first_key + key, column = first_column + run * TILE_COLUMNS + place;
    tile[key * VALUE_PITCH + place] = row < KEYS && column < WIDTH ? ${words.element("v", v.at("row", "column"))} : 0;
}
</%def>

## Shares out `count` elements. The number of turns is a literal, so that a GPU has several loads in flight.
<%def name="each_element(count)">
#pragma unroll ${1 if target.has("cpu") else 16}
for (uint turn = 0; turn < (${count} + ITEMS - 1) / ITEMS; turn++) {
    const uint at = turn * ITEMS + item;
    if (${count} % ITEMS != 0 && at >= ${count}) break;
</%def>
