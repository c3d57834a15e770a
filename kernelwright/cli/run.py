"""kernelwright run"""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from kernelwright.api.runtime import Runtime
from kernelwright.backends.cache import parse_bytes
from kernelwright.cli import models, options, terminal
from kernelwright.errors import InputError, suggestion
from kernelwright.files import atomic_file, tables_folder
from kernelwright.ops.dtypes import DTYPES, FLOATS, Array, is_finite
from kernelwright.ops.problem import LAYOUTS

if TYPE_CHECKING:
    from kernelwright.model.runner import Model


def run(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT.npy...", help="In the model's order, or each as NAME=FILE.")
    ],
    out: Annotated[Path, typer.Option(metavar="OUTPUT.npz", help="Gets each output under its name.")],
    device: options.DeviceOption = None,
    tables: options.TablesOption = None,
    threads: options.ThreadsOption = None,
    shape: options.ShapeOption = None,
    dtype: Annotated[str, typer.Option(metavar="f32|f16", help="Inside the network.")] = "f32",
    layout: Annotated[
        str | None, typer.Option(metavar="nchw|nhwc", help="Inside the network; by default the faster.")
    ] = None,
    memory_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Such as 2GB. An input that needs more runs in tiles.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each layer, for here and the report.")] = False,
) -> None:
    """Run an ONNX model on arrays in files. Open dimensions take the arrays' sizes."""
    from kernelwright.model.onnx_file import input_names
    from kernelwright.model.profiles import Profile

    model, out = model.expanduser(), options.output_file(out, ".npz")
    files = _files_by_input(inputs, input_names(model))
    arrays = {name: _read_array(path) for name, path in files.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    given = options.parse_shapes(shape)
    for name, own in shapes.items():
        sizes = given.get(name, own)
        if len(sizes) != len(own) or any(size not in (None, n) for size, n in zip(sizes, own, strict=True)):
            raise InputError(f"--shape gives {name!r} the shape {sizes}, but {files[name]} has {own}")
    options.existing_tables(tables)
    runtime = Runtime(device, tables=tables, threads=threads)
    if memory_limit is None:
        network = _load(runtime, model, given, shapes, dtype, layout)
    else:
        limit = parse_bytes("--memory-limit", memory_limit)
        network = runtime.load_model(model, shapes | given, dtype=dtype, layout=layout, memory_limit=limit)
    for tensor in network._ports.inputs:
        if tensor.dtype in FLOATS and arrays[tensor.name].dtype.kind == "f":  # NumPy saves doubles unless told
            arrays[tensor.name] = arrays[tensor.name].astype(DTYPES[tensor.dtype].numpy, copy=False)
    results = network(arrays)
    _write_archive(out, results)
    terminal.say(f"Wrote {', '.join(f'{name} {array.shape}' for name, array in results.items())} to {out}")
    _note_non_finite(network, arrays, results)
    if profile:
        models.show_profile(Profile.measure(model.name, network), tables_folder(tables))


def _load(
    runtime: Runtime,
    path: Path,
    given: Mapping[str, Sequence[int | None]],
    actual: Mapping[str, tuple[int, ...]],
    dtype: str,
    layout: str | None,
) -> "Model":
    """The model for arrays of the `actual` shapes. Open dimensions stay open, so that another size needs no build.

    Unless `given` leaves some open, they are fixed if the tables have entries for exactly these sizes, or if only
    the fixed network takes them, as when an input of length 1 is broadcast.
    """
    from kernelwright.model.runner import Model
    from kernelwright.model.workload import read_model
    from kernelwright.workloads.typical import values_of

    if any(None in sizes for sizes in given.values()):
        return runtime.load_model(path, given, dtype=dtype, layout=layout)
    lookup, fixed = runtime._lookup, None
    with suppress(InputError):  # if the fixed network is refused too, it gives the reason
        opened = read_model(path, given, dtype)
        network = opened.network(layout or opened.best_layout(lookup))
        network.at(values_of(network, actual))
        if not network.symbols:
            return Model(runtime, network)
        fixed, layouts = read_model(path, {**given, **actual}, dtype), [layout] if layout else LAYOUTS
        own = (problem for one in layouts for problem in set(fixed.problems(one)).difference(opened.problems(one)))
        if not any(map(lookup.measured, own)):
            return Model(runtime, network)
    fixed = fixed or read_model(path, {**given, **actual}, dtype)
    return Model(runtime, fixed.network(layout or fixed.best_layout(lookup)))


def _note_non_finite(model: "Model", inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    """In a narrow dtype it looks even if the outputs are finite, because a layer such as Sigmoid hides an overflow."""
    dtype, finite = DTYPES[model._network.dtype], all(map(is_finite, outputs.values()))
    if (finite and not dtype.is_narrow) or not (layer := model._first_non_finite(inputs)):
        return
    text = f"{layer.label} is the first layer whose output is not finite"
    if finite:
        text += "; later layers hide that, but the results may be wrong"
    if dtype.is_narrow:
        text += f". {dtype.name} holds no number above {np.finfo(dtype.numpy).max:.0f}; try --dtype {dtype.wide}"
    terminal.notice(text)


def _files_by_input(given: Sequence[str], names: Sequence[str]) -> dict[str, Path]:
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


def _read_array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read the input {path}: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not one array as numpy.save writes it: {error}") from None


def _write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes the format of numpy.savez. That function cannot store an array named "file", which is its own argument."""
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
