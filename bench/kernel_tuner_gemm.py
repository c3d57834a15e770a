"""Tunes the example GEMM with kernelwright and with Kernel Tuner, in equal wall time, and races the winners.

    python -m bench.kernel_tuner_gemm [--seconds 15] [--seeds 5] [--size 2048] [--strategy hybrid_vndx]

Each search runs in a new process, with the drivers' caches off. Ours checks each result against NumPy, and Kernel
Tuner none. It may overrun its limit by one slow build, so ours gets the time that it really took. A seed also
shuffles each parameter's values, which changes the variant that we start from.
The winners are built, checked and timed in alternation through PyOpenCL, without either tuner.
"""

import argparse
import multiprocessing
import os
import random
import re
import statistics
import tempfile
import time
import tomllib
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kernelwright as kw
from kernelwright.backends.opencl_devices import cl, list_devices, select_device

FOLDER = Path(__file__).parent.parent / "examples" / "own_kernels" / "plain"
(GEMM,) = tomllib.loads((FOLDER / "gemm.toml").read_text())["kernel"]
SOURCE = FOLDER / GEMM["source"]
COLD = {"CUDA_CACHE_DISABLE": "1", "POCL_KERNEL_CACHE": "0", "PYOPENCL_NO_CACHE": "1"}
# Two times this close are level.
MARGIN = 0.01
# The seconds by which our call outlasts its budget, to set up and to stop its workers.
OVERRUN = 2


class Search(NamedTuple):
    params: dict[str, int]
    trials: int
    seconds: float


def parameters(seed: int) -> dict[str, list[int]]:
    rng = random.Random(seed)
    return {name: rng.sample(values, len(values)) for name, values in GEMM["parameters"].items()}


def operands(size: int) -> list[Any]:
    a, b, c = np.random.default_rng(0).random((3, size, size), np.float32) - 0.5
    return [*[np.int32(size)] * 3, np.float32(1.5), a, b, np.float32(0.5), c]


def ours(seed: int, size: int, seconds: float) -> Search:
    tune, arguments = kw.tune_kernel, GEMM["arguments"] | dict.fromkeys("mnk", size)
    options = {key: GEMM[key] for key in ("launch", "restrictions", "flops")}
    options["expected"] = lambda m, n, k, alpha, a, b, beta, c: alpha * (a @ b) + beta * c
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNELWRIGHT_CACHE"], start = f"{folder}/cache", time.monotonic()
        result = tune(SOURCE, "gemm", arguments, parameters(seed), budget=seconds, tables=f"{folder}/tables", **options)
        assert result.variant
        return Search(dict(result.variant.params), result.trials, time.monotonic() - start)


def theirs(seed: int, size: int, seconds: float, strategy: str) -> Search:
    warnings.simplefilter("ignore")
    tune, device = import_module("kernel_tuner").tune_kernel, select_device("", list_devices())
    arguments, start = operands(size), time.monotonic()
    results, _ = tune(
        "gemm",
        SOURCE.read_text(),
        (size, size),
        arguments,
        parameters(seed),
        grid_div_x=["TILE_N"],
        grid_div_y=["TILE_M"],
        block_size_names=["GROUP_N", "GROUP_M"],
        restrictions=[re.sub(r"\b[mnk]\b", str(size), text) for text in GEMM["restrictions"]],
        lang="OpenCL",
        platform=cl.get_platforms().index(device.platform),
        device=device.platform.get_devices().index(device),
        strategy=strategy,
        strategy_options={"time_limit": seconds, "max_fevals": 10_000},
        seed=seed,
        quiet=True,
    )
    best = min((row for row in results if isinstance(row.get("time"), float)), key=lambda row: row["time"])
    return Search({name: int(best[name]) for name in GEMM["parameters"]}, len(results), time.monotonic() - start)


def in_new_process(search: Callable[..., Search], *arguments: Any) -> Search:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(search, *arguments).result()


def race(searches: list[Search], size: int, rounds: int = 31) -> list[float]:
    """Each winner's median seconds, on the device's own clock."""
    context = cl.Context([select_device("", list_devices())])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    given, flags = operands(size), cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    alpha, a, b, beta, c = given[3:]
    expected, got, launches = alpha * (a @ b) + beta * c, np.empty_like(c), []
    arguments = [cl.Buffer(context, flags, hostbuf=value) if value.ndim else value for value in given]
    for p, _, _ in searches:
        kernel = cl.Program(context, SOURCE.read_text()).build([f"-D{name}={p[name]}" for name in p]).gemm
        grid = size // p["TILE_N"] * p["GROUP_N"], size // p["TILE_M"] * p["GROUP_M"]
        launches.append((kernel, grid, (p["GROUP_N"], p["GROUP_M"])))
        cl.enqueue_copy(queue, arguments[-1], c)
        kernel(queue, *launches[-1][1:], *arguments)
        cl.enqueue_copy(queue, got, arguments[-1])
        np.testing.assert_allclose(got, expected, atol=1e-2)
    events = [[kernel(queue, *sizes, *arguments) for kernel, *sizes in launches] for _ in range(rounds)]
    queue.finish()
    return [statistics.median(e.profile.end - e.profile.start for e in own) / 1e9 for own in zip(*events, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"seconds": 15.0, "seeds": 5, "size": 2048, "strategy": "hybrid_vndx"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options, wins = parser.parse_args(), 0
    os.environ.update(COLD)
    warnings.simplefilter("ignore", cl.CompilerWarning)
    print(f"{select_device('', list_devices()).name}, {options.size}³, against {options.strategy}")
    for seed in range(options.seeds):
        second = in_new_process(theirs, seed, options.size, options.seconds, options.strategy)
        first = in_new_process(ours, seed, options.size, second.seconds - OVERRUN)
        times = race([first, second], options.size)
        wins += first.params == second.params or times[0] <= times[1] * (1 + MARGIN)
        for name, (params, trials, wall), seconds in zip(("ours", "Kernel Tuner"), (first, second), times, strict=True):
            rate, values = 2 * options.size**3 / seconds / 1e9, " ".join(f"{k}={v}" for k, v in params.items())
            print(
                f"seed {seed} {name:12} {trials:4} trials in {wall:4.1f} s: {rate:6.0f} GFLOP/s  {values}", flush=True
            )
    print(f"Ours is at least as fast, within {MARGIN:.0%}, in {wins} of {options.seeds} seeds")


if __name__ == "__main__":
    main()
