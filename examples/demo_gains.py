"""Shows what the choice of a variant is worth, for each problem in a folder of tables.

The winner is timed again, side by side with the default, the median and the slowest variant that the search tried, and
the textbook method `upscale`: insert zeros between the pixels, then run an ordinary convolution.
A plan never takes a variant by name, so this script uses kernelwright's internals, which may change.

Usage: python examples/demo_gains.py DEVICE TABLES
"""

import math
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.backends.device import Device, LaunchSequence
from kernelwright.cli import formatting, terminal
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.ops import Problem, problem_from_dict
from kernelwright.tuned.table import Entry, read_folder
from kernelwright.tuner.check import Bench, Case
from kernelwright.tuner.journal import read_history
from kernelwright.tuner.timing import Race

# A race lasts about RACE_SECONDS, and each sample at least SAMPLE_SECONDS.
RACE_SECONDS, SAMPLE_SECONDS = 1.0, 0.005
TEXTBOOK = "textbook method"


def contenders(problem: Problem, entry: Entry, device: Device, tables: Path) -> dict[str, Variant]:
    space = VariantSpace(problem, device.target)
    history = read_history(tables, device.hardware, entry.problem)
    ranking = [trial.variant for trial in sorted((t for t in history if t.time), key=lambda trial: trial.time or 0)]
    chosen = {"winner": entry.variant, "default": space.default()}
    if ranking:
        chosen |= {"median tried": ranking[(len(ranking) - 1) // 2], "slowest tried": ranking[-1]}
    # The textbook method gets its fastest trial, or else the generator's best guess for it.
    if upscale := [variant for variant in (*ranking, *space.guesses()) if variant.algorithm == "upscale"]:
        chosen[TEXTBOOK] = upscale[0]
    return chosen


def sample(instance: LaunchSequence) -> float:
    seconds = instance.time()  # for a short kernel this only warms the caches
    return seconds if seconds > 10 * SAMPLE_SECONDS else instance.time(math.ceil(SAMPLE_SECONDS / seconds))


def race(problem: Problem, variants: Iterable[Variant], bench: Bench) -> Race[Variant]:
    """Checks each variant against the reference, and times them in interleaved rounds."""
    device, timers = bench.device, {}
    for variant in dict.fromkeys(variants):
        instance, fault = bench.check(device.build(render(problem, device.target, variant), Cache()))
        if fault:
            sys.exit(f"{variant} is wrong: {fault}")
        timers[variant] = partial(sample, instance)
    result, end = Race(timers), time.monotonic() + RACE_SECONDS
    result.run(end, end)
    return result


def main(spec: str, tables: str) -> None:
    device, rows = open_device(spec), []
    own = [table for table in read_folder(Path(tables)).values() if table.hardware.identity == device.hardware.identity]
    if not own:
        sys.exit(f"{tables} has no table for {device.hardware}; `kernelwright tune demo --tables {tables}` makes one.")
    for entry in formatting.by_name(own[0]):
        problem = problem_from_dict(entry.problem)
        chosen = contenders(problem, entry, device, Path(tables))
        bench, winner = Bench(device, Case.draw(problem)), entry.variant
        # The textbook method can be so slow that it would leave the others only one round, so it races apart.
        others = race(problem, (variant for role, variant in chosen.items() if role != TEXTBOOK), bench)
        for role, variant in chosen.items():
            times = others if variant in others.samples else race(problem, (winner, variant), bench)
            gain = formatting.gain(times.ratio(variant, winner), times.spread(winner))
            name = formatting.label(entry) if role == "winner" else ""
            comparison = "" if role == "winner" else "the same variant" if variant == winner else gain
            seconds = formatting.with_spread(times.time(variant), times.spread(variant))
            rows.append([name, role, variant.algorithm, seconds, comparison])
    headings = ["Problem", "Variant", "Algorithm", ">Time", "Winner's speed-up"]
    terminal.table(headings, rows, f"What the choice is worth on {spec}, timed side by side")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
