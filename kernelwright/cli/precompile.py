"""kernelwright precompile"""

from pathlib import Path
from typing import Annotated

import typer

from kernelwright.backends import backend_for, backend_of, open_device
from kernelwright.backends.cache import Cache
from kernelwright.cli import options, terminal
from kernelwright.cli.named_devices import DevicesOption, named_devices, usual_device
from kernelwright.errors import DeviceError, InputError
from kernelwright.files import tables_folder
from kernelwright.runtime import KernelLoader
from kernelwright.runtime.kernels import cached_kernel, cached_ranges


def precompile(
    workload: options.WorkloadArgument,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The cache to fill; by default your own.")] = None,
    device: DevicesOption = None,
    tables: options.TablesOption = None,
    threads: options.ThreadsOption = None,
    layout: options.LayoutOption = None,
    dtype: options.DtypeOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
    precision: options.PrecisionOption = None,
    tolerance: options.ToleranceOption = None,
) -> None:
    """Fill a cache with a workload's binaries, for a quick first start or a machine that has no compiler."""
    cache = Cache(out and options.output_folder(out), pin=True)
    cache.folder.mkdir(parents=True, exist_ok=True)
    chosen = options.precisions(
        workload, dtype, precision, tolerance, lambda: named_devices(device or ["cpu"], tables, threads).values()
    )
    work = options.open_workload(workload, layout, chosen, only, shape)
    for spec, lookup in named_devices(device or [usual_device(work)], tables, threads).items():
        target, problems = lookup.hardware.target, dict.fromkeys(work.for_device(lookup).problems)
        backend = backend_for(target.language)
        if not backend.load().driver_builds:
            kernels = (
                cached_kernel(problem, target, choice.variant, cache)
                for problem in problems
                for _, choice in cached_ranges(problem, lookup, cache)
            )
            backend.load().precompile(target, kernels, cache)
        elif backend_of(spec):
            loader = KernelLoader(open_device(spec), tables_folder(tables), cache)
            for problem in problems:
                loader._programs(problem)
        else:
            raise InputError(f"only its driver can build for {spec!r}; run this there, with --device {backend.name}")
        if cache.failure:
            raise DeviceError(f"cannot write the cache {cache.folder}: {cache.failure}")
        terminal.say(f"Built {len(problems)} for {lookup.hardware}")
    terminal.say(f"The cache is {cache.folder}; KERNELWRIGHT_CACHE names a copy of it to the runtime.")
