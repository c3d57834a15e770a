"""kernelwright export"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelwright.backends import open_device
from kernelwright.backends.compiler import FLAGS
from kernelwright.backends.cpu import MAX_THREADS
from kernelwright.cli import figures, options, terminal
from kernelwright.errors import InputError, suggestion
from kernelwright.gen.target import PROFILES
from kernelwright.ops import fields
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import SHIPPED, Hardware, Table, read_folder, read_table

if TYPE_CHECKING:
    from kernelwright.gen.export.library import Device, Library

_ORIGINS = {
    "nearest": "the variant of the nearest tuned problem",
    "similar": "a variant from a similar device",
    "default": "the default variant",
}


def export(
    workload: options.WorkloadArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    device: Annotated[
        list[str] | None,
        typer.Option(
            metavar="D",
            help="A device that is present (cpu, the default, or opencl...), a stored table (its file, or a part of "
            f"its name), or a profile: {', '.join(PROFILES)}. Repeatable.",
        ),
    ] = None,
    prefix: Annotated[str, typer.Option(metavar="NAME", help="Starts every C name, and the library's.")] = "kw",
    fallback: Annotated[bool, typer.Option(help="Add kernels that run on any other device.")] = True,
    tables: options.TablesOption = None,
    threads: options.ThreadsOption = None,
    layout: options.LayoutOption = None,
    dtype: options.DtypeOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
) -> None:
    """Write a C project with the tuned kernels, which needs no Python. `make check` builds and tests it."""
    from kernelwright.gen.export.library import Library, by_name
    from kernelwright.gen.export.project import checked_prefix, project_files, write_project

    prefix, out = checked_prefix(prefix), options.output_folder(out)
    devices = export_devices(device or ["cpu"], tables, threads, fallback)
    work = options.open_workload(workload, layout, dtype, only, shape)
    library = Library(by_name(work.problems), devices)
    write_project(out, project_files(library, prefix, FLAGS))
    _summarize(library)
    terminal.say(f"Wrote {out}. There, `make` builds the library and `make check` tests it.")


def export_devices(specs: Sequence[str], folder: Path | None, threads: int | None, fallback: bool) -> list["Device"]:
    """What the --device options stand for, each with its view of the tables."""
    from kernelwright.gen.export import library

    options.existing_tables(folder)
    stored = read_folder(options.tables_folder(folder)) | read_folder(SHIPPED)
    devices = {}
    for spec in specs:
        hardware, first = _resolve(spec.strip(), stored, threads)
        lookup = Lookup(hardware, [*first, *stored.values()])
        devices.setdefault(hardware.identity, library.Device(hardware.name, hardware.target, lookup.choose))
    profiles = {device.target.profile for device in devices.values()}
    languages = dict.fromkeys(device.target.language for device in devices.values())
    if threads is not None and "c" not in languages:
        raise InputError("--threads is for C kernels; an OpenCL driver chooses its own")
    wanted = [name for name in languages if fallback and not (name == "c" and "portable" in profiles)]
    return [*devices.values(), *map(library.fallback, wanted)]


def _resolve(spec: str, stored: dict[Path, Table], threads: int | None) -> tuple[Hardware, list[Table]]:
    """The device, and a table that was named by its file and so comes before all others."""
    word = spec.lower()
    if word == "cpu" or word.partition(":")[0] == "opencl":
        return open_device(spec, threads=threads if word == "cpu" else None).hardware, []
    if word in PROFILES:
        target = PROFILES[word]
        if threads is not None and target.language == "c":
            target = dataclasses.replace(target, cores=fields.integer("--threads", threads, 1, MAX_THREADS))
        return Hardware(word, target), []
    if Path(spec).expanduser().is_file():
        table = read_table(Path(spec).expanduser())
        return table.hardware, [table]
    named = {path: table for path, table in stored.items() if word in (path.name.lower(), path.stem.lower())}
    named = named or {p: t for p, t in stored.items() if word in p.stem.lower() or word in t.hardware.name.lower()}
    if not word or not named:
        known = ["cpu", "opencl", *PROFILES, *(path.stem for path in stored)]
        raise InputError(f"--device {spec!r} is no device, profile or stored table; {suggestion(spec, known)}")
    if len({table.hardware.identity for table in named.values()}) > 1:
        raise InputError(f"--device {spec!r} fits several tables; name one of {', '.join(p.stem for p in named)}")
    return next(iter(named.values())).hardware, []


def _summarize(library: "Library") -> None:
    for device in library.devices:
        rows, untuned = [], defaultdict(list)
        for entry in library.entries:
            build = next((build for build in entry.builds if build.device is device), None)
            if build is None:
                terminal.notice(f"{entry.name} has no kernel for {device.target.profile} devices")
                continue
            rows.append([entry.name, figures.form(entry.problem.to_dict()), build.origin, str(build.variant)])
            untuned[build.origin].append(entry.name)
        if device.fallback:
            continue
        title = str(Hardware(device.name, device.target))
        terminal.table(["Kernel", "Data", "Origin", "Variant"], rows, title)
        for origin, what in _ORIGINS.items():
            if names := untuned[origin]:
                terminal.notice(f"not tuned for {title}, so exported with {what}: {', '.join(names)}")
