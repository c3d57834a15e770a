"""Formats problems and measurements as text, for the terminal and the report."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from kernelwright.errors import Error
from kernelwright.ops import Problem, problem_from_dict
from kernelwright.ops.sizes import typical
from kernelwright.tuned.layers import at_typical_sizes, elements, layer_key
from kernelwright.tuned.table import Entry, Table
from kernelwright.tuner.results import noise, within_noise

MISSING = "-"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{three_digits(seconds * scale)} {unit}"


def three_digits(value: float) -> str:
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def gain(ratio: float, spread: float | None) -> str:
    """A ratio of two times. Every gain is shown through this, so that one within the noise is always called that."""
    return f"{ratio:.2f}× (within noise)" if within_noise(ratio, spread) else f"{ratio:.2f}×"


def speedup(baseline: float | None, time: float | None, spread: float | None) -> str:
    return gain(baseline / time, spread) if baseline and time else MISSING


def mean_speedup(comparisons: Iterable[tuple[float | None, float | None, float | None]]) -> str | None:
    """The geometric mean over (baseline, time, spread), or None if no comparison has both times."""
    known = [(baseline / time, noise(spread)) for baseline, time, spread in comparisons if baseline and time]
    if not known:
        return None
    # The noise does not average out, because picking winners biases every gain in the same direction.
    text = gain(statistics.geometric_mean(ratio for ratio, _ in known), statistics.fmean(share for _, share in known))
    return text if len(known) == 1 else f"{text}, as a geometric mean"


def with_spread(seconds: float, spread: float) -> str:
    """The middle half of the samples lies about this far on either side of the time."""
    return f"{duration(seconds)} ± {spread / 2:.1%}" if spread else duration(seconds)


def rate(problem: Problem | None, time: float | None) -> str:
    """GFLOP/s, or GB/s for an operator that only moves data."""
    if problem is None or not time:
        return MISSING
    problem = problem.at_typical_sizes
    work, unit = (problem.flops, "GFLOP/s") if problem.flops else (problem.bytes_moved, "GB/s")
    return f"{three_digits(work / time / 1e9)} {unit}"


def name(problem: Problem) -> str:
    """Its label. An open problem's shape is left out, because `form` gives it."""
    return problem.name or problem.op if problem.has_open_sizes else problem.label


def open_shape(problem: Mapping[str, Any]) -> str:
    """An open problem's input, with ~ before the typical value of each open size. Empty for a fixed problem."""
    fixed = at_typical_sizes(dict(problem))
    if fixed == problem:
        return ""
    # If the input is fixed, as before a Resize to an open size, it gives the first field that is not.
    key = next(key for key in ("input", *problem) if problem.get(key) != fixed.get(key))
    given, lengths = (value if isinstance(value, list) else [value] for value in (problem[key], fixed[key]))
    shape = "×".join(str(n) if size == n else f"~{n}" for size, n in zip(given, lengths, strict=True))
    return shape if key == "input" else f"{key} {shape}"


def label(entry: Entry) -> str:
    """The entry's name, or else its problem's label. For an operator that is not loaded, it lists the fields."""
    if entry.name:
        return entry.name
    if problem := known_problem(entry.problem):
        return name(problem)
    return " ".join([entry.problem["op"], *(f"{key}={value}" for key, value in entry.problem.items() if key != "op")])


def form(problem: Mapping[str, Any]) -> str:
    """The problem's dtype and layout, and for open sizes the typical shape."""
    parts = [str(problem[key]) for key in ("dtype", "layout") if key in problem]
    return " ".join([*parts, open_shape(problem)]).strip() or MISSING


def by_name(table: Table) -> list[Entry]:
    """An open layer's entries follow each other, from its smallest size up."""

    def order(entry: Entry) -> tuple[str, str, int]:
        layer = layer_key(entry.problem)
        problem = known_problem(entry.problem) if layer != entry.key else None
        return entry.name, layer, typical(elements(problem)) if problem else 0

    return sorted(table.entries.values(), key=order)


def known_problem(problem: Mapping[str, Any]) -> Problem | None:
    """Returns None for a user's kernel that is not loaded, or an operator of a later release."""
    try:
        return problem_from_dict(problem)
    except Error:
        return None
