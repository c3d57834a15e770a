## A team of work items for each set, or for each part of one. See gen/reduction/opencl.py.
<%namespace name="statistics" file="/reduction/statistics.mako"/>
${statistics.declarations()}

/* A slot has POSITIONS vectors, in PARTS parts. A team's members are STRIDE work items apart. */
${dialect.constants(SLOTS=tiling.slots, POSITIONS=tiling.positions, PARTS=tiling.parts, PART=tiling.part)}
enum { TEAM = ${tiling.team}, STRIDE = ${tiling.member_stride}, BLOCK = ${tiling.block} };
typedef ${dialect.type(problem.inputs[0].dtype)} element;

INLINE uint index_of(SIZES_PARAMETER, uint slot, uint position) { return ${tiling.element_index}; }

INLINE vfloat read(__global const element *x, uint at) {
    return ${dialect.vectors(lanes).load_aligned(problem.inputs[0].dtype, "x + at")};
}

${summarize_share()}
${merge_team()}

% if split:
    /* The first launch stores a summary of each part. */
    ${dialect.begin("summarize")}
    ${locate()}
        const summary s = merge_team(summarize_share(SIZES, x, slot, begin, end), members, member);
        if (member == 0 && slot < SLOTS) ((__global summary *)partials)[part * SLOTS + slot] = s;
    }
% endif

${dialect.begin("finish")}
${locate()}
    % if split:
        /* Each member takes some of the parts' summaries. */
        summary s = no_elements();
        for (uint other = member; other < PARTS && slot < SLOTS; other += TEAM)
            s = merge(s, ((__global const summary *)partials)[other * SLOTS + slot]);
    % else:
        summary s = summarize_share(SIZES, x, slot, begin, end);
    % endif
    s = merge_team(s, members, member);
    if (slot >= SLOTS) return;

% if normalizes:
    ${normalize_share()}
% elif problem.op == "moments":
    ${store_moments()}
% else:
    ${store_result()}
% endif
}

<%def name="locate()">\
    % if tiling.team > 1:
        __local summary members[${tiling.items}];
    % else:
        __local summary *members = 0;
    % endif
    const uint item = get_local_id(0), group = get_group_id(0);
    % for name, value in tiling.place.items():
        const uint ${name} = ${value};
    % endfor
    const uint begin = part * PART + member, end = min((part + 1) * PART, (uint)POSITIONS);\
</%def>

<%def name="summarize_share()">
/* A work item's share of a part: every TEAM-th vector from `begin` on, a block at a time. */
INLINE summary summarize_share(SIZES_PARAMETER, __global const element *x, uint slot, uint begin, uint end) {
    summary share = no_elements();
    for (uint position = begin; position < end && slot < SLOTS; position += BLOCK * TEAM) {
        /* All loads come first, so that they are in flight together. Those beyond the end repeat the last one. */
        const uint count = min((end - position + TEAM - 1) / TEAM, (uint)BLOCK);
        vfloat values[BLOCK];
        #pragma unroll
        for (uint i = 0; i < BLOCK; i++)
            values[i] = read(x, index_of(SIZES, slot, position + min(i, count - 1) * TEAM));

        summary s = no_elements();
        s.count = all_lanes((float)count);
        % if has_centre:
            #pragma unroll
            for (uint i = 0; i < BLOCK; i++)
                if (i < count) s.centre = centre_combine(s.centre, centre_term(values[i], values[0]));
            s.centre = centre_of(s.centre, values[0], s.count);
        % endif
        #pragma unroll
        for (uint i = 0; i < BLOCK; i++) {
            vfloat term = total_term(values[i], s.centre);
            ${statistics.move("term", tiling.places(dialect.vectors(lanes), "position + i * TEAM"))}
            if (i < count) s.total = total_combine(s.total, term);
        }
        share = PART <= BLOCK * TEAM ? s : merge(share, s);
    }
    % for swap in tiling.swaps:
        share = merge(share, (summary){share.centre.${swap}, share.total.${swap}, share.count.${swap}});
    % endfor
    return share;
}
</%def>

<%def name="merge_team()">
/* The merge of all members' summaries, for each of them. */
INLINE summary merge_team(summary own, __local summary *members, uint member) {
    % if tiling.team > 1:
        const uint item = get_local_id(0);
        members[item] = own;
        for (uint remaining = TEAM / 2; remaining; remaining /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (member < remaining) members[item] = merge(members[item], members[item + remaining * STRIDE]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        return members[item - member * STRIDE];
    % else:
        return own;
    % endif
}
</%def>

<%def name="normalize_share()">\
<% vectors = dialect.vectors(lanes) %>\
<% code, stored = vectors.formula(problem.epilogue), problem.outputs[0].dtype %>\
    const vfloat factor = result(s);
    #pragma unroll ${"4" if target.has("gpu") else "1"}
    for (uint position = begin; position < end; position += TEAM) {
        const uint at = index_of(SIZES, slot, position);
        const vfloat ${vectors.variable("input0")} =
            ${statistics.rescaled("deviation(read(x, at), s.centre)", "factor")};
        % for name, index, step in operands:
            % if step:
                const vfloat ${vectors.variable(name)} =
                    ${vectors.load_aligned(dialect.buffers[name].dtype, f"&{name}[{index}]")};
            % else:
                const vfloat ${vectors.variable(name)} = all_lanes(${vectors.element(name, index)});
            % endif
        % endfor
        % for statement in code.statements:
            ${statement}
        % endfor
        ${dialect.vectors_for(lanes, stored).store_aligned(stored, "y + at", code.result)}
    }\
</%def>

<%def name="store_moments()">\
<% vectors = dialect.vectors(lanes) %>\
    /* The team shares the stores: COPIES copies of the mean and the factor, for each of the slot's sets. */
    enum { SLOT_SETS = ${1 if tiling.lanes_share_a_set else lanes}, COPIES = ${problem.copies} };
    float set_means[${lanes}], set_factors[${lanes}];
    ${vectors.to_array("set_means", 0, "s.centre")}
    ${vectors.to_array("set_factors", 0, "result(s)")}
    for (uint i = member; i < SLOT_SETS * COPIES; i += TEAM) {
        y[slot * (SLOT_SETS * COPIES) + i] = set_means[i / COPIES];
        factors[slot * (SLOT_SETS * COPIES) + i] = set_factors[i / COPIES];
    }\
</%def>

<%def name="store_result()">\
<% stored = problem.outputs[0].dtype %>\
<% vectors = dialect.vectors_for(lanes, stored) %>\
    const ${vectors.type} value = ${vectors.convert("result(s)", "f32")};
    if (member != 0) return;
    % if tiling.lanes_share_a_set or lanes == 1:
        ${vectors.store("y", "slot", "value", 1)}\
    % else:
        ${vectors.store_aligned(stored, f"y + slot * {lanes}", "value")}\
    % endif
</%def>
