## The walk over positions that the templates in this folder stand on. The caller's body finds `position` declared.

<%def name="kernel()">
    ${dialect.constants(LENGTH=length)}

    ${dialect.begin(function)}
    % if dialect.work_groups:
        const int position = ${dialect.grid_index};
        if (position >= LENGTH) return;
        ${caller.body()}\
    % else:
        const int start = (int)${dialect.grid_index} * ${run};
        const int end = LENGTH - start < ${run} ? LENGTH : start + ${run};
        for (int position = start; position < end; position++) {
            ${caller.body()}\
        }
    % endif
    }
</%def>
