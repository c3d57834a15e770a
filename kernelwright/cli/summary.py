"""The table that closes a tuning run: each winner beside the default, the median and the slowest working variant."""

import statistics
from collections import Counter
from collections.abc import Sequence

from kernelwright.cli import formatting, terminal
from kernelwright.tuned.layers import problem_key
from kernelwright.tuner.results import UNMEASURED_NOISE, Result

# A narrower terminal gets no rates, so that the times fit.
_ROOM_FOR_RATES = 110


def summarize(results: Sequence[Result]) -> None:
    for hardware in dict.fromkeys(result.hardware for result in results):
        own = list({problem_key(r.problem.to_dict()): r for r in results if r.hardware == hardware}.values())
        headings = ["Problem", "Data", ">Slowest", ">Median", ">Default", ">Tuned", "Speed-up", ">Trials", ">Rate"]
        shown = len(headings) - terminal.is_narrower_than(_ROOM_FOR_RATES)
        terminal.table(headings[:shown], (_row(result)[:shown] for result in own), str(hardware))
        _print_gains([result for result in own if result.time])
        if failures := sum((Counter(result.failures) for result in own), Counter[str]()):
            terminal.say(f"Failed candidates: {', '.join(f'{n} {kind}' for kind, n in failures.items())}")
        for path in {result.table for result in own if result.table}:
            terminal.say(f"Stored in {path}")
    for result in results:
        if result.variant is None:
            terminal.error(f"{result.problem.label}: {result.error}")


def _median(result: Result) -> float | None:
    return statistics.median(result._search_times) if result._search_times else None


def _slowest(result: Result) -> float | None:
    return max(result._search_times, default=None)


def _row(result: Result) -> list[str]:
    return [
        formatting.name(result.problem),
        formatting.form(result.problem.to_dict()),
        formatting.duration(_slowest(result)),
        formatting.duration(_median(result)),
        formatting.duration(result.default_time),
        formatting.duration(result.time) if result.time else "failed",
        formatting.speedup(result.default_time, result.time, result.spread),
        str(result.trials),
        formatting.rate(result.problem, result.time),
    ]


def _print_gains(results: Sequence[Result]) -> None:
    # With one working trial there was no choice. The search's times have no spread of their own.
    chosen = [result for result in results if len(result._search_times) > 1]
    gains: dict[str, list[tuple[float | None, float | None, float | None]]] = {
        "the default": [(result.default_time, result.time, result.spread) for result in results],
        "the median variant": [(_median(result), result.time, _wider(result.spread)) for result in chosen],
        "the slowest working variant": [(_slowest(result), result.time, _wider(result.spread)) for result in chosen],
    }
    for baseline, comparisons in gains.items():
        if text := formatting.mean_speedup(comparisons):
            terminal.say(f"Speed-up over {baseline}: {text}")


def _wider(spread: float | None) -> float:
    return max(spread or 0, UNMEASURED_NOISE)
