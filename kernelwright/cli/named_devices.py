"""Resolves --device for `export` and `precompile`, where it may name a present device, a stored table or a profile."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from kernelwright.backends import BACKENDS, backend_for, backend_of, open_device
from kernelwright.backends.cpu import MAX_THREADS
from kernelwright.cli import options
from kernelwright.errors import InputError, suggestion
from kernelwright.files import tables_folder
from kernelwright.gen.target import MOBILE_FAMILIES, PROFILES
from kernelwright.ops import fields
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import SHIPPED, Hardware, Table, read_folder, read_table
from kernelwright.workloads import Workload

DevicesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--device",
        metavar="D",
        help="A device that is present (cpu, the default, or opencl...), a stored table (its file, or a part of "
        f"its name), or a profile: {', '.join(PROFILES)}. Repeatable.",
    ),
]


def named_devices(specs: Sequence[str], folder: Path | None, threads: int | None) -> dict[str, Lookup]:
    """Returns a table lookup for each distinct device, by the text that named the device."""
    if folder is not None:
        options.existing_tables(folder)  # refuses a folder that is not there
    own = read_folder(tables_folder(folder))
    lookups: dict[str, Lookup] = {}
    for spec in map(str.strip, specs):
        hardware, first = _resolve(spec, own | read_folder(SHIPPED))
        if threads is not None and _takes_threads(hardware):
            cores = fields.integer("--threads", threads, 1, MAX_THREADS)
            hardware = hardware.with_target(dataclasses.replace(hardware.target, cores=cores))
        if all(hardware.identity != other.hardware.identity for other in lookups.values()):
            lookups[spec] = Lookup(hardware, [*first, *own.values()], shipped=True)
    if threads is not None and not any(_takes_threads(lookup.hardware) for lookup in lookups.values()):
        raise InputError("--threads is for C kernels; a GPU or an OpenCL driver chooses its own")
    return lookups


def _takes_threads(hardware: Hardware) -> bool:
    return "threads" in backend_for(hardware.target.language).options


def usual_device(work: Workload) -> str:
    return backend_for(work.language).name


def _resolve(spec: str, stored: dict[Path, Table]) -> tuple[Hardware, list[Table]]:
    """Returns the device. If `spec` is a table's file, it also returns that table, which takes precedence."""
    word = spec.lower()
    if backend_of(spec):
        return open_device(spec).hardware, []
    # A family's profile is also a part of its devices' names, so it gives way to the table of one such device.
    if word in PROFILES and (word not in MOBILE_FAMILIES or len(_devices(_named(word, stored))) != 1):
        return Hardware(word, PROFILES[word]), []
    if Path(spec).expanduser().is_file():
        table = read_table(Path(spec).expanduser())
        return table.hardware, [table]
    named = _named(word, stored)
    if not word or not named:
        known = [*(backend.name for backend in BACKENDS), *PROFILES, *(path.stem for path in stored)]
        raise InputError(f"--device {spec!r} is no device, profile or stored table; {suggestion(spec, known)}")
    if len(devices := _devices(named)) != 1:
        raise InputError(f"--device {spec!r} fits several tables; name one of {', '.join(p.stem for p in named)}")
    return devices[0], []


def _named(word: str, stored: dict[Path, Table]) -> dict[Path, Table]:
    """The tables whose file has this name, or else whose device has, or else that have it as a part of either."""
    named = {path: table for path, table in stored.items() if word in (path.name.lower(), path.stem.lower())}
    named = named or {path: table for path, table in stored.items() if word == table.hardware.name.lower()}
    return named or {p: t for p, t in stored.items() if word in p.stem.lower() or word in t.hardware.name.lower()}


def _devices(tables: dict[Path, Table]) -> list[Hardware]:
    """Each once, as its first table describes it. A table under a device's former name is no further device."""
    found = {table.hardware.identity: table.hardware for table in reversed(tables.values())}.values()
    return [one for one in found if not any(other.owns(one) for other in found if other is not one)]
