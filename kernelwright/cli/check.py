"""kernelwright check"""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from kernelwright.api.runtime import Runtime
from kernelwright.cli import data_files, formatting, options, terminal
from kernelwright.errors import InputError
from kernelwright.ops.dtypes import Array

if TYPE_CHECKING:
    import onnx

    from kernelwright.model.runner import Model

# The relative error up to which two engines agree, by our precision.
_TOLERANCES = {"f32": 1e-3, "tf32": 3e-2, "f16": 3e-2, "half": 1e-1, "bf16": 1e-1}
_TIMING_SECONDS, _TURN_SECONDS, _LEAST_ROUNDS = 2.0, 0.1, 3
_PAUSE_SECONDS = 0.1  # for the other engine's threads to stop spinning


def check(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[INPUT...]", help="Files as `run` takes them; by default random data."),
    ] = None,
    device: options.DeviceOption = None,
    tables: options.TablesOption = None,
    threads: options.ThreadsOption = None,
    shape: options.ShapeOption = None,
    dtype: options.ModelDtypeOption = "f32",
    precision: options.PrecisionOption = None,
    tolerance: options.ToleranceOption = None,
    layout: options.ModelLayoutOption = None,
    fallback: options.FallbackOption = None,
    scale: data_files.RangeOption = "0,1",
    mean: data_files.MeanOption = "0",
    std: data_files.StdOption = "1",
    bgr: data_files.BgrOption = False,
    pad_to: data_files.PadOption = 1,
) -> None:
    """Show whether an ONNX model runs, whether it agrees with ONNX Runtime, and how long each takes."""
    from kernelwright.model.onnx_file import read_file
    from kernelwright.model.onnx_runtime import Session
    from kernelwright.model.precisions import named_precisions
    from kernelwright.model.quantized_comparison import is_quantized, rounding_noise

    model, given = model.expanduser(), options.parse_shapes(shape)
    proto = read_file(model)
    wanted, arrays = data_files.wanted_inputs(proto, given), None
    if inputs:
        pictures = data_files.picture_settings(scale, mean, std, bgr, pad_to)
        arrays = data_files.read(data_files.files_by_input(inputs, list(wanted)), wanted, pictures).arrays
        given = {name: array.shape for name, array in arrays.items()} | given
    options.existing_tables(tables)
    runtime = Runtime(device, tables=tables, threads=threads)
    chosen = named_precisions(
        options.precisions(model, dtype, precision, tolerance, lambda: [runtime._lookup], fallback)
    )
    load = partial(runtime.load_model, shapes=given, dtype=chosen, fallback=fallback)
    with terminal.err.status("Building the kernels"):
        network = load(model, layout=layout)
    arrays = arrays or _made_up_inputs(network, wanted)
    results = network(arrays)
    terminal.say(f"{model.name} runs on {runtime._device.hardware}, as {len(network.problems)} kernels.")
    for layer in network.profile(1) if fallback else ():
        if layer.problem.op == "onnxruntime":
            terminal.say(f"ONNX Runtime runs {layer.problem.name}: {layer.origin}.")
    shapes = ", ".join(f"{name} {'×'.join(map(str, array.shape)) or '(a scalar)'}" for name, array in arrays.items())
    terminal.say(f"Inputs: {shapes or 'none'}{'' if inputs else ', made up'}.")

    calls: dict[str, Callable[[], object]] = {"kernelwright": partial(network, arrays)}
    if not (peer := _onnx_runtime(model, arrays, threads)):
        return _show_times(calls)
    calls["ONNX Runtime"], load = partial(peer, arrays), partial(load, layout=network.layout)
    limit = _TOLERANCES[chosen.usual] + (tolerance or 0)
    if is_quantized(proto):
        # Narrower floats would turn more roundings than the comparison of layers allows.
        if chosen.usual == "f32" and not tolerance and _show_wrong_layer(proto, load, arrays, threads):
            _show_times(calls)
            raise typer.Exit(1)
        peer = Session(model, threads, exact=True)
        limit = max(limit, _TOLERANCES["f16"], 2 * rounding_noise(peer, arrays))
        terminal.say(f"It is quantized, so roundings alone may move its results by {limit:.1e}.")
    agrees = _show_errors(results, peer(arrays), limit)
    _show_times(calls)
    if not agrees:
        _show_departure(proto, lambda cut: load(cut)(arrays), arrays, threads, limit)
        raise typer.Exit(1)


