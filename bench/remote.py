"""Tuning through ssh to this same machine, beside a local run: the winners' times, and the time that a trial takes.

    python -m bench.remote [WORKLOAD] [--only NAME]... [--device cpu] [--trials 60] [--remote ssh://HOST]

Without --remote it starts an sshd of its own on loopback. Each run has its own empty tables and caches, and at most a
minute. Each problem's two winners are then raced in this process. It exits with 1 if, as a geometric mean, the remote
winners are over 5% slower, or if a remote trial takes over 1.5 times as long.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import kernelwright as kw
from bench.loopback_sshd import loopback_sshd
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.backends.device import Device
from kernelwright.gen.render import render
from kernelwright.tuner.check import Bench, Case
from kernelwright.tuner.results import Result
from kernelwright.tuner.timing import Race
from kernelwright.workloads import read_workload

MOST_SLOWER, MOST_LONGER = 1.05, 1.5


def tuned(folder: Path, remote: str | None, options: argparse.Namespace) -> tuple[list[Result], float]:
    """The results, and the run's seconds for each trial."""
    os.environ["KERNELWRIGHT_CACHE"], os.environ["POCL_CACHE_DIR"] = str(folder / "cache"), str(folder / "pocl")
    problems, start = read_workload(options.workload).only(options.only).problems, time.monotonic()
    results = kw.tune(
        problems, options.device, tables=folder / "tables", trials=options.trials, budget=60, remote=remote
    )
    return results, (time.monotonic() - start) / sum(result.trials for result in results)


def raced(device: Device, local: Result, remote: Result) -> tuple[float, float]:
    """The local winner's time, and the ratio of the remote winner's to it."""
    bench, timers = Bench(device, Case.draw(local.problem)), {}
    for result in (local, remote):
        if result.variant is None:
            raise SystemExit(f"{result.problem.label}: {result.error}")
        instance, fault = bench.check(device.build(render(result.problem, device.target, result.variant), Cache()))
        if fault:
            raise SystemExit(f"{result.problem.label}, {result.variant}: {fault}")
        timers[result.variant] = partial(instance.time, int(0.01 / instance.time()) + 1)
    race = Race(timers)
    race.run(time.monotonic() + 2)
    assert local.variant and remote.variant
    return race.time(local.variant), race.ratio(remote.variant, local.variant)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", default="demo")
    parser.add_argument("--only", action="append", default=[])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--remote", help="an address of this same machine")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder, address = Path(stack.enter_context(tempfile.TemporaryDirectory())), options.remote
        if not address:
            address, _, os.environ["PATH"] = stack.enter_context(loopback_sshd(folder))
        local, local_pace = tuned(folder / "local", None, options)
        remote, remote_pace = tuned(folder / "remote", address, options)
        device, ratios = open_device(options.device), []
        print(f"{device.hardware}\n{'Problem':24}{'Local winner':>14}{'Remote / local':>16}{'Trials':>10}")
        for ours, theirs in zip(local, remote, strict=True):
            if ours.hardware.identity != theirs.hardware.identity:
                raise SystemExit(f"{address} is {theirs.hardware}, but this machine is {ours.hardware}")
            seconds, ratio = raced(device, ours, theirs)
            ratios.append(ratio)
            print(f"{ours.problem.name:24}{seconds * 1e6:11.1f} µs{ratio:16.3f}{ours.trials:6},{theirs.trials:3}")
    slower, longer = statistics.geometric_mean(ratios), remote_pace / local_pace
    print(f"The remote winners take {slower:.3f} times as long; the worst, {max(ratios):.3f}.")
    print(f"A trial takes {local_pace * 1e3:.0f} ms locally, and {longer:.2f} times as long remotely.")
    return int(slower > MOST_SLOWER or longer > MOST_LONGER)


if __name__ == "__main__":
    sys.exit(main())
