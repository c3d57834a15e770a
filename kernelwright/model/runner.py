"""A whole network built on a device."""

import statistics
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.cores import available_cores
from kernelwright.backends.device import Geometry
from kernelwright.backends.ports import Ports
from kernelwright.errors import InputError, suggestion
from kernelwright.gen.kernel import Variant
from kernelwright.model.graph import INDEX_DTYPE
from kernelwright.model.network import Network
from kernelwright.model.stages import Relay, Stage
from kernelwright.ops import MaxUnpool, Problem, Tensor, fields
from kernelwright.ops.dtypes import DTYPES, Array, converted, is_finite
from kernelwright.runtime import KernelLoader
from kernelwright.runtime.sizer import open_shape


class LayerTime(NamedTuple):
    """One kernel of a model. The problem's name lists the ONNX nodes that the kernel computes."""

    problem: Any  # a Problem, or the ForeignNodes of a part that a fallback runs
    variant: Variant
    origin: str  # an Origin, or why the fallback runs it
    seconds: float


class Footprint(NamedTuple):
    """A model at one size."""

    inputs: dict[str, tuple[int, ...]]
    dtype: str
    arena_bytes: int
    peak_bytes: int  # the most that is alive at once


class Model:
    """A network with its kernels built, its weights packed and its memory planned. Made by `Runtime.load_model`.

    It serves every size that its open dimensions allow. Calls from several threads take turns, because they share
    the arena.
    """

    def __init__(self, loader: KernelLoader, network: Network) -> None:
        self._network, self._device = network, loader._device
        self._ports = Ports([network.buffers[i] for i in network.inputs], [network.buffers[i] for i in network.outputs])
        self._input_names = [tensor.name for tensor in self._ports.inputs]
        self._output_names = [tensor.name for tensor in self._ports.outputs]
        distinct = list(dict.fromkeys(network.problems))
        with ThreadPoolExecutor(available_cores()) as pool:  # compilers run outside the GIL
            built = dict(zip(distinct, pool.map(loader._programs, distinct), strict=True))
        self._stages = [Stage(self._device, stage, built) for stage in network.stages()]
        self._relay = Relay(network, self._stages) if network.readouts else None
        # The first stage takes the caller's inputs. Most models have no other.
        self._sizer, self._sequence = self._stages[0].sizer, self._stages[0].sequence
        self._fixed = self._sizer.fixed
        simple = len(self._ports.tensors) == 2 and not network.host_dtypes and not self._relay
        self._only_names = tuple(tensor.name for tensor in self._ports.tensors) if simple and network.inputs else None
        # The layers that take their indices from the caller, by that input's name.
        self._unpoolings: dict[str, list[MaxUnpool]] = {}
        for step in network.steps:
            if isinstance(step.problem, MaxUnpool) and step.buffers[1] in network.inputs:
                self._unpoolings.setdefault(network.buffers[step.buffers[1]].name, []).append(step.problem)

    @property
    def inputs(self) -> dict[str, tuple[int | None, ...]]:
        """The shape of each input, in the file's order. None stands for an open dimension."""
        return {tensor.name: open_shape(tensor) for tensor in self._ports.inputs}

    @property
    def outputs(self) -> dict[str, tuple[int | None, ...]]:
        return {tensor.name: open_shape(tensor) for tensor in self._ports.outputs}

    @property
    def layout(self) -> str:
        """Of the images inside the network. Inputs and outputs are always as the file has them."""
        return self._network.layout

    @property
    def arena_bytes(self) -> int:
        """The memory that holds all intermediate tensors and scratch. With open sizes, calls make it grow."""
        arenas = sum(stage.sequence.arena_bytes for stage in self._stages)
        return arenas + (self._relay.held_bytes if self._relay else 0)

    @property
    def problems(self) -> list[Problem]:
        """One for each kernel, in the order of running, as `kw.tune` takes them."""
        return self._network.problems

    def __repr__(self) -> str:
        return f"<Model {self.inputs} -> {self.outputs}: {len(self._network.steps)} kernels in {self.layout}>"

    def __call__(self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The outputs by name. With device arrays in, they are device arrays too, and nothing is awaited."""
        # The usual call, with one array each way, skips the general checks, which take longer than a small model.
        if self._only_names and type(inputs) is dict and len(inputs) == 1:
            x, y = self._only_names
            if x in inputs and (out is None or (type(out) is dict and len(out) == 1 and out.get(y) is not None)):
                geometry = self._fixed or self._sizer.for_arrays((inputs[x],))
                result = self._sequence.run_simple(geometry, inputs[x], out and out[y])
                if result is not None:
                    return {y: result}
        geometry, arrays = self._checked(inputs)
        outputs = self._ports.outputs
        run = (self._relay or self._sequence).run
        results = run(geometry, arrays, None if out is None else in_order("output", out, self._output_names))
        named = {tensor.name: result for tensor, result in zip(outputs, results, strict=True)}
        return self._network.as_in_file(named) if out is None else named

    def _checked(self, inputs: Mapping[str, Any]) -> tuple[Geometry, list[Any]]:
        """The geometry for the caller's inputs, and those in their order and in the network's dtypes."""
        given = in_order("input", inputs, self._input_names)
        geometry = self._fixed or self._sizer.for_arrays(given)
        return geometry, [self._input(geometry, *pair) for pair in zip(geometry.ports.inputs, given, strict=True)]

    def _input(self, geometry: Geometry, tensor: Tensor, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = np.asarray(value)
        if getattr(value, "shape", tensor.shape) != tensor.shape:
            raise InputError(
                f"input {tensor.name!r} has shape {tuple(value.shape)}, but the model was loaded for {tensor.shape}; "
                "for other sizes, load it again with those shapes, or with None for the dimensions that vary"
            )
        in_file = self._network.host_dtypes.get(tensor.name)
        if isinstance(value, np.ndarray) and in_file and tensor.dtype == INDEX_DTYPE:
            for unpooling in self._unpoolings.get(tensor.name, ()):
                problem = _at_sizes(unpooling, *geometry.symbols.items()) if geometry.symbols else unpooling
                if problem.has_open_sizes:  # the data decides its output's size, so the kernel skips stray indices
                    value = value.clip(-1, 2**31 - 1)
                else:
                    problem.checked_indices(value.reshape(problem.input_shape))
            return value.astype(DTYPES[INDEX_DTYPE].numpy) if value.dtype.kind in "iu" else value
        # Widening loses nothing, and a model that runs in f16 may well be fed f16.
        widened = "float16", "bfloat16", in_file
        if isinstance(value, np.ndarray) and tensor.dtype == "f32" and value.dtype.name in widened:
            return converted(value, "f32")
        return value

    @property
    def _geometry(self) -> Geometry:
        """The first stage's, in the last call or before any call at the typical sizes."""
        return self._stages[0].geometry

    @property
    def _peak_bytes(self) -> int:
        """The most that is alive at once in the arenas, at those sizes."""
        return sum(stage.peak_bytes for stage in self._stages)

    def _resize(self, values: Mapping[str, int]) -> None:
        """Sets the symbols' values for `profile`."""
        for stage in self._stages:
            stage.sequence.resize(stage.sizer.for_values(values))

    @property
    def _footprint(self) -> Footprint:
        inputs = {tensor.name: tensor.shape for tensor in self._geometry.ports.inputs}
        arena_bytes = sum(stage.geometry.arena_bytes for stage in self._stages)
        return Footprint(inputs, self._network.dtype, arena_bytes, self._peak_bytes)

    def profile(self, repeats: int = 10) -> list[LayerTime]:
        """Each kernel's median time over runs of the whole network on random data, in the order of running.

        With open sizes it runs at the sizes of the last call, and gives each problem at those.
        """
        repeats = fields.integer("repeats", repeats)
        with self._sequence.lock:
            return [layer for stage in self._stages for layer in _profile(stage, repeats)]

    def _first_non_finite(self, inputs: Mapping[str, Array]) -> Problem | None:
        """Runs layer by layer, and returns the first that makes an infinity or a NaN of finite operands.

        So it also finds an overflow that a later layer hides, but passes over a mask of infinities.
        """
        network, relay = self._network, Relay(self._network, self._stages)
        geometry, given = self._checked(inputs)
        given = list(map(geometry.ports.host_input, geometry.ports.inputs, given))
        known = network.constants | dict(zip(network.inputs, given, strict=True))
        non_finite = {buffer for buffer, array in known.items() if not is_finite(array)}
        with self._sequence.lock:
            for stage in relay.ready_stages(geometry, given):
                tensors = stage.arena_views() | {i: relay.view(i) for i in stage.network.outputs}
                for index, step in enumerate(stage.running):
                    stage.sequence.launch_step(index)
                    clean = non_finite.isdisjoint(step.buffers)
                    for buffer in filter(tensors.__contains__, step.outputs):
                        if is_finite(self._device.to_host(tensors[buffer])):
                            continue
                        if clean and all(map(is_finite, step.constants().values())):
                            return step.problem
                        non_finite.add(buffer)
        return None


def _profile(stage: Stage, repeats: int) -> list[LayerTime]:
    sequence, geometry, steps = stage.sequence, stage.geometry, stage.running
    arrays = stage.random_ports()
    sequence.resize(geometry)
    sequence.bind(arrays)
    sequence.launch()
    runs = [sequence.time_steps(range(len(steps))) for _ in range(repeats)]
    choices = [stage.sizer.choices[step] for step in geometry.running.tolist()]
    times = map(statistics.median, zip(*runs, strict=True))
    return [
        LayerTime(step.problem.at_sizes(geometry.symbols), variant, origin, seconds)
        for step, (variant, origin), seconds in zip(steps, choices, times, strict=True)
    ]


@lru_cache(maxsize=64)
def _at_sizes(problem: MaxUnpool, *values: tuple[str, int]) -> MaxUnpool:
    return problem.at_sizes(dict(values))


def in_order(role: str, given: Any, names: Collection[str]) -> list[Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"the {role}s must be a dict with the keys {list(names)}, not {type(given).__name__}")
    for name in given:
        if name not in names:
            raise InputError(f"the model has no {role} {name!r}; {suggestion(name, names)}")
    if missing := [name for name in names if name not in given]:
        raise InputError(f"the {role} {', '.join(map(repr, missing))} is missing")
    return [given[name] for name in names]
