<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>kernelwright tuning report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #24292f; background: #fff; max-width: 1100px; margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin: 0 } h2 { font-size: 1.2em; margin: 1.2em 0 .1em } h3 { font-size: 1.05em; margin: 0 }
h2, h3, td:first-child, code, li { overflow-wrap: anywhere }
p { margin: .3em 0 } a { color: #0969da; text-decoration: none } .faint { color: #57606a; font-weight: normal }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; margin: .8em 0; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; border-bottom: 1px solid #d8dee4; text-align: left; white-space: nowrap }
td:first-child { white-space: normal; min-width: 9em } .number { text-align: right }
.bars { display: inline-block; width: 110px; margin-right: .5em; vertical-align: middle }
.bars i { display: block; height: 6px; margin: 1px 0; background: #1f6feb } .bars .default { background: #afb8c1 }
.bars.share { background: #eaeef2 } .bars.share i { margin: 0; height: 8px }
section { border: 1px solid #d8dee4; border-radius: 6px; padding: .8em 1em; margin: 1em 0 }
img { width: 100%; min-width: 700px; display: block } summary { cursor: pointer }
code, pre { font: 12.5px/1.4 ui-monospace, monospace }
pre { background: #f6f8fa; padding: .8em; overflow: auto; max-height: 40em; margin: .4em 0 }
</style>
</head>
<body>
<h1>kernelwright tuning report</h1>
<%def name="bar(share, kind='')"><i class="${kind}" style="width: ${f'{min(share, 1):.1%}'}"></i></%def>
% for profile in profiles:
<h2>${profile.model} <span class="faint">layer by layer on ${profile.device}</span></h2>
<p class="faint">${", ".join(f"{name}: {'×'.join(map(str, shape))}" for name, shape in profile.inputs.items())}.
  ${models.profile_summary(profile)}</p>
<% slowest = max((layer.seconds for layer in profile.layers), default=0) %>\
<div class="scroll"><table>
<tr>
  % for heading in models.PROFILE_HEADINGS:
<th class="${'number' if heading.startswith('>') else ''}">${heading.lstrip(">")}</th>
  % endfor
</tr>
  % for layer, row in zip(profile.layers, models.profile_rows(profile)):
<tr>
    % for heading, cell in zip(models.PROFILE_HEADINGS, row):
<td class="${'number' if heading.startswith('>') else ''}">${cell}\
      % if heading == ">Share":
 <span class="bars">${bar(layer.seconds / slowest)}</span>\
      % endif
</td>
    % endfor
</tr>
  % endfor
</table></div>
% endfor
% for d, device in enumerate(devices):
<h2>${device.hardware} <span class="faint">${"C" if device.hardware.target.language == "c" else "OpenCL"}</span></h2>
<p class="faint">${device.toolchains}.
  % if device.ceilings:
  Measured ceilings: ${formatting.three_digits(device.ceilings.flops / 1e9)} GFLOP/s of f32 FMA,
  ${formatting.three_digits(device.ceilings.bandwidth / 1e9)} GB/s of copy.
  % else:
  No ceilings were measured: make the report on that device, or bring its trials folder.
  % endif
  % if device.speedup:
  Speed-up over the defaults: ${f"{device.speedup:.2f}"}× (geometric mean).
  % endif
</p>
<div class="scroll"><table>
<tr><th>Problem</th><th>Data</th><th class="number">Default</th><th class="number">Tuned</th><th>Speed-up</th>
<th class="number">Rate</th><th>Share of the ceiling</th><th class="number">Trials</th><th class="number">Failed</th></tr>
  % for e, view in enumerate(device.entries):
<% entry = view.entry; longest = max(entry.time, entry.default_time or 0) %>\
<tr><td><a href="#entry-${d}-${e}">${view.label}</a></td><td>${view.form}</td>
<td class="number">${formatting.duration(entry.default_time)}</td><td class="number">${formatting.duration(entry.time)}</td>
<td><span class="bars">${bar((entry.default_time or 0) / longest, "default")}${bar(entry.time / longest)}</span>\
${formatting.speedup(entry.default_time, entry.time)}</td>
<td class="number">${view.rate}</td>
    % if view.share is None:
<td>${formatting.MISSING}</td>
    % else:
<td><span class="bars share">${bar(view.share)}</span>${f"{view.share:.0%}"} of ${view.ceiling}</td>
    % endif
<td class="number">${view.trials or formatting.MISSING}</td>
<td class="number">${sum(map(len, view.failures.values())) if view.trials else formatting.MISSING}</td></tr>
  % endfor
</table></div>
  % if any(view.share and view.share > 1 for view in device.entries):
<p class="faint">A share can pass 100%: Winograd saves products, f16 and 8-bit units outrun f32, and small tensors stay in cache.</p>
  % endif
  % for e, view in enumerate(device.entries):
<section id="entry-${d}-${e}">
<h3>${view.label} <span class="faint">${formatting.duration(view.entry.time)} ± ${f"{view.entry.spread / 2:.1%}"}</span></h3>
<p><code class="faint">${view.fields}</code></p>
<p>Winner: <code>${view.entry.variant}</code></p>
    % if view.chart:
<div class="scroll"><img src="${view.chart}" alt="Time against trials, and which parameters mattered"></div>
    % else:
<p class="faint">Its trials are not in this folder.</p>
    % endif
    % for kind, trials in view.failures.items():
<details><summary>Failures of the kind “${kind}”: ${len(trials)}</summary><ul>
      % for trial in trials:
<li><code>${trial.variant}</code><pre>${trial.message}</pre></li>
      % endfor
</ul></details>
    % endfor
    % if view.source:
<details><summary>Winning source</summary><pre>${view.source}</pre></details>
    % else:
<p class="faint">No source. ${view.no_source}</p>
    % endif
</section>
  % endfor
% endfor
</body>
</html>
