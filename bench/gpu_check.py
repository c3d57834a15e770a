"""Checks OpenCL kernels against the reference on a real device, with poisoned outputs and guard bytes.

With no workload it draws random problems and random legal variants, taking the algorithms in turn. With one it
checks the variants of its problems, all of them unless --pairs asks for a sample. The exit status is 1 on any fault.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from importlib import import_module
from itertools import cycle, islice
from typing import NamedTuple

import kernelwright as kw
from bench.table import markdown
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen import registry
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.tuner.check import Bench, Case
from kernelwright.workloads import read_workload

# The algorithms that no CPU driver or emulator can run as they are.
GPU_ONLY = ("tensor",)
# A fault on a GPU ends its context. The worker then returns this for its other pairs, which go to a new one.
POSTPONED = "postponed"
_lost: list[bool] = []


class Pair(NamedTuple):
    problem: Problem
    variant: Variant


def random_pairs(target: Target, options: argparse.Namespace) -> Iterator[Pair]:
    drawing, rng = import_module("tests.support.problems"), random.Random(options.seed)
    paths = [path for path in drawing.registered("opencl") if not options.gpu_only or _is_gpu_only(path)]
    paths = [path for path in paths if drawing.draw_pair(rng, path, target)]
    for path in islice(cycle(paths), options.pairs or 1000):
        yield Pair(*drawing.draw_pair(rng, path, target))


def _is_gpu_only(path: str) -> bool:
    return registry.load(path).name in GPU_ONLY


def workload_pairs(target: Target, options: argparse.Namespace) -> list[Pair]:
    workload = read_workload(options.workload, layout=options.layout, dtype=options.dtype, only=options.only or ())
    pairs = [
        Pair(problem, variant)
        for problem in workload.problems
        for variant in VariantSpace(problem, target).all()
        if not options.gpu_only or variant.algorithm in GPU_ONLY
    ]
    if options.pairs and options.pairs < len(pairs):
        return [pairs[i] for i in sorted(random.Random(options.seed).sample(range(len(pairs)), options.pairs))]
    return pairs


@lru_cache(maxsize=1)
def _bench(spec: str, problem: Problem) -> Bench:
    return Bench(open_device(spec), Case.draw(problem))


def check(spec: str, folder: str, pair: Pair) -> str | None:
    """What is wrong, if anything. Runs in a worker."""
    if _lost:
        return POSTPONED
    try:
        bench = _bench(spec, pair.problem)
        kernel = render(pair.problem, bench.device.target, pair.variant)
        _, fault = bench.check(bench.device.build(kernel, Cache(folder)))
    except kw.Error as error:
        fault = " ".join(str(error).split())[:600]
        if isinstance(error, kw.DeviceError):
            _lost.append(True)
    if fault:
        _bench.cache_clear()  # its memory may be damaged
    return fault


def faults(spec: str, pairs: Sequence[Pair], workers: int) -> Iterator[tuple[Pair, str | None]]:
    with tempfile.TemporaryDirectory() as folder:
        while pairs:
            postponed = []
            with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
                for pair, fault in zip(pairs, pool.map(partial(check, spec, folder), pairs), strict=True):
                    if fault == POSTPONED:
                        postponed.append(pair)
                    else:
                        yield pair, fault
            pairs = postponed


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("workload", nargs="?")
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--pairs", type=int, help="of problem and variant; 1000 by default, or all of a workload's")
    parser.add_argument("--gpu-only", action="store_true", help="only the tensor-core variants")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=min(16, os.cpu_count() or 1))
    parser.add_argument("--only", action="append", metavar="PATTERN", help="a workload's rows; repeatable")
    parser.add_argument("--dtype", help="of a workload")
    parser.add_argument("--layout", help="of a workload: nchw, nhwc or both")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    device = open_device(options.device)
    pairs = list((workload_pairs if options.workload else random_pairs)(device.target, options))
    if not pairs:
        raise kw.InputError(f"{device.hardware.name} has no such variants")
    checked, failed = Counter[str](), Counter[str]()
    for (problem, variant), fault in faults(device.spec, pairs, options.workers):
        name = f"{problem.op}: {variant.algorithm}"
        checked[name] += 1
        if fault:
            failed[name] += 1
            print(f"{problem.key}\n  {variant}\n  {fault}", flush=True)
    print(f"{device.hardware}; {device.toolchain}.\n")
    lines = [[name, str(checked[name]), str(failed[name])] for name in sorted(checked)]
    print(markdown(["Algorithm", "Pairs", "Faults"], [*lines, ["All", str(checked.total()), str(failed.total())]]))
    return int(bool(failed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except kw.Error as error:
        sys.exit(str(error))
