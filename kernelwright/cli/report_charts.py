"""The report's charts, as SVG in data URLs."""

import base64
import io
import itertools
import math
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from kernelwright.cli import formatting
from kernelwright.cli.evidence import Evidence

BLUE, GREY, RED = "#1f6feb", "#8c959f", "#cf222e"
_OTHER_ALGORITHMS = ("#bf8700", "#1a7f37", "#8250df", "#bc4c00", "#1b7c83")
_MOST_PARAMETERS = 7
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text, which keeps a page of many charts small
    "svg.hashsalt": "kernelwright",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
}


def entry_chart(evidence: Evidence, importance: Mapping[str, float]) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(11, 2.8))
        _draw_search(figure.add_axes((0.07, 0.17, 0.44, 0.71)), evidence)
        _draw_importance(figure.add_axes((0.76, 0.17, 0.22, 0.71)), importance)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw_search(axes: Axes, evidence: Evidence) -> None:
    entry, history = evidence.entry, evidence.history
    timed = [(n, trial.time, trial.variant.algorithm) for n, trial in enumerate(history, 1) if trial.time]
    algorithms = dict.fromkeys([entry.variant.algorithm, *(algorithm for _, _, algorithm in timed)])
    for name, colour in zip(algorithms, itertools.chain([BLUE], itertools.cycle(_OTHER_ALGORITHMS)), strict=False):
        points = [(n, time) for n, time, algorithm in timed if algorithm == name]
        if points:
            axes.plot(*zip(*points, strict=True), "o", color=colour, alpha=0.55, markersize=4, label=name)
    numbers, times = [n for n, _, _ in timed], [time for _, time, _ in timed]
    best = list(itertools.accumulate(times, min))
    axes.step([*numbers, len(history)], [*best, best[-1]], where="post", color="#24292f", label="best so far")
    # The default's line is at its search time, like the points, if the finals' record says which trial that is.
    for row in evidence.rows:
        if row.number and row.search_time and "default" in evidence.roles(row.variant):
            axes.axhline(row.search_time, color=GREY, linestyle="--", linewidth=1, label="default")
        if row.number and row.search_time and row.variant == evidence.winner:
            axes.plot(row.number, row.search_time, "o", color="#24292f", fillstyle="none", ms=10, label="winner")
    if entry.default_time and not evidence.record:
        axes.axhline(entry.default_time, color=GREY, linestyle="--", linewidth=1, label="default")
    if failed := [n for n, trial in enumerate(history, 1) if trial.failure]:
        top = axes.get_xaxis_transform()
        axes.plot(failed, [1] * len(failed), "x", color=RED, transform=top, clip_on=False, label="failed")
    decades = math.log10(max(times) / min(times))
    if decades > 0.6:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda seconds, _: formatting.duration(seconds)))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title="Time against trials", xlabel="trial")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_importance(axes: Axes, importance: Mapping[str, float]) -> None:
    axes.set_title("Which parameters mattered")
    shown = list(importance.items())[:_MOST_PARAMETERS]
    if not shown:
        axes.set_axis_off()
        axes.text(0, 0.5, "Too few trials to tell.", color=GREY)
        return
    axes.barh(range(len(shown)), [share for _, share in shown], 0.7, color=BLUE, tick_label=[n for n, _ in shown])
    axes.set(ylim=(_MOST_PARAMETERS - 0.5, -0.5), xlabel="share of the differences in speed")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
