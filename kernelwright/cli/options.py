"""Arguments that several commands take."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelwright.backends import BACKENDS, spec_forms
from kernelwright.cli import terminal
from kernelwright.errors import InputError
from kernelwright.files import tables_folder
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Table, read_folder
from kernelwright.workloads import BUILT_IN, Workload, read_workload
from kernelwright.workloads.toml_file import read_toml, run_script

# An --out with one of these asks for a table, an archive, a source, a library or a document, and not for a folder.
_FILE_SUFFIXES = (
    *(".json", ".zip", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".whl"),
    *(".c", ".cpp", ".h", ".cl", ".o", ".a", ".so", ".dll", ".dylib"),
    *(".html", ".csv", ".txt", ".pdf", ".png", ".jpg", ".npy", ".npz", ".wav"),
)

WorkloadArgument = Annotated[
    str,
    typer.Argument(
        metavar="WORKLOAD", help=f"A TOML file, an ONNX file, a generated folder, or one of: {', '.join(BUILT_IN)}."
    ),
]
DeviceOption = Annotated[
    str | None,
    typer.Option("--device", metavar="D", help=f"{spec_forms()}; by default {BACKENDS[0].name}."),
]
TablesOption = Annotated[
    Path | None,
    typer.Option("--tables", metavar="DIR", help="The folder of tables; by default KERNELWRIGHT_TABLES or your own."),
]
LayoutOption = Annotated[
    str | None, typer.Option("--layout", metavar="nchw|nhwc|both", help="In place of the workload's layouts.")
]
DtypeOption = Annotated[
    str | None, typer.Option("--dtype", metavar="T", help="In place of the workload's dtypes: f32, f16, bf16, u8...")
]
ModelDtypeOption = Annotated[str, typer.Option("--dtype", metavar="f32|f16|bf16", help="Inside the network.")]
PrecisionOption = Annotated[
    str | None,
    typer.Option("--precision", metavar="tf32|half", help="Allows a model TF32 products in f32, or f16 sums in f16."),
]
ToleranceOption = Annotated[
    float | None,
    typer.Option("--tolerance", metavar="E", help="Use the precisions that `tune --tolerance E` chose for a model."),
]
ModelLayoutOption = Annotated[
    str | None, typer.Option("--layout", metavar="nchw|nhwc", help="Inside the network; by default the faster.")
]
FallbackOption = Annotated[
    str | None,
    typer.Option("--fallback", metavar="onnxruntime", help="The engine for a model's nodes that kernelwright lacks."),
]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="NAME", help="Only problems of this name or operator. Takes * and ?; repeatable."),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=SIZES", help="A model's input, as in x=1,3,256,256 or x=1,3,any,any. Repeatable."
    ),
]
TypicalOption = Annotated[
    list[str] | None,
    typer.Option(
        "--typical", metavar="NAME=SIZES", help="A size to tune open dimensions for, as in x=1,3,480,640. Repeatable."
    ),
]
KernelsOption = Annotated[
    list[Path] | None,
    typer.Option("--kernels", metavar="FILE", help="A Python file that defines your own kernels. Repeatable."),
]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", metavar="N", help="Threads on the device cpu; by default one for each core.")
]

_OPEN = ("any", "none", "?", "-1")  # the others are how Python and model viewers write an open size


def _named_shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    """The name and the sizes in "x=1,3,any,any", with None for `any`. It has no sizes if the text is malformed."""
    name, _, rest = text.rpartition("=")
    sizes = re.split(r"\s*[,x×]\s*", rest.strip(" ()[]").lower())
    if not name or not all(size in _OPEN or (size.isdecimal() and int(size)) for size in sizes):
        return name, ()
    return name.strip(), tuple(None if size in _OPEN else int(size) for size in sizes)


def parse_shapes(given: Sequence[str] | None) -> dict[str, tuple[int | None, ...]]:
    shapes: dict[str, tuple[int | None, ...]] = {}
    for text in given or ():
        name, shape = _named_shape(text)
        if not shape:
            raise InputError(
                f"--shape {text!r} must be an input's name and its positive sizes, as in x=1,3,256,256; "
                "`any` leaves a size open"
            )
        if shapes.setdefault(name, shape) != shape:
            raise InputError(f"--shape gives {name!r} two different shapes")
    return shapes


def parse_typical(given: Sequence[str] | None) -> dict[str, list[tuple[int, ...]]]:
    """Each input's typical shapes, in their order."""
    shapes: dict[str, list[tuple[int, ...]]] = {}
    for text in given or ():
        name, shape = _named_shape(text)
        if not shape or None in shape:
            raise InputError(f"--typical {text!r} must be an input's name and its positive sizes, as in x=1,3,480,640")
        shapes.setdefault(name, []).append(tuple(filter(None, shape)))
    return shapes


