## The report. report_page.py computes all that it shows. Every expression is HTML-escaped unless it ends in `| n`.
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<title>kernelwright tuning report</title>
<style>${style | n}</style>
</head>
<body>
<h1>kernelwright tuning report</h1>
% for profile in profiles:
${model_profile(profile)}
% endfor
% for device in devices:
${overview(device)}
    % for entry in device.entries:
${details(entry)}
    % endfor
% endfor
<script>${script | n}</script>
</body>
</html>

## A model's time, layer by layer.
<%def name="model_profile(profile)">
<h2>${profile.model} <span class="faint">layer by layer on ${profile.device}</span></h2>
<p class="faint">${profile.summary}</p>
${table(profile.layers, "layers")}
</%def>

## A device's table, with a row for each entry.
<%def name="overview(device)">
<h2>${device.hardware}</h2>
<p class="faint">${device.summary}</p>
${table(device.overview, "overview")}
    % for note in device.notes:
<p class="faint">${note}</p>
    % endfor
</%def>

## One entry: why its winner won, its search, its failures and its source.
<%def name="details(entry)">
<section id="${entry.anchor}">
<h3>${entry.label} <span class="faint">${entry.time}</span></h3>
<p><code class="faint">${entry.fields}</code></p>
<p>Winner: <code>${entry.winner}</code></p>
    % if entry.chart:
<div class="scroll"><img src="${entry.chart}" alt="Time against trials, and which parameters mattered"></div>
    % endif
<h4>Why it won</h4>
    % for paragraph in entry.explanation:
<p>${paragraph}</p>
    % endfor
    % if entry.finals.rows:
${table(entry.finals, "finals")}
    % endif
    % if entry.trials.rows:
<h4>All trials <span class="faint">Click a heading to sort.</span></h4>
${table(entry.trials, "trials")}
    % else:
<p class="faint">Its trials are not in this folder.</p>
    % endif
    % for kind, trials in entry.failures.items():
<details><summary>Failures of the kind “${kind}”: ${len(trials)}</summary><ul>
        % for trial in trials:
<li><code>${trial.variant}</code><pre>${trial.message}</pre></li>
        % endfor
</ul></details>
    % endfor
    % if entry.source:
<details><summary>Winning source</summary><pre>${entry.source}</pre></details>
    % else:
<p class="faint">No source. ${entry.why_no_source}</p>
    % endif
</section>
</%def>

## A table that report.js can sort.
<%def name="table(grid, kind)">
<div class="scroll ${kind}"><table>
<thead><tr>
    % for column in grid.columns:
<th class="${column.style}"><button type="button">${column.heading}</button></th>
    % endfor
</tr></thead>
<tbody>
    % for row in grid.rows:
<tr class="${row.style}">
        % for column, cell in zip(grid.columns, row.cells):
${table_cell(cell, column.style)}
        % endfor
</tr>
    % endfor
</tbody>
</table></div>
</%def>

<%def name="table_cell(cell, style)">\
    % if cell.value is None:
<td class="${style}">\
    % else:
<td class="${style}" data-value="${cell.value}">\
    % endif
    % if cell.bars:
<span class="bars">\
        % for width in cell.bar_widths:
<i style="width: ${width}"></i>\
        % endfor
</span>\
    % endif
    % if cell.link:
<a href="${cell.link}">${cell.text}</a></td>\
    % else:
${cell.text}</td>\
    % endif
</%def>
