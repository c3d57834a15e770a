"""kernelwright run"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelwright.api.runtime import Runtime
from kernelwright.backends.cache import parse_bytes
from kernelwright.cli import data_files, models, options, terminal
from kernelwright.cli.data_files import PICTURE_PANEL, PICTURES, SOUNDS
from kernelwright.errors import InputError, suggestion
from kernelwright.files import tables_folder
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, Array, is_finite
from kernelwright.ops.problem import LAYOUTS

if TYPE_CHECKING:
    from kernelwright.model.runner import Model

_OUTPUT_SUFFIXES = (".npz", *PICTURES, *SOUNDS[:2])


def run(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Pictures, sounds or .npy files, or folders of them. In the model's order, or each as NAME=FILE.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="OUTPUT", help="A picture, a sound, a .npz file for all outputs, or a folder.")
    ],
    device: options.DeviceOption = None,
    tables: options.TablesOption = None,
    threads: options.ThreadsOption = None,
    shape: options.ShapeOption = None,
    dtype: options.ModelDtypeOption = "f32",
    precision: options.PrecisionOption = None,
    tolerance: options.ToleranceOption = None,
    layout: options.ModelLayoutOption = None,
    memory_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Such as 2GB. An input that needs more runs in tiles.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each layer, for here and the report.")] = False,
    fallback: options.FallbackOption = None,
    pick: Annotated[
        str | None, typer.Option(metavar="NAME", help="The output to write; by default all, or else the first.")
    ] = None,
    file_format: Annotated[
        str | None, typer.Option("--format", metavar="SUFFIX", help="Of a folder's results: png, jpg, wav, npz...")
    ] = None,
    rate: Annotated[
        int | None, typer.Option(metavar="HZ", min=1, max=10**6, help="Of a written sound; by default the input's.")
    ] = None,
    scale: data_files.RangeOption = "0,1",
    mean: data_files.MeanOption = "0",
    std: data_files.StdOption = "1",
    bgr: data_files.BgrOption = False,
    pad_to: data_files.PadOption = 1,
    out_range: Annotated[
        str | None,
        typer.Option(
            metavar="BLACK,WHITE|auto", help="Of the output; by default --range.", rich_help_panel=PICTURE_PANEL
        ),
    ] = None,
    classes: Annotated[
        bool,
        typer.Option("--classes", help="Colour each pixel by its highest channel.", rich_help_panel=PICTURE_PANEL),
    ] = False,
) -> None:
    """Run an ONNX model on pictures, sounds or arrays. Open dimensions take the files' sizes."""
    from kernelwright.model.onnx_file import read_file
    from kernelwright.model.profiles import Profile

    model, given = model.expanduser(), options.parse_shapes(shape)
    pictures = data_files.picture_settings(scale, mean, std, bgr, pad_to, out_range, classes)
    wanted = data_files.wanted_inputs(read_file(model), given)
    files = data_files.files_by_input(inputs, list(wanted))
    calls = _calls(files, out, file_format)
    for path, own in calls.items():
        if path.suffix.lower() in SOUNDS and not (rate or any(file.suffix.lower() in SOUNDS for file in own.values())):
            raise InputError(
                f"an ONNX file has no sample rate; give that of {path.name} with --rate, as in --rate 22050"
            )
    options.existing_tables(tables)
    limit = None if memory_limit is None else parse_bytes("--memory-limit", memory_limit)
    runtime = Runtime(device, tables=tables, threads=threads)
    chosen = options.precisions(model, dtype, precision, tolerance, lambda: [runtime._lookup], fallback)
    model_for = _loader(runtime, model, given, chosen, layout, limit, fallback)
    one_file = not any(path.is_dir() for path in files.values())

    def call(path: Path) -> "Model":
        sample = data_files.read(calls[path], wanted, pictures)
        sample.rate = rate or sample.rate
        network = model_for({name: array.shape for name, array in sample.arrays.items()})
        if pick is not None and pick not in network.outputs:
            raise InputError(f"the model has no output {pick!r}; {suggestion(pick, network.outputs)}")
        results = network(sample.arrays)
        written = data_files.write(path, results if pick is None else {pick: results[pick]}, sample, pictures)
        if one_file:
            terminal.say(f"Wrote {', '.join(f'{name} {array.shape}' for name, array in written.items())} to {path}")
        if fallback is None:
            _note_non_finite(network, sample.arrays, results)
        return network

    network = call(*calls) if one_file else _call_each(call, list(calls))
    if profile:
        models.show_profile(Profile.measure(model.name, network), tables_folder(tables))