def model_file(source: str | Path, flag: str) -> Path:
    path = Path(source).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"{flag} is for ONNX models, and {source} is none")
    return path


def precisions(
    source: str | Path,
    dtype: str | None,
    precision: str | None,
    tolerance: float | None = None,
    lookups: Callable[[], Iterable[Lookup]] = tuple,
    fallback: str | None = None,
) -> Any:
    """What loaders take as a `dtype`: that itself, or a model's Precisions. `lookups` gives the devices' tables."""
    if precision is None and tolerance is None:
        return dtype
    from kernelwright.model.precisions import named_precisions
    from kernelwright.model.tolerance import checked_tolerance, stored_precisions

    path = source if isinstance(source, Path) else model_file(source, "--precision" if precision else "--tolerance")
    if tolerance is None:
        return named_precisions(dtype, precision)
    tolerance = checked_tolerance(tolerance, dtype, precision, fallback)
    first, *others = (stored_precisions(path, tolerance, lookup) for lookup in lookups())
    if any(other != first for other in others):
        raise InputError(f"the devices have different precisions for --tolerance {tolerance:g}; name one at a time")
    return first


def open_workload(
    source: str,
    layout: str | None = None,
    dtype: Any = None,
    only: Sequence[str] | None = None,
    shape: Sequence[str] | None = None,
    fallback: str | None = None,
) -> Workload:
    """Reads the workload, applies the options to it and prints its notices."""
    workload = read_workload(
        source, layout=layout, dtype=dtype, only=only or (), shapes=parse_shapes(shape), fallback=fallback
    )
    for text in workload.notices:
        terminal.notice(text)
    return workload


def load_kernels(scripts: Sequence[Path] | None) -> None:
    for script in scripts or ():
        # A workload may name further files.
        (read_toml if script.suffix.lower() == ".toml" else run_script)(script.expanduser())


def existing_tables(given: Path | None) -> list[Table]:
    """The tables of one folder. A folder that the user names must exist."""
    folder = tables_folder(given)
    if given is not None and not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the folder that holds the tables")
    return list(read_folder(folder).values())


def output_folder(given: Path) -> Path:
    """Checks the --out of a command that writes a folder."""
    folder = given.expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out must name a folder")
    if not folder.exists() and folder.suffix.lower() in _FILE_SUFFIXES:
        raise InputError(
            f"{folder} names a {folder.suffix} file, but this command writes a folder; "
            f"give --out a name such as {folder.with_name(folder.name.lstrip('.').partition('.')[0])}"
        )
    return folder


def output_file(given: Path, *suffixes: str) -> Path:
    """Checks the --out of a command that writes one file, whose format has these suffixes.

    Only a file of that format is replaced, so that a mistyped name destroys no table, model or workload.
    """
    path = given.expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder; --out must name a file, such as {path / f'out{suffixes[0]}'}")
    if path.exists() and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} is no {suffixes[0]} file and would be lost; give --out a file of its own")
    if path.suffix.lower() not in ("", *suffixes):
        raise InputError(
            f"{path} names a {path.suffix} file, but this command writes only {', '.join(suffixes)}; "
            f"give --out a name such as {path.with_suffix(suffixes[0])}"
        )
    return path
