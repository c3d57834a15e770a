"""How near each search strategy comes to the optimum of spaces that were measured whole.

    python -m bench.search replay FOLDER [--seeds 20] [--strategies surrogate random tpe kernel-tuner]
    python -m bench.search record WORKLOAD NAME FOLDER [--device cpu] [--layout nhwc] [--seconds 60]
    python -m bench.search latency

A space is a CSV file, gzipped or not, with a row for each legal configuration: its parameters, then `time_ms`,
which is "failed" for one that does not work. `record` writes one of kernelwright's own spaces in that form,
with the column `estimate_ms` for the generator's estimate and `warm_start` for the order of its guesses.
"""

import argparse
import contextlib
import csv
import gzip
import itertools
import math
import random
import statistics
import sys
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuner import search
from kernelwright.tuner.journal import read_history
from kernelwright.tuner.sampler import Search
from kernelwright.tuner.search_space import TemplateSpace
from kernelwright.tuner.search_state import as_config
from kernelwright.workloads import read_workload

CHECKPOINTS = (25, 50, 100)


class Space:
    def __init__(self, path: Path) -> None:
        self.name = path.name.partition(".csv")[0]
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        self.times = [float(row.pop("time_ms").replace("failed", "inf")) for row in rows]
        self.costs = [float(row.pop("estimate_ms")) for row in rows if "estimate_ms" in row] or None
        starts = {int(order): i for i, row in enumerate(rows) if (order := row.pop("warm_start", ""))}
        self.warm_starts = [starts[order] for order in sorted(starts)]
        self.configs = [{k: int(v) if v.lstrip("-").isdecimal() else v for k, v in row.items() if v} for row in rows]

    @cached_property
    def for_kernel_tuner(self) -> tuple[dict[str, list[int]], dict[tuple[int, ...], float]]:
        """Each parameter's values, and the times by configuration. It takes numbers, so others are ranked."""
        columns = {}
        for name in dict.fromkeys(itertools.chain.from_iterable(self.configs)):
            column: list[Any] = [config.get(name, 0) for config in self.configs]
            if not all(isinstance(value, int) for value in column):
                column = np.unique(list(map(str, column)), return_inverse=True)[1].tolist()
            columns[name] = column
        times = dict(zip(zip(*columns.values(), strict=True), self.times, strict=True))
        return {name: sorted(set(column)) for name, column in columns.items()}, times


def through_search(sampler: str) -> Callable[[Space, int], list[float]]:
    def run(space: Space, seed: int) -> list[float]:
        times = {id(config): seconds for config, seconds in zip(space.configs, space.times, strict=True)}
        seen: list[float] = []

        def measure(config: dict[str, Any]) -> float:
            seen.append(times[id(config)])
            return seen[-1]

        search(space.configs, measure, trials=max(CHECKPOINTS), seed=seed, sampler=sampler)
        return seen

    return run


def at_random(space: Space, seed: int) -> list[float]:
    return random.Random(seed).sample(space.times, min(max(CHECKPOINTS), len(space.times)))


def as_in_tune(space: Space, seed: int) -> list[float]:
    """The surrogate as `kw.tune` runs it with no table: after the guesses, with estimates, four at a time."""
    study, seen = Search(space.configs, "surrogate", seed, space.costs), list(space.warm_starts)
    for index in seen:
        study.tell(index, space.times[index])
    while len(seen) < min(max(CHECKPOINTS), len(space.times)):
        batch = [asked for _ in range(4) if (asked := study.ask()) is not None]
        for index in batch:
            study.tell(index, space.times[index])
        seen += batch
    return [space.times[index] for index in seen]


def kernel_tuner(space: Space, seed: int) -> list[float]:
    """Its hybrid_vndx with default settings. Repeats and illegal points are not counted against it."""
    from kernel_tuner.searchspace import Searchspace
    from kernel_tuner.strategies import common, gen_hybrid_vndx

    values, times = space.for_kernel_tuner
    cache = {str(point): dict(zip(values, point, strict=True)) for point in times}
    points = Searchspace(None, None, None, from_cache={"tune_params": values, "cache": cache})
    seen: dict[tuple[int, ...], float] = {}

    def cost(point: Any, check_restrictions: bool = True) -> float:
        if tuple(point) in times:
            seen[tuple(point)] = times[tuple(point)]
        if len(seen) == max(CHECKPOINTS):
            raise StopIteration
        return min(times.get(tuple(point), math.inf), sys.float_info.max)

    random.seed(seed)
    np.random.seed(seed)
    with contextlib.suppress(StopIteration):
        gen_hybrid_vndx.HybridVNDX(points, cost, *common.get_options({}, gen_hybrid_vndx._options), False).run()
    return list(seen.values())


