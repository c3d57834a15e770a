## The two kernels that measure a device's ceilings. `function` names the one to write.
<%include file="${dialect.vocabulary}" args="lanes=lanes"/>

${dialect.begin(function)}
    const ${dialect.global_}vfloat *from = (const ${dialect.global_}vfloat *)x;
    ${dialect.global_}vfloat *to = (${dialect.global_}vfloat *)y;
    const size_t item = ${dialect.grid_index};
% if function == "multiply_add":
${multiply_add()}\
% else:
${copy()}\
% endif
}

## Multiply-adds that stay in registers. The sums are independent, which hides the instruction's latency.
<%def name="multiply_add()">\
    const vfloat scale = from[0], shift = from[1];
    const ${dialect.global_}vfloat *starts = from + 2;
    % for chain in range(chains):
    vfloat sum${chain} = starts[${chain}];
    % endfor
    for (int step = 0; step < ${steps}; step += ${unroll}) {
    % for _ in range(unroll):
        % for chain in range(chains):
        sum${chain} = sum${chain} * scale + shift;
        % endfor
    % endfor
    }
    /* Storing the total keeps the compiler from removing any sum. */
    % for chain in range(1, chains):
    sum0 += sum${chain};
    % endfor
    to[item] = sum0;
</%def>

## Each task or work item copies `steps` consecutive vectors.
<%def name="copy()">\
    % if steps == 1:
    to[item] = from[item];
    % else:
    for (size_t i = item * ${steps}; i < (item + 1) * ${steps}; i++) to[i] = from[i];
    % endif
</%def>