def _made_up_inputs(network: "Model", wanted: Mapping[str, data_files.Wanted]) -> dict[str, Array]:
    from kernelwright.model.comparison import made_up_input

    rng = np.random.default_rng(0)
    return {name: made_up_input(rng, shape, wanted[name].dtype) for name, shape in network._footprint.inputs.items()}


def _onnx_runtime(path: Path, arrays: Mapping[str, Array], threads: int | None) -> Callable[..., Any] | None:
    """The model in ONNX Runtime, if that is installed and runs it."""
    from kernelwright.model import onnx_runtime

    if not onnx_runtime.is_installed():
        terminal.notice(f"to compare the results and the time, {onnx_runtime.ADVICE}")
        return None
    try:
        session = onnx_runtime.Session(path, threads, shares_cores=False, for_timing=True)
        session(arrays)
    except InputError as error:
        terminal.notice(f"there is nothing to compare with. {error}")
        return None
    return session


def _show_errors(results: Mapping[str, Array], expected: Mapping[str, Array], tolerance: float) -> bool:
    from kernelwright.model.comparison import relative_error

    errors = {name: relative_error(results[name], expected[name]) for name in results}
    agrees = max(errors.values()) <= tolerance
    listed = ", ".join(f"{error:.1e} in {name}" for name, error in errors.items())
    terminal.say(f"It {'agrees with' if agrees else 'differs from'} ONNX Runtime: the relative error is {listed}.")
    return agrees


def _show_wrong_layer(
    model: "onnx.ModelProto", load: Callable[..., "Model"], arrays: Mapping[str, Array], threads: int | None
) -> bool:
    """Whether a quantized model has one."""
    from kernelwright.model.onnx_file import node_label
    from kernelwright.model.onnx_runtime import Session
    from kernelwright.model.quantized_comparison import first_wrong_layer

    try:
        with terminal.err.status("Comparing each layer"):
            found = first_wrong_layer(
                model, arrays, lambda cut, x: load(cut)(x), lambda cut, x: Session(cut, threads, exact=True)(x)
            )
    except InputError as error:
        terminal.notice(f"its layers cannot be compared one by one: {error}")
        return False
    if found:
        terminal.say(
            f"It differs from ONNX Runtime: given the same bytes, the layer that ends in {node_label(found.node)!r} "
            f"({found.node.op_type}) is more than one step off in {found.error:.0%} of its results."
        )
    return found is not None


def _show_departure(
    model: "onnx.ModelProto",
    ours: Callable[["onnx.ModelProto"], Mapping[str, Array]],
    arrays: Mapping[str, Array],
    threads: int | None,
    tolerance: float,
) -> None:
    from kernelwright.model.comparison import first_departure
    from kernelwright.model.onnx_file import node_label
    from kernelwright.model.onnx_runtime import Session

    try:
        with terminal.err.status("Looking for the first layer that departs"):
            found = first_departure(model, ours, lambda cut: Session(cut, threads, exact=True)(arrays), tolerance)
    except InputError as error:
        return terminal.notice(f"the first layer that departs cannot be found: {error}")
    if found:
        node, is_random = found.node, found.node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        terminal.say(f"The first layer that departs is {node_label(node)!r} ({node.op_type}), by {found.error:.1e}.")
        if is_random:
            terminal.say("It draws random numbers, which differ between engines.")


def _show_times(calls: Mapping[str, Callable[[], object]]) -> None:
    """The engines take turns, because a machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    end, rounds = time.perf_counter() + _TIMING_SECONDS, 0
    while rounds < _LEAST_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for name, call in calls.items():
            time.sleep(_PAUSE_SECONDS)
            turn_end = time.perf_counter() + _TURN_SECONDS
            while (start := time.perf_counter()) < turn_end:
                call()
                times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(own) for name, own in times.items()}
    text = ", and ".join(f"{formatting.duration(seconds)} in {name}" for name, seconds in medians.items())
    ours, *theirs = medians.values()
    terminal.say(f"A call takes {text}" + "".join(f": {other / ours:.2f}× its speed" for other in theirs) + ".")
