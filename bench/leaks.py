"""What many calls, and many plans made and dropped, add to the process: memory, files, mappings and threads."""

import argparse
import gc
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

import kernelwright as kw
from bench.table import markdown

TITLES = ["Resident kB", "Open files", "Mappings", "Threads", "Python objects", "OpenCL objects"]


def usage(runtime: kw.Runtime) -> list[int]:
    runtime.finish()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    # Every buffer, program and event holds a reference to its context.
    context = getattr(runtime._device, "context", None)
    return [
        pages * os.sysconf("SC_PAGE_SIZE") // 1000,
        len(os.listdir("/proc/self/fd")),
        Path("/proc/self/maps").read_text().count("\n"),
        len(os.listdir("/proc/self/task")),
        len(gc.get_objects()),
        context.reference_count if context else 0,
    ]


def growth(runtime: kw.Runtime, action: Callable[[], object], count: int, settling: int) -> list[int]:
    """Over `count` repeats, after `settling` others in which caches and allocators settle."""
    marks = []
    for repeats in (settling // 2, settling // 2, count):
        for number in range(repeats):
            action()
            if number % 100 == 0:  # commands that wait in a queue are no leak
                runtime.finish()
        marks.append(tuple(usage(runtime)))
    return [after - before for before, after in zip(marks[1], marks[2], strict=True)]


def measure(device: str, calls: int, plans: int) -> list[list[str]]:
    runtime = kw.Runtime(device)
    problem = kw.ConvTranspose(input=(1, 16, 8, 8), out_channels=16, kernel=4, stride=2, padding=1)
    weights, x = np.ones(problem.weights_shape, np.float32), np.ones(problem.input_shape, np.float32)
    # A problem that no other plan holds, so that on the CPU its library is loaded and unloaded each time.
    other = problem.replace(activation="relu")
    plan, resident = runtime.plan(problem, weights), runtime.to_device(x)
    out = plan(resident)
    actions = {
        f"{calls:,} calls with out": (lambda: plan(resident, out=out), calls, 1000),
        f"{calls:,} calls, NumPy in and out": (lambda: plan(x), calls, 1000),
        f"{plans:,} plans": (lambda: runtime.plan(other, weights)(x), plans, 100),
        f"{plans:,} plans, after {4 * plans:,}": (lambda: runtime.plan(other, weights)(x), plans, 3 * plans - 100),
    }
    return [[f"{device}: {name}", *(f"{n:+}" for n in growth(runtime, *action))] for name, action in actions.items()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.leaks", description=__doc__)
    parser.add_argument("--device", action="append", help="repeatable; by default cpu and opencl")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--plans", type=int, default=1000)
    options = parser.parse_args()
    devices = options.device or ["cpu", "opencl"]
    print(markdown(["Growth", *TITLES], [row for d in devices for row in measure(d, options.calls, options.plans)]))


if __name__ == "__main__":
    main()
