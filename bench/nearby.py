"""Untuned shapes near tuned ones: the speed that the lookup gives them, as a share of their own tuned speed.

The workload must be tuned already, in the shipped tables or in --tables. Nothing is added to those.
"""

import argparse
import random
import tempfile
from typing import Any

import kernelwright as kw
from bench.cpu import fault, our_run, untuned_runtime
from bench.peers.layer import Layer
from bench.table import figure, geometric_mean, markdown, percent
from bench.timing import interleave
from kernelwright.workloads import read_workload


def near(problem: Any, rng: random.Random) -> Any:
    """With another image size, and half the time with other channel counts too."""
    n, c, h, w = problem.input
    h, w = (side if side == 1 else max(side + 1, round(side * rng.uniform(1.05, 1.4))) for side in (h, w))
    changes: dict[str, Any] = {}
    if getattr(problem, "groups", 0) == 1 and rng.random() < 0.5:
        c, changes["out_channels"] = (max(1, round(count * 0.75)) for count in (c, problem.out_channels))
    return problem.replace(input=(n, c, h, w), **changes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.nearby", description=__doc__)
    parser.add_argument("workload", nargs="?", default="decoders")
    parser.add_argument("--tables", metavar="DIR")
    parser.add_argument("--layout")
    parser.add_argument("--only", action="append", metavar="PATTERN", help="by default conv_transpose")
    parser.add_argument("--shapes", type=int, default=10)
    parser.add_argument("--budget", type=float, default=15, help="seconds of tuning for each shape")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    tuned = read_workload(options.workload, layout=options.layout, only=options.only or ["conv_transpose"]).problems
    problems = [near(problem, rng) for problem in rng.sample(list(tuned), min(options.shapes, len(tuned)))]
    with tempfile.TemporaryDirectory() as folder:
        kw.tune(problems, tables=folder, budget=options.budget * len(problems))
        runtimes = [kw.Runtime(tables=folder), kw.Runtime(tables=options.tables), untuned_runtime(None)]
    rows, shares = [], []
    for problem in problems:
        layer = Layer.draw(problem)
        runs, origins = zip(*(our_run(runtime, layer) for runtime in runtimes), strict=True)
        own, *others = interleave({position: run.call for position, run in enumerate(runs)}).values()
        if wrong := [found for run in runs if (found := fault(run, layer, exact=True))]:
            raise SystemExit(f"{problem.key}: {wrong[0]}")
        shares.append([own / time for time in others])
        shape = f"{'×'.join(map(str, problem.input))} to {problem.output[1]}"
        rows.append([problem.name, shape, figure(own, 1e3), *map(percent, shares[-1]), origins[1]])
    mean = ["Geometric mean", "", "", *(percent(geometric_mean(column)) for column in zip(*shares, strict=True)), ""]
    print(f"{runtimes[0]._device.hardware}; {options.budget:g} s of tuning a shape.\n")
    print(markdown(["Near", "Shape", "Tuned, ms", "Lookup", "No table", "Origin"], [*rows, mean]))


if __name__ == "__main__":
    main()
