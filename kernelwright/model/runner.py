"""A whole network built on a device."""

import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.cores import available_cores
from kernelwright.backends.device import DeviceArray, Geometry
from kernelwright.backends.ports import Ports
from kernelwright.errors import InputError, suggestion
from kernelwright.gen.kernel import Variant
from kernelwright.model.arena import plan_arena
from kernelwright.model.graph import INDEX_DTYPE
from kernelwright.model.network import Network
from kernelwright.ops import MaxUnpool, Problem, Tensor, fields
from kernelwright.ops.dtypes import DTYPES, Array, converted, is_finite, random_input
from kernelwright.ops.sizes import substituted
from kernelwright.runtime import KernelLoader
from kernelwright.runtime.layers import InArena, Layer, Port
from kernelwright.runtime.sizer import Sizer, open_shape
from kernelwright.tuned.lookup import Origin


class LayerTime(NamedTuple):
    """One kernel of a model. The problem's name lists the ONNX nodes that the kernel computes."""

    problem: Problem
    variant: Variant
    origin: Origin
    seconds: float


class Model:
    """A network with its kernels built, its weights packed and its memory planned. Made by `Runtime.load_model`.

    It serves every size that its open dimensions allow. Calls from several threads take turns, because they share
    the arena.
    """

    def __init__(self, loader: KernelLoader, network: Network) -> None:
        self._network, self._device = network, loader._device
        self._ports = Ports([network.buffers[i] for i in network.inputs], [network.buffers[i] for i in network.outputs])
        self._sizer = self._build(loader)
        self._sequence, self._fixed = self._device.record(self._sizer.steps, self._ports), self._sizer.fixed
        if self._fixed:
            self._sequence.resize(self._fixed)
        simple = len(self._ports.tensors) == 2 and not network.host_dtypes
        self._only_names = tuple(tensor.name for tensor in self._ports.tensors) if simple and network.inputs else None
        # The layers that take their indices from the caller, by that input's name.
        self._unpoolings: dict[str, list[MaxUnpool]] = {}
        for step in network.steps:
            if isinstance(step.problem, MaxUnpool) and step.buffers[1] in network.inputs:
                self._unpoolings.setdefault(network.buffers[step.buffers[1]].name, []).append(step.problem)

    def _build(self, loader: KernelLoader) -> Sizer:
        """Builds the kernels, packs the weights, and gives every tensor but the caller's a block of the arena."""
        network, device = self._network, self._device
        distinct = list(dict.fromkeys(network.problems))
        # Compilers run outside the GIL.
        with ThreadPoolExecutor(available_cores()) as pool:
            built = dict(zip(distinct, pool.map(loader._programs, distinct), strict=True))
        # Memory matters most at the largest sizes, so the plan is made for their variants.
        scratch_bytes = [built[problem][-1].program.scratch_bytes for problem in network.problems]
        self._arena = arena = plan_arena(network, scratch_bytes, device.alignment)
        places: dict[int, Port | InArena | DeviceArray] = {
            **{i: InArena(block) for block, i in enumerate(arena.buffers)},
            **{i: device.to_device(array) for i, array in network.constants.items()},
            **{i: Port(number) for number, i in enumerate(network.inputs + network.outputs)},
        }
        layers = [
            Layer.pack(step.problem, built[step.problem], step.constants(), [places[i] for i in step.buffers])
            for step in network.steps
        ]
        block_bytes = [network.buffers[i].nbytes for i in arena.buffers]
        return Sizer(device, layers, self._ports, arena.stack, block_bytes, network.symbols, network.requirements)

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
        """The one allocation that holds all intermediate tensors and scratch. With open sizes, calls make it grow."""
        return self._sequence.arena_bytes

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
        results = self._sequence.run(geometry, arrays, None if out is None else in_order("output", out, outputs))
        named = {tensor.name: result for tensor, result in zip(outputs, results, strict=True)}
        return self._network.as_in_file(named) if out is None else named

    def _checked(self, inputs: Mapping[str, Any]) -> tuple[Geometry, list[Any]]:
        """The geometry for the caller's inputs, and those in their order and in the network's dtypes."""
        given = in_order("input", inputs, self._ports.inputs)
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
                problem.checked_indices(value.reshape(problem.input_shape))
            return value.astype(DTYPES[INDEX_DTYPE].numpy) if value.dtype.kind in "iu" else value
        # Widening loses nothing, and a model that runs in f16 may well be fed f16.
        if isinstance(value, np.ndarray) and tensor.dtype == "f32" and value.dtype.name in ("float16", in_file):
            return converted(value, "f32")
        return value

    @property
    def _geometry(self) -> Geometry:
        """That of the last call, or before any call that of the typical sizes."""
        return self._sequence.geometry or self._sizer.at(self._network.symbols)

    @property
    def _peak_bytes(self) -> int:
        """The most that is alive at once at the size of `_geometry`."""
        return self._arena.peak(self._sizer.block_bytes(self._geometry.symbols))

    def profile(self, repeats: int = 10) -> list[LayerTime]:
        """Each kernel's median time over runs of the whole network on random data, in the order of running.

        With open sizes it runs at the size of the last call, and gives each problem at that size.
        """
        sequence, repeats = self._sequence, fields.integer("repeats", repeats)
        device, rng, problems = self._device, np.random.default_rng(0), self._network.problems
        # On a GPU, one launch and wait take longer than many a kernel, so each is timed over several launches.
        launches = 10 if device.target.has("gpu") else 1
        with sequence.lock:
            geometry = self._geometry
            arrays = [device.to_device(random_input(rng, t.shape, t.dtype)) for t in geometry.ports.inputs]
            arrays += sequence.new_outputs(geometry.ports)
            sequence.resize(geometry)
            sequence.bind(arrays)
            sequence.launch()
            runs = [[sequence.time(launches, step) for step in range(len(problems))] for _ in range(repeats)]
        choices = [self._sizer.choices[step] for step in geometry.running.tolist()]
        times = map(statistics.median, zip(*runs, strict=True))
        return [
            LayerTime(problem.at_sizes(geometry.symbols), variant, origin, seconds)
            for problem, (variant, origin), seconds in zip(problems, choices, times, strict=True)
        ]

    def _first_non_finite(self, inputs: Mapping[str, Array]) -> Problem | None:
        """Runs layer by layer, and returns the first that makes an infinity or a NaN of finite operands.

        So it also finds an overflow that a later layer hides, but passes over a mask of infinities.
        """
        network, device, sequence = self._network, self._device, self._sequence
        geometry, given = self._checked(inputs)
        given = list(map(geometry.ports.host_input, geometry.ports.inputs, given))
        known = network.constants | dict(zip(network.inputs, given, strict=True))
        non_finite = {buffer for buffer, array in known.items() if not is_finite(array)}
        arrays = [*map(device.to_device, given), *sequence.new_outputs(geometry.ports)]
        with sequence.lock:
            sequence.resize(geometry)
            sequence.bind(arrays)
            tensors = self._arena_views(geometry) | dict(zip(network.inputs + network.outputs, arrays, strict=True))
            for index, step in enumerate(network.steps):
                sequence.launch_step(index)
                count = len(step.problem.inputs)
                for buffer in step.buffers[count:]:
                    if is_finite(device.to_host(tensors[buffer])):
                        continue
                    if non_finite.isdisjoint(step.buffers[:count]) and all(map(is_finite, step.constants().values())):
                        return step.problem
                    non_finite.add(buffer)
        return None

    def _arena_views(self, geometry: Geometry) -> dict[int, DeviceArray]:
        """Each intermediate buffer as an array."""
        starts, _ = self._arena.stack.offsets(self._sizer.block_bytes(geometry.symbols))
        views = {}
        for buffer, start in zip(self._arena.buffers, starts, strict=False):
            _, shape, dtype = self._network.buffers[buffer]
            views[buffer] = self._device.view(self._sequence.arena, start, substituted(shape, geometry.symbols), dtype)
        return views


@lru_cache(maxsize=64)
def _at_sizes(problem: MaxUnpool, *values: tuple[str, int]) -> MaxUnpool:
    return problem.at_sizes(dict(values))


def in_order(role: str, given: Any, tensors: Sequence[Tensor]) -> list[Any]:
    names = [tensor.name for tensor in tensors]
    if not isinstance(given, Mapping):
        raise InputError(f"the {role}s must be a dict with the keys {names}, not {type(given).__name__}")
    for name in given:
        if name not in names:
            raise InputError(f"the model has no {role} {name!r}; {suggestion(name, names)}")
    if missing := [name for name in names if name not in given]:
        raise InputError(f"the {role} {', '.join(map(repr, missing))} is missing")
    return [given[name] for name in names]
