"""Problems and measurements in words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from kernelwright.errors import Error
from kernelwright.ops import Problem, problem_from_dict
from kernelwright.tuned.table import Entry, Table

MISSING = "-"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{three_digits(seconds * scale)} {unit}"


def three_digits(value: float) -> str:
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def speedup(default_time: float | None, time: float | None) -> str:
    return f"{default_time / time:.2f}×" if default_time and time else MISSING


def rate(problem: Problem | None, time: float | None) -> str:
    """Arithmetic per second or, for an operator that only moves data, traffic."""
    if problem is None or not time:
        return MISSING
    work, unit = (problem.flops, "GFLOP/s") if problem.flops else (problem.bytes_moved, "GB/s")
    return f"{three_digits(work / time / 1e9)} {unit}"


def label(entry: Entry) -> str:
    """As `tune` showed it. The problems of an operator that is not loaded are told apart by their fields."""
    if entry.name:
        return entry.name
    if problem := known_problem(entry.problem):
        return problem.label
    return " ".join([entry.problem["op"], *(f"{key}={value}" for key, value in entry.problem.items() if key != "op")])


def form(problem: Mapping[str, Any]) -> str:
    return " ".join(str(problem[key]) for key in ("dtype", "layout") if key in problem) or MISSING


def by_name(table: Table) -> list[Entry]:
    return sorted(table.entries.values(), key=lambda entry: (entry.name, entry.key))


def known_problem(problem: Mapping[str, Any]) -> Problem | None:
    """None for a user's kernel that is not loaded, or an operator of a later release."""
    try:
        return problem_from_dict(problem)
    except Error:
        return None
