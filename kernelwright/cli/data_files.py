"""The files that a model reads and writes: arrays, pictures and sounds, alone or in folders."""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import typer

from kernelwright.errors import InputError, suggestion
from kernelwright.files import atomic_file
from kernelwright.ops.dtypes import Array, is_floating

if TYPE_CHECKING:
    import onnx

    from kernelwright.cli.pictures import Pictures

PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")
ARCHIVE = ".npz"
SOUNDS = (".wav", ".flac", ".ogg", ".mp3")

PICTURE_PANEL = "Pictures"
RangeOption = Annotated[
    str,
    typer.Option(
        "--range", metavar="BLACK,WHITE", help="What pixels are scaled to, such as -1,1.", rich_help_panel=PICTURE_PANEL
    ),
]
MeanOption = Annotated[
    str, typer.Option("--mean", metavar="M[,M,M]", help="Subtracted after the scaling.", rich_help_panel=PICTURE_PANEL)
]
StdOption = Annotated[
    str, typer.Option("--std", metavar="S[,S,S]", help="Divided by after that.", rich_help_panel=PICTURE_PANEL)
]
BgrOption = Annotated[
    bool, typer.Option("--bgr", help="The model has blue first, as OpenCV does.", rich_help_panel=PICTURE_PANEL)
]
PadOption = Annotated[
    int,
    typer.Option(
        "--pad-to",
        metavar="N",
        min=1,
        max=4096,
        help="Pad the sides to multiples of N, and crop the result.",
        rich_help_panel=PICTURE_PANEL,
    ),
]


class Wanted(NamedTuple):
    """What a model takes as one input."""

    shape: Sequence[int | None] | None  # None if not even its rank is known
    dtype: Any  # NumPy's
    given: bool = False  # the shape is from --shape


@dataclass
class Sample:
    """The arrays for one call, and what writing its result needs to know of their files."""

    arrays: dict[str, Array] = field(default_factory=dict)
    shares: tuple[float, float] = (1, 1)  # of a picture's height and width, that are not padding
    rate: int | None = None  # of a sound


def wanted_inputs(model: "onnx.ModelProto", given: Mapping[str, Sequence[int | None]]) -> dict[str, Wanted]:
    """`given` has the shapes of --shape."""
    from kernelwright.model import onnx_file

    wanted = {}
    for value in onnx_file.graph_inputs(model.graph):
        shape = given.get(value.name, onnx_file.declared_shape(value))
        wanted[value.name] = Wanted(shape, onnx_file.numpy_dtype(value), value.name in given)
    return wanted


def fits(shape: Sequence[int], sizes: Sequence[int | None]) -> bool:
    return len(sizes) == len(shape) and all(size in (None, own) for size, own in zip(sizes, shape, strict=True))


def picture_settings(
    scale: str, mean: str, std: str, bgr: bool, multiple: int, out_range: str | None = None, classes: bool = False
) -> "Pictures":
    from kernelwright.cli.pictures import Pictures

    divisors = _numbers("--std", std)
    if 0 in divisors:
        raise InputError(f"--std {std!r} would divide by zero")
    output_range = (
        None if out_range == "auto" else _range("--out-range" if out_range else "--range", out_range or scale)
    )
    return Pictures(_range("--range", scale), _numbers("--mean", mean), divisors, output_range, bgr, multiple, classes)


def _numbers(flag: str, text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.strip(" ()[]").replace(",", " ").split()]
    except ValueError:
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(f"{flag} {text!r} must be numbers with commas between them, as in 0.485,0.456,0.406")
    return numbers


def _range(flag: str, text: str) -> list[float]:
    numbers = _numbers(flag, text)
    if len(numbers) != 2 or numbers[0] == numbers[1]:
        raise InputError(f"{flag} {text!r} must be the values of black and of white, as in 0,1 or -1,1 or 0,255")
    return numbers


