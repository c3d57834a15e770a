"""A whole network built on a device."""

import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.cores import available_cores
from kernelwright.backends.device import DeviceArray, LaunchSequence, Program
from kernelwright.backends.ports import Ports
from kernelwright.errors import DeviceError, InputError, suggestion
from kernelwright.gen.kernel import Variant
from kernelwright.model.arena import plan_arena
from kernelwright.model.graph import INDEX_DTYPE
from kernelwright.model.network import Network
from kernelwright.ops import MaxUnpool, Problem, Tensor, fields
from kernelwright.ops.dtypes import DTYPES, Array, is_finite, random_array
from kernelwright.runtime import KernelLoader
from kernelwright.tuned.lookup import Choice, Origin


class LayerTime(NamedTuple):
    """One kernel of a model. The problem's name lists the ONNX nodes that the kernel computes."""

    problem: Problem
    variant: Variant
    origin: Origin
    seconds: float


class Model:
    """A network with its kernels built, its weights packed and its memory planned. Made by `Runtime.load_model`.

    Calls from several threads take turns, because they share the arena.
    """

    def __init__(self, loader: KernelLoader, network: Network) -> None:
        self._network, self._device = network, loader._device
        distinct = list(dict.fromkeys(network.problems))
        # Compilers run outside the GIL.
        with ThreadPoolExecutor(available_cores()) as pool:
            built = dict(zip(distinct, pool.map(loader._program, distinct), strict=True))
        programs = [built[problem][0] for problem in network.problems]
        self._choices: list[Choice] = [built[problem][1] for problem in network.problems]
        self._arena = plan_arena(network, [program.scratch_bytes for program in programs], self._device.alignment)
        sizes = [network.buffers[i].nbytes for i in self._arena.buffers] + [p.scratch_bytes for p in programs]
        self._offsets, self._arena_bytes = self._arena.stack.offsets(sizes)
        self._peak_bytes = self._arena.peak(sizes)
        if self._arena_bytes > self._device.max_allocation:
            raise DeviceError(
                f"the model needs {self._arena_bytes / 2**30:.1f} GiB in one piece, but {self._device.hardware.name} "
                f"allows {self._device.max_allocation / 2**30:.1f} GiB; use a smaller batch or image"
            )
        self._ports = Ports([network.buffers[i] for i in network.inputs], [network.buffers[i] for i in network.outputs])
        self._sequence = self._record(programs)
        simple = len(self._ports.tensors) == 2 and all(DTYPES[t.dtype].is_float for t in self._ports.tensors)
        self._only_names = tuple(tensor.name for tensor in self._ports.tensors) if simple and network.inputs else None
        # The layers that take their indices from the caller, by that input.
        self._unpoolings: dict[Tensor, list[MaxUnpool]] = {}
        for step in network.steps:
            if isinstance(step.problem, MaxUnpool) and step.buffers[1] in network.inputs:
                self._unpoolings.setdefault(network.buffers[step.buffers[1]], []).append(step.problem)

    def _record(self, programs: Sequence[Program]) -> LaunchSequence:
        """Packs the weights, and places every tensor but the caller's in the arena."""
        network, device, arena = self._network, self._device, self._arena
        memory = device.empty((max(1, self._arena_bytes),), "u8")
        places: dict[int, DeviceArray | int] = {
            **{
                i: device.view(memory, offset, *network.buffers[i][1:])
                for i, offset in zip(arena.buffers, self._offsets, strict=False)
            },
            **{i: device.to_device(array) for i, array in network.constants.items()},
            **{i: port for port, i in enumerate(network.inputs + network.outputs)},
        }
        steps = [
            program.step(step.constants(), [places[i] for i in step.buffers], (memory, offset))
            for step, program, offset in zip(network.steps, programs, self._offsets[len(arena.buffers) :], strict=True)
        ]
        return device.record(steps, self._ports)

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input, in the file's order."""
        return {tensor.name: tensor.shape for tensor in self._ports.inputs}

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        return {tensor.name: tensor.shape for tensor in self._ports.outputs}

    @property
    def layout(self) -> str:
        """Of the images inside the network. Inputs and outputs are always as the file has them."""
        return self._network.layout

    @property
    def arena_bytes(self) -> int:
        """The one allocation that holds all intermediate tensors and scratch."""
        return self._arena_bytes

    @property
    def problems(self) -> list[Problem]:
        """One for each kernel, in the order of running, as `kw.tune` takes them."""
        return self._network.problems

    def __repr__(self) -> str:
        return f"<Model {self.inputs} -> {self.outputs}: {len(self._choices)} kernels in {self.layout}>"

    def __call__(self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The outputs by name. With device arrays in, they are device arrays too, and nothing is awaited."""
        # The usual call, with one array each way, skips the general checks, which take longer than a small model.
        if self._only_names and type(inputs) is dict and len(inputs) == 1:
            x, y = self._only_names
            if out is None or (type(out) is dict and len(out) == 1 and out.get(y) is not None):
                result = self._sequence.run_simple(inputs.get(x), out and out[y])
                if result is not None:
                    return {y: result}
        arrays = list(map(self._input, self._ports.inputs, _in_order("input", inputs, self._ports.inputs)))
        results = self._sequence.run(arrays, None if out is None else _in_order("output", out, self._ports.outputs))
        if out is None:  # ONNX's indices are int64
            results = [r.astype(np.int64) if isinstance(r, np.ndarray) and r.dtype.kind == "u" else r for r in results]
        return {tensor.name: result for tensor, result in zip(self._ports.outputs, results, strict=True)}

    def _input(self, tensor: Tensor, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = np.asarray(value)
        if getattr(value, "shape", tensor.shape) != tensor.shape:
            raise InputError(
                f"input {tensor.name!r} has shape {tuple(value.shape)}, but the model was loaded for {tensor.shape}; "
                "for other sizes, load it again with those shapes"
            )
        if isinstance(value, np.ndarray) and tensor.dtype == INDEX_DTYPE:
            for problem in self._unpoolings.get(tensor, ()):
                problem.checked_indices(value.reshape(problem.input_shape))
            return value.astype(DTYPES[INDEX_DTYPE].numpy) if value.dtype.kind in "iu" else value
        # Widening loses nothing, and a model that runs in f16 may well be fed f16.
        if isinstance(value, np.ndarray) and value.dtype == DTYPES["f16"].numpy:
            return value.astype(DTYPES[tensor.dtype].numpy, copy=False)
        return value

    def profile(self, repeats: int = 10) -> list[LayerTime]:
        """Each kernel's median time over runs of the whole network on random data, in the order of running."""
        device, rng, ports = self._device, np.random.default_rng(0), self._ports
        arrays = [device.to_device(random_array(rng, t.shape, t.dtype)) for t in ports.inputs]
        arrays += [device.empty(t.shape, t.dtype) for t in ports.outputs]
        # On a GPU, one launch and wait take longer than many a kernel, so each is timed over several launches.
        launches = 10 if device.target.has("gpu") else 1
        sequence, repeats = self._sequence, fields.integer("repeats", repeats)
        with sequence.lock:
            sequence.bind(arrays)
            sequence.launch()
            runs = [[sequence.time(launches, step) for step in range(len(sequence.steps))] for _ in range(repeats)]
        times = map(statistics.median, zip(*runs, strict=True))
        return [
            LayerTime(p, *choice, t) for p, choice, t in zip(self._network.problems, self._choices, times, strict=True)
        ]

    def _first_non_finite(self, inputs: Mapping[str, Array]) -> Problem | None:
        """Runs layer by layer, and returns the first that makes an infinity or a NaN of finite operands.

        So it also finds an overflow that a later layer hides, but passes over a mask of infinities.
        """
        network, device, sequence, ports = self._network, self._device, self._sequence, self._ports
        given = [ports.host_input(tensor, self._input(tensor, inputs[tensor.name])) for tensor in ports.inputs]
        known = network.constants | dict(zip(network.inputs, given, strict=True))
        non_finite = {buffer for buffer, array in known.items() if not is_finite(array)}
        arrays = [*map(device.to_device, given), *(device.empty(t.shape, t.dtype) for t in ports.outputs)]
        with sequence.lock:
            sequence.bind(arrays)
            for index, (step, recorded) in enumerate(zip(network.steps, sequence.steps, strict=True)):
                sequence.launch_step(index)
                count = len(step.problem.inputs)
                for tensor, buffer in zip(step.problem.outputs, step.buffers[count:], strict=True):
                    port = recorded.ports.get(tensor.name)
                    if is_finite(device.to_host(recorded.arrays[tensor.name] if port is None else arrays[port])):
                        continue
                    if non_finite.isdisjoint(step.buffers[:count]) and all(map(is_finite, step.constants().values())):
                        return step.problem
                    non_finite.add(buffer)
        return None


def _in_order(role: str, given: Any, tensors: Sequence[Tensor]) -> list[Any]:
    names = [tensor.name for tensor in tensors]
    if not isinstance(given, Mapping):
        raise InputError(f"the {role}s must be a dict with the keys {names}, not {type(given).__name__}")
    for name in given:
        if name not in names:
            raise InputError(f"the model has no {role} {name!r}; {suggestion(name, names)}")
    if missing := [name for name in names if name not in given]:
        raise InputError(f"the {role} {', '.join(map(repr, missing))} is missing")
    return [given[name] for name in names]
