"""A whole network built on a device."""

import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.cpu import available_cores
from kernelwright.backends.device import Device, DeviceArray, Instance, Program
from kernelwright.errors import DeviceError, InputError, suggestion
from kernelwright.gen.kernel import Variant
from kernelwright.model.arena import Arena, plan_arena
from kernelwright.model.network import Network
from kernelwright.ops import MaxUnpool, Problem, Tensor, fields
from kernelwright.ops.dtypes import DTYPES, random_array
from kernelwright.runtime import Runtime
from kernelwright.runtime.plan import CpuPlan, OpenCLPlan
from kernelwright.tuned.lookup import Choice, Origin


class LayerTime(NamedTuple):
    """One kernel of a model. The problem's name lists the nodes that it does the work of."""

    problem: Problem
    variant: Variant
    origin: Origin
    seconds: float


@dataclass(frozen=True, kw_only=True)
class _Ports(Problem):
    """The network from outside, so that a plan can check, copy and bind its arrays as it does a kernel's."""

    given: tuple[Tensor, ...]
    returned: tuple[Tensor, ...]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.given

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.returned


class _Schedule(Instance):
    """All the kernels as one. Intermediate buffers are bound once, and the caller's at each call."""

    reads_outputs = True  # an output may also be a later layer's input

    def __init__(self, network: Network, programs: Sequence[Program], arena: Arena, device: Device) -> None:
        memory = device.empty((max(1, arena.size),), "u8")
        self._arrays = {i: device.view(memory, at, *network.buffers[i][1:]) for i, at in arena.buffers.items()}
        self._arrays |= {i: device.to_device(array) for i, array in network.constants.items()}
        super().__init__(programs[0], {"arena": memory})
        self._ports = network.inputs + network.outputs
        self.instances = [
            program.instance(step.constants(), (memory, offset))
            for step, program, offset in zip(network.steps, programs, arena.scratch, strict=True)
        ]
        self._outer = []
        for instance, step in zip(self.instances, network.steps, strict=True):
            instance.bind([self._arrays.get(buffer, memory) for buffer in step.buffers])
            if any(buffer not in self._arrays for buffer in step.buffers):
                self._outer.append((instance, step.buffers))

    def bind(self, arrays: Sequence[DeviceArray]) -> None:
        self._arrays.update(zip(self._ports, arrays, strict=True))
        for instance, buffers in self._outer:
            instance.bind([self._arrays[buffer] for buffer in buffers])

    def launch(self) -> None:
        for instance in self.instances:
            instance.launch()


class _CpuSchedule(_Schedule):
    """A CPU plan binds by writing addresses to `pointers`."""

    def __init__(self, network: Network, programs: Sequence[Program], arena: Arena, device: Device) -> None:
        super().__init__(network, programs, arena, device)
        self.pointers = [0] * len(self._ports)
        self._slots: list[tuple[Any, int, int]] = [
            (instance, position, self._ports.index(buffer))
            for instance, buffers in self._outer
            for position, buffer in enumerate(buffers)
            if buffer in self._ports
        ]

    def launch(self) -> None:
        for instance, position, port in self._slots:
            instance.pointers[position] = self.pointers[port]
        super().launch()


class Model:
    """A network with its kernels built, its weights packed and its memory planned. Made by `Runtime.load_model`.

    Calls from several threads take turns, because they share the arena.
    """

    def __init__(self, runtime: Runtime, network: Network) -> None:
        self._network, self._device = network, runtime._device
        distinct = list(dict.fromkeys(network.problems))
        # Compilers run outside the GIL.
        with ThreadPoolExecutor(available_cores()) as pool:
            built = dict(zip(distinct, pool.map(runtime._program, distinct), strict=True))
        programs = [built[problem][0] for problem in network.problems]
        self._choices: list[Choice] = [built[problem][1] for problem in network.problems]
        self._arena = plan_arena(network, [program.scratch_bytes for program in programs], self._device.alignment)
        if self._arena.size > self._device.max_allocation:
            raise DeviceError(
                f"the model needs {self._arena.size / 2**30:.1f} GiB in one piece, but {self._device.hardware.name} "
                f"allows {self._device.max_allocation / 2**30:.1f} GiB; use a smaller batch or image"
            )
        given, returned = (tuple(network.buffers[i] for i in ports) for ports in (network.inputs, network.outputs))
        self._ports = _Ports(given=given, returned=returned)
        on_cpu = self._device.target.language == "c"
        self._schedule = (_CpuSchedule if on_cpu else _Schedule)(network, programs, self._arena, self._device)
        self._plan = (CpuPlan if on_cpu else OpenCLPlan)(self._ports, self._choices[0], self._schedule)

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
        return self._arena.size

    @property
    def problems(self) -> list[Problem]:
        """One for each kernel, in the order of running, as `kw.tune` takes them."""
        return self._network.problems

    def __repr__(self) -> str:
        return f"<Model {self.inputs} -> {self.outputs}: {len(self._choices)} kernels in {self.layout}>"

    def __call__(self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The outputs by name. With device arrays in, they are device arrays too, and nothing is awaited."""
        arrays = list(map(self._input, self._ports.inputs, _in_order("input", inputs, self._ports.inputs)))
        results = self._plan._run(arrays, None if out is None else _in_order("output", out, self._ports.outputs))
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
        if isinstance(value, np.ndarray) and tensor.dtype == "u32":
            for step in self._network.steps:
                if isinstance(step.problem, MaxUnpool) and self._network.buffers[step.buffers[1]] == tensor:
                    step.problem.checked_indices(value.reshape(step.problem.input_shape))
            return value.astype(DTYPES["u32"].numpy) if value.dtype.kind in "iu" else value
        # Widening loses nothing, and a model that runs in f16 may well be fed f16.
        if isinstance(value, np.ndarray) and value.dtype == DTYPES["f16"].numpy:
            return value.astype(DTYPES[tensor.dtype].numpy, copy=False)
        return value

    def profile(self, repeats: int = 10) -> list[LayerTime]:
        """Each kernel's median time over runs of the whole network on random data, in the order of running."""
        device, rng, ports = self._device, np.random.default_rng(0), self._ports
        arrays = [device.to_device(random_array(rng, t.shape, t.dtype)) for t in ports.inputs]
        arrays += [device.empty(t.shape, t.dtype) for t in ports.outputs]
        # A GPU's launch and wait take longer than many kernels do.
        launches = 10 if device.target.has("gpu") else 1
        self._plan._run(arrays[: len(ports.inputs)], arrays[len(ports.inputs) :])
        with self._plan._lock:
            self._schedule.bind(arrays)
            self._plan._last = []  # type: ignore[union-attr]
            runs = [
                [instance.time(launches) for instance in self._schedule.instances]
                for _ in range(fields.integer("repeats", repeats))
            ]
        times = map(statistics.median, zip(*runs, strict=True))
        return [
            LayerTime(p, *choice, t) for p, choice, t in zip(self._network.problems, self._choices, times, strict=True)
        ]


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
