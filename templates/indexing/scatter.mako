## Each unit applies its updates in the order of their indices. See gen/indexing/scatter.py.
<%namespace name="stages" file="stages.mako"/>
<%namespace name="indices" file="indices.mako"/>
${stages.declarations()}
${indices.locate()}
% if problem.reduction:
    ${start_totals()}
% else:
    <%stages:each_element function="start">
        ((GLOBAL bits *)y)[at] = ((GLOBAL const bits *)x)[at];
    </%stages:each_element>
% endif

<%stages:each_piece function="apply">
    ${indices.row_starts()}
    for (int i = 0; i < ${problem.count}; i++) {
        <%indices:each_update>
            % if problem.reduction:
                ${totals}[to] = combine(${totals}[to], read(updates, from));
            % else:
                ((GLOBAL bits *)y)[to] = ((GLOBAL const bits *)updates)[from];
            % endif
        </%indices:each_update>
    }
</%stages:each_piece>
${store_totals()}

<%def name="start_totals()">
${stages.reading()}
${stages.combination(problem.reduction)}
<%stages:each_element function="start">${totals}[at] = read(x, at);</%stages:each_element>
</%def>

<%def name="store_totals()">
% if "finish" in divisions:
    ${stages.writing()}
    <%stages:each_element function="finish">write(y, at, totals[at]);</%stages:each_element>
% endif
</%def>
