"""kernelwright export"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelwright.backends import backend_for
from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import FLAGS
from kernelwright.cli import formatting, options, terminal
from kernelwright.cli.named_devices import DevicesOption, named_devices, usual_device
from kernelwright.gen.kernel import CompiledCode, Kernel
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.tuned.table import Hardware

if TYPE_CHECKING:
    from kernelwright.gen.export.library import Device, Library

_MOST_NAMED = 8
_ORIGINS = {
    "nearest": "the variant of the nearest tuned problem",
    "similar": "a variant from a similar device",
    "default": "the default variant",
}


def export(
    workload: options.WorkloadArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    device: DevicesOption = None,
    prefix: Annotated[str, typer.Option(metavar="NAME", help="Starts every C name, and the library's.")] = "kw",
    no_fallback: Annotated[
        bool, typer.Option("--no-fallback", help="Leave out the kernels that run on any device.")
    ] = False,
    tables: options.TablesOption = None,
    threads: options.ThreadsOption = None,
    layout: options.LayoutOption = None,
    dtype: options.DtypeOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
    precision: options.PrecisionOption = None,
    tolerance: options.ToleranceOption = None,
) -> None:
    """Write a C project with the tuned kernels, which needs no Python. `make check` builds and tests it."""
    from kernelwright.gen.export.library import Library, by_name
    from kernelwright.gen.export.project import checked_prefix, project_files, write_project
    from kernelwright.runtime.baseline import with_reference

    prefix, out = checked_prefix(prefix), options.output_folder(out)
    chosen = options.precisions(
        workload, dtype, precision, tolerance, lambda: named_devices(device or ["cpu"], tables, threads).values()
    )
    work = options.open_workload(workload, layout, chosen, only, shape)
    devices = export_devices(device or [usual_device(work)], tables, threads, not no_fallback)
    whole = work.model and not (work.model.skipped or only)
    # The first device's choices shape the network, of which there is one for all devices.
    lookup = next(iter(named_devices(device or [usual_device(work)], tables, threads).values()))
    targets = [each.target for each in devices]
    if whole:
        from kernelwright.model.export import model_project

        library, files = model_project(work.model.network_for(lookup, layout, targets), devices, prefix, FLAGS)
    else:
        work = work.for_device(lookup, not layout, targets)
        if work.model:
            terminal.notice(
                "some layers are left out, so the project has the others' kernels but no function for the model"
            )
        library = Library(by_name([with_reference(problem) for problem in _with_fixed_sizes(work.problems)]), devices)
        files = project_files(library, prefix, FLAGS)
    write_project(out, files)
    _summarize(library)
    if whole and any(problem.has_open_sizes for problem in work.problems):
        terminal.say("The model has open sizes: reshape it before its first run.")
    terminal.say(f"Wrote {out}. There, `make` builds the library and `make check` tests it.")


def _with_fixed_sizes(problems: Sequence[Problem]) -> list[Problem]:
    """A kernel on its own has no reshape step in C."""
    if sizes := {f"{name} {value}": None for problem in problems for name, value in problem.size_symbols.items()}:
        terminal.notice(
            "only a whole model can keep open sizes in C, so these kernels are fixed at the typical sizes "
            f"({', '.join(sizes)}); for others, give fixed sizes in --shape or in the workload"
        )
    return [problem.at_typical_sizes for problem in problems]


def export_devices(specs: Sequence[str], folder: Path | None, threads: int | None, fallback: bool) -> list["Device"]:
    """The devices that the --device options name, followed by the fallback devices."""
    from kernelwright.gen.export import library

    lookups = named_devices(specs, folder, threads)
    devices = [library.Device(each.hardware.name, each.hardware.target, each.choose) for each in lookups.values()]
    profiles = {device.target.profile for device in devices}
    languages = dict.fromkeys(device.target.language for device in devices)
    wanted = [name for name in languages if fallback and not (name == "c" and "portable" in profiles)]
    return [replace(device, compile=_exported_code) for device in (*devices, *map(library.fallback, wanted))]


def _exported_code(target: Target, kernel: Kernel) -> CompiledCode | None:
    backend = backend_for(target.language)
    return backend.load().exported_code(target, kernel, Cache()) if backend.compiles_exports else None


def _summarize(library: "Library") -> None:
    for device in library.devices:
        rows, untuned = [], defaultdict(list)
        for entry in library.entries:
            build = next((build for build in entry.builds if build.device is device), None)
            if build is None:
                if device in library.named_devices:
                    terminal.notice(f"{entry.name} has no kernel for {device.target.profile} devices")
                continue
            rows.append([entry.name, formatting.form(entry.problem.to_dict()), build.origin, str(build.variant)])
            untuned[build.origin].append(entry.name)
        if device.fallback:
            continue
        title = str(Hardware(device.name, device.target))
        terminal.table(["Kernel", "Data", "Origin", "Variant"], rows, title)
        for origin, what in _ORIGINS.items():
            if names := untuned[origin]:
                more = f" and {len(names) - _MOST_NAMED} more, as listed above" if len(names) > _MOST_NAMED else ""
                terminal.notice(
                    f"not tuned for {title}, so exported with {what}: {', '.join(names[:_MOST_NAMED])}{more}"
                )
