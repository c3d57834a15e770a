"""kernelwright precompile"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kernelwright.backends import compiler
from kernelwright.backends.cache import Cache
from kernelwright.backends.threads import OPENMP, threads_source
from kernelwright.cli import options, terminal
from kernelwright.cli.named_devices import DevicesOption, is_present, named_devices, usual_device
from kernelwright.errors import BuildError, DeviceError, InputError
from kernelwright.gen.target import Target
from kernelwright.runtime import Runtime
from kernelwright.runtime.kernels import cached_choice, cached_kernel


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
) -> None:
    """Fill a cache with a workload's binaries, for a quick first start or a machine that has no compiler."""
    cache = Cache(out and options.output_folder(out))
    cache.folder.mkdir(parents=True, exist_ok=True)
    work = options.open_workload(workload, layout, dtype, only, shape)
    lookups, problems = named_devices(device or [usual_device(work)], tables, threads), dict.fromkeys(work.problems)
    for spec, lookup in lookups.items():
        target = lookup.hardware.target
        if target.language == "c":
            machine = _machine(target)
            kernels = [
                cached_kernel(problem, target, cached_choice(problem, lookup, cache).variant, cache)
                for problem in problems
            ]
            # The serial library serves where the other machine has no OpenMP runtime.
            for source, flags in [(threads_source(), ()), *((kernel.body, kernel.flags) for kernel in kernels)]:
                compiler.precompile(source, flags, cache, machine)
            with suppress(BuildError):
                compiler.precompile(threads_source(), OPENMP, cache, machine)
        elif is_present(spec):
            runtime = Runtime(spec, tables=tables)
            runtime._cache = cache
            for problem in problems:
                runtime._program(problem)
        else:
            raise InputError(f"only its driver can build for {spec!r}; run this there, with --device opencl")
        if cache.failure:
            raise DeviceError(f"cannot write the cache {cache.folder}: {cache.failure}")
        terminal.say(f"Built {len(problems)} for {lookup.hardware}")
    terminal.say(f"The cache is {cache.folder}; KERNELWRIGHT_CACHE names a copy of it to the runtime.")


def _machine(target: Target) -> str:
    from kernelwright.gen.export.library import architecture_of

    needed, machine = architecture_of(target), compiler.compiler_machine()
    if needed not in ("", machine):
        raise InputError(
            f"{target.profile} code needs a compiler for {needed}, but this one builds for {machine}; "
            f"name one in CC, such as {needed}-linux-gnu-gcc"
        )
    return machine