STRATEGIES = {
    "random": at_random,
    "tpe": through_search("tpe"),
    "kernel-tuner": kernel_tuner,
    "surrogate": through_search("surrogate"),
    "tune": as_in_tune,
}


def replay(folder: Path, seeds: int, strategies: list[str]) -> None:
    spaces = [Space(path) for path in sorted(folder.glob("*.csv*"))]
    if not spaces:
        sys.exit(f"{folder} has no .csv or .csv.gz files")
    print(f"The optimum's time over the best found: mean of {len(spaces)} spaces and {seeds} seeds")
    print(f"{'strategy':14}" + "".join(f"{n:>7}" for n in CHECKPOINTS) + "   each space after 50")
    for name in strategies:
        runs = [[STRATEGIES[name](space, seed) for seed in range(seeds)] for space in spaces]
        best = np.array([[[min(seen[:n]) for n in CHECKPOINTS] for seen in own] for own in runs])
        shares = (np.array([min(space.times) for space in spaces])[:, None, None] / best).mean(1)
        means, each = "".join(f"{x:7.3f}" for x in shares.mean(0)), " ".join(f"{x:.2f}" for x in shares[:, 1])
        print(f"{name:14}{means}   {each}", flush=True)
    print("spaces:", ", ".join(f"{space.name} ({len(space.times)})" for space in spaces))


def record(workload: str, name: str, folder: Path, device: str, layout: str, seconds: float | None) -> None:
    """Measures a space whole. With `seconds` it does so in pieces: run it again until it writes the file."""
    problem = read_workload(workload, layout=layout, only=[name]).problems[0]
    hardware, tables = open_device(device).hardware, folder / "tables"
    kw.tune([problem], device, tables=tables, preset="exhaustive", budget=seconds, sampler="random")
    candidates = TemplateSpace(problem, hardware)
    measured = {trial.digest: trial.time for trial in read_history(tables, hardware, problem.to_dict())}
    candidates.extend(math.inf)
    sources = {variant: candidates.kernel(variant).digest for variant in candidates.listed}
    if missing := len(set(sources.values()) - measured.keys()):
        sys.exit(f"{missing} of {len(set(sources.values()))} distinct kernels are still to be measured; run it again")
    starts = {variant: order for order, variant in enumerate(candidates.warm_starts(Lookup(hardware, [])), 1)}
    rows = []
    for variant, cost in candidates.listed.items():
        took = measured[sources[variant]]
        notes = {
            "estimate_ms": cost * 1e3,
            "warm_start": starts.get(variant),
            "time_ms": took * 1e3 if took else "failed",
        }
        rows.append({**as_config(variant), **notes})
    with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(itertools.chain.from_iterable(rows))))
        writer.writeheader()
        writer.writerows(rows)
    print(f"wrote {len(rows)} variants to {file.name}")


def latency() -> None:
    """The time from one measurement's end to the next one's start, Optuna's share included."""
    axes = {"x": range(1, 11), "y": range(1, 11), "unroll": (1, 2, 4, 8, 16), "width": (1, 2, 4, 8), "kind": "abcde"}
    points = itertools.product(*axes.values(), (False, True))
    configs: list[dict[str, Any]] = [dict(zip([*axes, "cached"], point, strict=True)) for point in points]
    moments, rng = [time.perf_counter()], random.Random(0)

    def measure(config: dict[str, Any]) -> float:
        moments.append(time.perf_counter())
        return math.inf if config["x"] * config["y"] > 70 else float(abs(config["x"] - 6) + 1 + rng.random())

    search(configs, measure, trials=400)
    first, *gaps = (1e3 * (b - a) for a, b in itertools.pairwise(moments))
    print(f"{len(configs)} configurations: {first:.0f} ms to set up")
    for count in (50, 100, 400):
        usual, most = statistics.median(gaps[:count]), max(gaps[:count])
        print(f"over {count} trials a choice takes {usual:.1f} ms, and at most {most:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(required=True)
    mode = modes.add_parser("replay")
    mode.add_argument("folder", type=Path)
    mode.add_argument("--seeds", type=int, default=20)
    mode.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES)[:-1])
    mode.set_defaults(run=replay)
    mode = modes.add_parser("record")
    mode.add_argument("workload")
    mode.add_argument("name")
    mode.add_argument("folder", type=Path)
    mode.add_argument("--device", default="cpu")
    mode.add_argument("--layout", default="nhwc")
    mode.add_argument("--seconds", type=float)
    mode.set_defaults(run=record)
    modes.add_parser("latency").set_defaults(run=latency)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)


if __name__ == "__main__":
    main()
