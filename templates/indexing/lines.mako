## Running totals down the columns of matrices. See gen/indexing/lines.py.
<%namespace name="stages" file="stages.mako"/>
${stages.declarations()}
${stages.reading()}
% if search:
    ${stages.key("" if search.largest else "-")}
% else:
    ${stages.writing()}
    ${stages.combination(problem.operation)}
% endif

/* A matrix has LENGTH rows of WIDTH columns, and each entry is RUN elements. It is cut into PARTS parts of PART rows,
 * of which the last may be short or empty. A unit takes a few columns of one part at a time. */
${dialect.constants(LENGTH=sets.length, WIDTH=sets.across, RUN=sets.run, PARTS=parts)}
${dialect.constants(PART=ceil_div(sets.length, parts))}
#define EACH_COLUMN for (int i = 0; i < end - begin; i++)

% if parts > 1:
    <%stages:each_piece function="summarize">
        ${start_totals()}
        ${walk_part(writes=False)}
        EACH_COLUMN stored_totals[row * WIDTH + begin + i] = total[i];
        % if search:
            EACH_COLUMN stored_places[row * WIDTH + begin + i] = place[i];
        % endif
    </%stages:each_piece>
% endif

<%stages:each_piece function="finish">
    ${start_totals()}
    % if scans:
        ${take_parts(f"row - {part}", "row")}
        ${walk_part(writes=True)}
    % elif parts > 1:
        ${take_parts("row * PARTS", "(row + 1) * PARTS")}
        ${store_results()}
    % else:
        ${walk_part(writes=False)}
        ${store_results()}
    % endif
</%stages:each_piece>

<%def name="start_totals()">
${running("value", "total", neutral)}
% if search:
    /* If no element is better than that, all are equal. */
    ${running("i32", "place", "LENGTH - 1" if search.last else 0)}
% endif
</%def>

<%def name="running(type, name, start)">
% if "running_totals" in dialect.buffers:
    GLOBAL ${type} *${name} = running_${name}s + row * WIDTH + begin;
    EACH_COLUMN ${name}[i] = ${start};
% else:
    ${type} ${name}[1] = {${start}};
% endif
</%def>

## Adds a value to column i's total. A search also needs its place.
<%def name="take(value, place)">
% if search:
    const value found = ${value};
    if (found ${">" if search.largest else "<"}${"=" * search.last} total[i]) total[i] = found, place[i] = ${place};
% else:
    total[i] = combine(total[i], ${value});
% endif
</%def>

<%def name="walk_part(writes)">
const int matrix = ${matrix}, first_step = ${part * "PART"};
for (int step = first_step; step < MIN(first_step + PART, LENGTH); step++) {
    const int start = ((matrix * LENGTH + ${"LENGTH - 1 - step" if reverses else "step"}) * WIDTH + begin) * RUN;
    % if sets.run == 1:
        EACH_COLUMN {
            const int at = start + i;
    % else:
        EACH_COLUMN for (int at = start + i * RUN; at < start + (i + 1) * RUN; at++) {
    % endif
        % if writes and problem.exclusive:
            write(y, at, total[i]);
        % endif
        ${take("key(x, at)" if search else "read(x, at)", "step")}
        % if writes and not problem.exclusive:
            write(y, at, total[i]);
        % endif
    }
}
</%def>

<%def name="take_parts(first, end)">
% if parts > 1:
    for (int other = ${first}; other < ${end}; other++) {
        EACH_COLUMN {
            ${take("stored_totals[other * WIDTH + begin + i]", "stored_places[other * WIDTH + begin + i]")}
        }
    }
% endif
</%def>

<%def name="store_results()">
% if search:
    EACH_COLUMN y[row * WIDTH + begin + i] = place[i];
% elif problem.operation == "mean":
    EACH_COLUMN write(y, row * WIDTH + begin + i, total[i] / (value)(LENGTH * RUN));
% else:
    EACH_COLUMN write(y, row * WIDTH + begin + i, total[i]);
% endif
</%def>
