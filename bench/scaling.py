"""How time and memory grow when a workload's images have ten times their pixels."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelwright as kw
from bench.table import figure, geometric_mean, markdown, ratio
from bench.threaded_copy import threaded_copy
from bench.timing import interleave
from kernelwright.workloads import read_workload


def tenfold(problem: Any) -> Any:
    n, c, h, w = problem.input
    rows, columns = (1, 10) if h == 1 else (2, 5)
    size = {"size": (problem.size[0] * rows, problem.size[1] * columns)} if getattr(problem, "size", None) else {}
    return problem.replace(input=(n, c, h * rows, w * columns), **size)


def prepared(runtime: kw.Runtime, problem: Any) -> tuple[Callable[[], object], int, int]:
    """A call, its scratch, and all the bytes that it holds: arrays, packed weights and scratch."""
    rng = np.random.default_rng(0)
    plan = runtime.plan(problem, **problem.sample_operands(rng))
    inputs = list(map(runtime.to_device, problem.sample_inputs(rng)))
    out = plan(*inputs)
    held = sum(
        buffer.nbytes for buffer in plan._sequence.steps[0].program.kernel.with_role("input", "output", "packed")
    )
    return lambda: plan(*inputs, out=out), plan.scratch_bytes, held + plan.scratch_bytes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("workload", nargs="?", default="decoders")
    parser.add_argument("--tables", metavar="DIR")
    parser.add_argument("--layout")
    parser.add_argument("--only", action="append", default=[], metavar="PATTERN")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    runtime, rows, growths = kw.Runtime("cpu", tables=options.tables), [], []
    for problem in read_workload(options.workload, layout=options.layout, only=options.only).problems:
        sizes = problem, tenfold(problem)
        calls, scratch, memory = zip(*(prepared(runtime, one) for one in sizes), strict=True)
        # Data that leaves the caches slows down by more than its size: a plain copy shows by how much.
        copies = [threaded_copy(one.bytes_moved, runtime._device.target.cores) for one in sizes]
        small, large, small_copy, large_copy = interleave(dict(enumerate([*calls, *copies])), options.rounds).values()
        growths.append((large / small, large_copy / small_copy, memory[1] / memory[0]))
        cells = [figure(small, 1e3), figure(large, 1e3), *map(ratio, growths[-1])]
        rows.append([problem.label, *cells, " to ".join(figure(size, 1e-3) for size in scratch)])
    means = [ratio(geometric_mean(column)) for column in zip(*growths, strict=True)]
    header = ["Row", "ms", "Tenfold, ms", "Time", "A copy's time", "Memory", "Scratch, kB"]
    print(f"{runtime._device.hardware}\n\n{markdown(header, [*rows, ['Geometric mean', '', '', *means, '']])}")


if __name__ == "__main__":
    main()