def files_by_input(given: Sequence[str], names: Sequence[str]) -> dict[str, Path]:
    named, unnamed = {}, []
    for text in given:
        name, equals, path = text.partition("=")
        if not equals or Path(text).expanduser().exists():
            unnamed.append(text)
        elif name not in names:
            raise InputError(f"the model has no input {name!r}; {suggestion(name, names)}")
        else:
            named[name] = path
    rest = [name for name in names if name not in named]
    if len(given) != len(names) or len(rest) != len(unnamed):
        raise InputError(
            f"the model needs one file for each of its inputs ({', '.join(names)}), not {', '.join(given)}"
        )
    return {name: Path(path).expanduser() for name, path in (named | dict(zip(rest, unnamed, strict=True))).items()}


def calls_in_folders(files: Mapping[str, Path]) -> dict[str, dict[str, Path]]:
    """The files of each call, by their name without its suffix. An input that is no folder is the same in all."""
    folders = {name: _listed(path) for name, path in files.items() if path.is_dir()}
    stems = sorted({stem for listed in folders.values() for stem in listed})
    for name, listed in folders.items():
        if missing := [stem for stem in stems if stem not in listed]:
            raise InputError(f"{files[name]} has no file named {missing[0]}, as another input's folder has")
    return {stem: {**files, **{name: listed[stem] for name, listed in folders.items()}} for stem in stems}


def _listed(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_data = path.suffix.lower() in (*PICTURES, *SOUNDS, ".npy") and not path.name.startswith(".")
        if is_data and path.is_file() and files.setdefault(path.stem, path) != path:
            raise InputError(f"the results of {files[path.stem]} and {path.name} would have one name; rename one")
    if not files:
        raise InputError(f"{folder} has no pictures, sounds or .npy files")
    return files


def read(files: Mapping[str, Path], wanted: Mapping[str, Wanted], pictures: "Pictures") -> Sample:
    sample = Sample()
    for name, path in files.items():
        shape, dtype, is_given = wanted[name]
        if path.suffix.lower() in PICTURES:
            array, sample.shares = pictures.read(path, shape or (1, 3, None, None), dtype)
        elif path.suffix.lower() in SOUNDS:
            from kernelwright.cli import sounds

            array, sample.rate = sounds.read(path, shape or (1, None), dtype)
        else:
            array = _read_member(path, name, len(wanted) == 1) if path.suffix.lower() == ARCHIVE else _read_array(path)
            if is_floating(array.dtype) and is_floating(dtype):  # NumPy saves doubles unless told
                array = array.astype(dtype, copy=False)
        if is_given and shape and not fits(array.shape, shape):
            raise InputError(f"--shape gives {name!r} the shape {shape}, but {path} has {array.shape}")
        sample.arrays[name] = array
    return sample


def _read_member(path: Path, name: str, is_only_input: bool) -> Array:
    """The array of that name in a file of numpy.savez. For a model's only input, a lone array may have any name."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            if name not in members and not (is_only_input and len(members) == 1):
                raise InputError(f"{path} has no array {name!r}; it has {', '.join(members) or 'none'}")
            with archive.open(members.get(name) or archive.namelist()[0]) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read the input {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a file of arrays as numpy.savez writes it: {error}") from None


def _read_array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read the input {path}: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not one array as numpy.save writes it: {error}. "
            f"Pictures and sounds go by their suffixes: {' '.join(PICTURES + SOUNDS)}"
        ) from None


def write(path: Path, outputs: Mapping[str, Array], sample: Sample, pictures: "Pictures") -> dict[str, Array]:
    """Returns the outputs that it wrote: a picture or a sound holds only the first."""
    name, first = next(iter(outputs.items()))
    if path.suffix.lower() in PICTURES:
        pictures.write(path, first, sample.shares)
    elif path.suffix.lower() in SOUNDS:
        from kernelwright.cli import sounds

        assert sample.rate
        sounds.write(path, first, sample.rate)
    else:
        _write_archive(path, outputs)
        return dict(outputs)
    return {name: first}


def _write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes the format of numpy.savez. That function cannot store an array named "file", which is its own argument."""
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no name for bfloat16, so NumPy would read it back as raw bytes.
                np.lib.format.write_array(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