def _calls(files: Mapping[str, Path], out: Path, file_format: str | None) -> dict[Path, Mapping[str, Path]]:
    """The input files of each call, by the file that it writes."""
    folders = [name for name, path in files.items() if path.is_dir()]
    if file_format and not folders:
        raise InputError("--format is for a folder of inputs; the suffix of --out gives the format of one file")
    calls: dict[Path, Mapping[str, Path]] = {}
    if not folders:
        calls[options.output_file(out, *_OUTPUT_SUFFIXES)] = files
    else:
        folder, names = options.output_folder(out), [suffix[1:] for suffix in _OUTPUT_SUFFIXES]
        chosen = file_format and fields.choice("--format", file_format.lstrip("."), names)
        for stem, own in data_files.calls_in_folders(files).items():
            suffix = own[folders[0]].suffix.lower()
            alike = "png" if suffix in PICTURES else "wav" if suffix in SOUNDS else "npz"
            calls[folder / f"{stem}.{chosen or alike}"] = own
    read = {path.resolve() for own in calls.values() for path in own.values()}
    if lost := [path for path in calls if path.resolve() in read]:
        raise InputError(f"{lost[0]} is an input and would be lost; give --out a place of its own")
    return calls


def _call_each(call: Callable[[Path], "Model"], outputs: Sequence[Path]) -> "Model":
    """A file that fails does not stop the others. Returns the model of the last that did not."""
    network, causes = None, list[str]()
    with terminal.progress_bars() as bars:
        task = bars.add_task("Running", total=len(outputs), status="")
        for path in outputs:
            bars.update(task, status=path.stem)
            try:
                network = call(path)
            except InputError as error:
                if network is None and str(error) in causes:  # so the model or a flag is at fault, and not the file
                    raise
                causes.append(str(error))
                terminal.error(f"{path.stem}: {error}")
            bars.advance(task)
    terminal.say(f"Wrote {len(outputs) - len(causes)} of {len(outputs)} results to {outputs[0].parent}")
    if causes or network is None:
        raise typer.Exit(2)
    return network


def _loader(
    runtime: Runtime,
    path: Path,
    given: Mapping[str, Sequence[int | None]],
    dtype: Any,
    layout: str | None,
    limit: int | None,
    fallback: str | None,
) -> Callable[[Mapping[str, tuple[int, ...]]], "Model"]:
    """A function from the inputs' shapes to a model. It keeps the last one for as long as that takes them."""
    last: Model | None = None

    def model_for(shapes: Mapping[str, tuple[int, ...]]) -> "Model":
        nonlocal last
        if last is None or not all(data_files.fits(shapes[name], sizes) for name, sizes in last.inputs.items()):
            if limit is None and fallback is None:
                last = _load(runtime, path, given, shapes, dtype, layout)
            else:
                last = runtime.load_model(
                    path,
                    {**shapes, **given} if limit else given,
                    dtype=dtype,
                    layout=layout,
                    memory_limit=limit,
                    fallback=fallback,
                )
        return last

    return model_for


def _load(
    runtime: Runtime,
    path: Path,
    given: Mapping[str, Sequence[int | None]],
    actual: Mapping[str, tuple[int, ...]],
    dtype: Any,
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
        network = opened.network_for(lookup, layout)
        network.at(values_of(network, actual))
        if not network.symbols:
            return Model(runtime, network)
        fixed, layouts = read_model(path, {**given, **actual}, dtype), [layout] if layout else LAYOUTS
        own, shared = ({p for one in layouts for p in w.network_for(lookup, one).problems} for w in (fixed, opened))
        if not any(map(lookup.measured, own - shared)):
            return Model(runtime, network)
    fixed = fixed or read_model(path, {**given, **actual}, dtype)
    return Model(runtime, fixed.network_for(lookup, layout))


def _note_non_finite(model: "Model", inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    """In f16 it looks even if the outputs are finite, because a layer such as Sigmoid hides an overflow."""
    dtype, finite = DTYPES[model._network.dtype], all(map(is_finite, outputs.values()))
    if (finite and not dtype.has_short_range) or not (layer := model._first_non_finite(inputs)):
        return
    text = f"{layer.label} is the first layer whose output is not finite"
    if finite:
        text += "; later layers hide that, but the results may be wrong"
    if dtype.has_short_range:
        text += f". {dtype.name} holds no number above {dtype.largest:.0f}; try --dtype {dtype.wide}"
    terminal.notice(text)
