## A work item for each update. See gen/indexing/opencl/scatter.py.
<%namespace name="stages" file="../stages.mako"/>
<%namespace name="indices" file="../indices.mako"/>
<%namespace name="ordered" file="../scatter.mako"/>
${stages.declarations()}
${indices.locate()}
% if problem.reduction:
    ${combine_atomically()}
% else:
    ${let_the_last_win()}
% endif

<%def name="combine_atomically()">
${ordered.start_totals()}

<%stages:each_piece function="apply">
    ${indices.row_starts()}
    <%indices:each_update>
        volatile __global uint *total = (volatile __global uint *)&${totals}[to];
        const value update = read(updates, from);
        /* The first guess is 0, which is common. A wrong guess changes nothing, and returns the total. */
        uint guess, found = 0;
        do {
            guess = found;
            found = atomic_cmpxchg(total, guess, as_uint(combine(as_${dialect.type(dtype.wide)}(guess), update)));
        } while (found != guess);
    </%indices:each_update>
</%stages:each_piece>
${ordered.store_totals()}
</%def>

<%def name="let_the_last_win()">
<%stages:each_element function="start">winners[at] = -1;</%stages:each_element>

<%stages:each_piece function="apply">
    ${indices.row_starts()}
    <%indices:each_update>atomic_max(&winners[to], from);</%indices:each_update>
</%stages:each_piece>

<%stages:each_element function="finish">
    const int winner = winners[at];
    ((GLOBAL bits *)y)[at] = winner < 0 ? ((GLOBAL const bits *)x)[at] : ((GLOBAL const bits *)updates)[winner];
</%stages:each_element>
</%def>
