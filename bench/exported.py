"""A workload's exported kernels beside the same plans in Python, and the size of the stripped library."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import kernelwright as kw
from bench.c_library import CLibrary
from bench.table import figure, geometric_mean, markdown, ratio
from bench.timing import interleave
from kernelwright.gen.export.library import by_name
from kernelwright.ops import Problem
from kernelwright.workloads import read_workload


def build(options: argparse.Namespace, folder: Path) -> Path:
    """The shared library as `export` and `make` give it, stripped."""
    given = {"--device": options.device, "--tables": options.tables, "--layout": options.layout}
    arguments = [f"{name}={value}" for name, value in given.items() if value] + [f"--only={o}" for o in options.only]
    library = "build/libkw_kernels.so"
    for command in (
        [sys.executable, "-m", "kernelwright", "export", options.workload, *arguments, "--out", str(folder)],
        ["make", "-s", f"-j{os.cpu_count()}", "-C", str(folder), library],
        ["strip", str(folder / library)],
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder / library


def times(runtime: kw.Runtime, library: CLibrary, name: str, problem: Problem, rounds: int) -> tuple[float, float]:
    """Of the plan and of the exported kernel, which must give the very same bits."""
    rng, device = np.random.default_rng(0), runtime._device
    inputs, operands = list(map(runtime.to_device, problem.sample_inputs(rng))), problem.sample_operands(rng)
    plan, outputs = runtime.plan(problem, **operands), [device.empty(t.shape, t.dtype) for t in problem.outputs]
    bind = library.bind if device.target.language == "c" else library.bind_opencl
    exported = bind(name, operands, inputs, outputs)

    exported()
    expected = plan(*inputs)
    for ours, theirs in zip(outputs, expected if isinstance(expected, tuple) else [expected], strict=True):
        if not np.array_equal(device.to_host(ours), device.to_host(theirs)):
            raise SystemExit(f"{name}: the exported kernel's result differs from the plan's")

    def in_python() -> None:
        plan(*inputs, out=outputs)
        runtime.finish()

    def in_c() -> None:
        exported()
        runtime.finish()

    measured = interleave({"python": in_python, "c": in_c}, rounds)
    return measured["python"], measured["c"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.exported", description=__doc__)
    parser.add_argument("workload", nargs="?", default="decoders")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tables", metavar="DIR")
    parser.add_argument("--layout")
    parser.add_argument("--only", action="append", default=[], metavar="PATTERN")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--out", type=Path, metavar="DIR", help="keeps the project, so that a next run builds less")
    options = parser.parse_args()
    problems = by_name(read_workload(options.workload, layout=options.layout, only=options.only).problems)
    runtime = kw.Runtime(options.device, tables=options.tables)
    with tempfile.TemporaryDirectory() as folder:
        path = build(options, options.out or Path(folder))
        size, library = path.stat().st_size, CLibrary(path.absolute())
    measured = {name: times(runtime, library, name, problem, options.rounds) for name, problem in problems.items()}
    rows = [[name, figure(plan, 1e3), figure(c, 1e3), ratio(c / plan)] for name, (plan, c) in measured.items()]
    mean = ["Geometric mean", "", "", ratio(geometric_mean(c / plan for plan, c in measured.values()))]
    print(f"{runtime._device.hardware}. The stripped library, with its fallback kernels: {size / 1e3:.0f} kB.\n")
    print(markdown(["Row", "Python, ms", "Exported, ms", "Exported over Python"], [*rows, mean]))


if __name__ == "__main__":
    main()
