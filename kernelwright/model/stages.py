"""A network's stages on a device. Each is one sequence of launches, and the host reads sizes between them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernelwright.backends.device import Device, DeviceArray, Geometry, grown_size
from kernelwright.backends.ports import Ports
from kernelwright.model.arena import plan_arena
from kernelwright.model.network import Network, Step, measurements
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.dtypes import DTYPES, Array, random_input
from kernelwright.ops.sizes import substituted
from kernelwright.runtime.layers import Built, InArena, Layer, Port
from kernelwright.runtime.sizer import Sizer


class Stage:
    """Packs the weights, and gives every tensor but the stage's inputs and outputs a block of its arena."""

    def __init__(self, device: Device, network: Network, built: Mapping[Problem, Sequence[Built]]) -> None:
        self.network, self.port_buffers = network, network.inputs + network.outputs
        ports = Ports([network.buffers[i] for i in network.inputs], [network.buffers[i] for i in network.outputs])
        # Memory matters most at the largest sizes, so the plan is made for their variants.
        scratch_bytes = [built[problem][-1].program.scratch_bytes for problem in network.problems]
        self.arena = arena = plan_arena(network, scratch_bytes, device.alignment)
        places: dict[int, Port | InArena | DeviceArray] = {
            **{i: InArena(block) for block, i in enumerate(arena.buffers)},
            **{i: device.to_device(array) for i, array in network.constants.items()},
            **{i: Port(number) for number, i in enumerate(self.port_buffers)},
        }
        layers = [self._layer(step, built[step.problem], [places[i] for i in step.buffers]) for step in network.steps]
        block_bytes = [network.buffers[i].nbytes for i in arena.buffers]
        self.sizer = Sizer(device, layers, ports, arena.stack, block_bytes, network.symbols, network.requirements)
        self.sequence = device.record(self.sizer.steps, ports)
        if self.sizer.fixed:
            self.sequence.resize(self.sizer.fixed)

    def _layer(self, step: Step, variants: Sequence[Built], places: Sequence[Any]) -> Layer:
        return Layer.pack(step.problem, variants, step.constants(), places)._replace(when=step.when)

    @property
    def geometry(self) -> Geometry:
        """That of the last call, or before any call that of the typical sizes."""
        return self.sequence.geometry or self.sizer.at(self.network.symbols)

    @property
    def running(self) -> list[Step]:
        """The network's steps that run at that size."""
        return [self.network.steps[self.sizer.layer_numbers[step]] for step in self.geometry.running.tolist()]

    @property
    def peak_bytes(self) -> int:
        """The most that is alive at once in the arena at that size."""
        return self.arena.peak(self.sizer.block_bytes(self.geometry.symbols))

    def random_ports(self) -> list[DeviceArray]:
        """Arrays to time it on, at that size."""
        device, ports, rng = self.sequence.device, self.geometry.ports, np.random.default_rng(0)
        inputs = [device.to_device(random_input(rng, (max(1, t.size),), t.dtype)) for t in ports.inputs]
        return inputs + [device.empty((max(1, t.size),), t.dtype) for t in ports.outputs]

    def arena_views(self) -> dict[int, DeviceArray]:
        """Each intermediate buffer as an array."""
        values, sequence, views = self.geometry.symbols, self.sequence, {}
        starts, _ = self.arena.stack.offsets(self.sizer.block_bytes(values))
        for buffer, start in zip(self.arena.buffers, starts, strict=False):
            _, shape, dtype = self.network.buffers[buffer]
            views[buffer] = sequence.device.view(sequence.arena, start, substituted(shape, values), dtype)
        return views


class Relay:
    """Runs the stages in turn, under the first one's lock.

    What passes from one stage to another lies outside the arenas, so it survives their growth. So do the outputs until
    the last stage has ended, and a call that is refused half way leaves the caller's `out` as it was.
    """

    def __init__(self, network: Network, stages: Sequence[Stage]) -> None:
        self._network, self._stages = network, stages
        self._first, self._device = stages[0].sequence, stages[0].sequence.device
        self._held: dict[int, DeviceArray] = {}  # bytes, by buffer
        self._tensors: dict[int, Tensor] = {}  # with their shapes in the present call

    @property
    def held_bytes(self) -> int:
        return sum(memory.nbytes for memory in self._held.values())

    def _memory(self, buffer: int, size: int) -> DeviceArray:
        held = self._held[buffer].nbytes if buffer in self._held else 0
        if size > held or not held:
            self._held[buffer] = self._device.empty((grown_size(self._device, held, max(1, size)),), "u8")
        return self._held[buffer]

    def view(self, buffer: int) -> DeviceArray:
        """An output of a stage, as an array."""
        _, shape, dtype = self._tensors[buffer]
        return self._device.view(self._held[buffer], 0, shape, dtype)

    def _input(self, ports: Ports, port: int, array: Any) -> DeviceArray:
        if not isinstance(array, np.ndarray):
            self._first.check_device_array(ports, port, array)
            return array
        array = ports.host_input(ports.inputs[port], array)
        if not self._first.stages_ports:
            return array
        return self._device.to_device(array, self._memory(self._network.inputs[port], array.nbytes))

    def ready_stages(self, geometry: Geometry, inputs: Sequence[Any]) -> Iterator[Stage]:
        """Each stage, sized and bound, for the caller to launch. `geometry` is the first one's."""
        values = dict(geometry.symbols)
        arrays = {i: self._input(geometry.ports, port, inputs[port]) for port, i in enumerate(self._network.inputs)}
        for stage in self._stages:
            if stage.sequence is not self._first:
                geometry = stage.sizer.for_values(values)
            if geometry is not stage.sequence.geometry:
                stage.sequence.resize(geometry)
            for buffer, tensor in zip(stage.network.outputs, geometry.ports.outputs, strict=True):
                self._tensors[buffer], arrays[buffer] = tensor, self._memory(buffer, tensor.nbytes)
            stage.sequence.bind([arrays[i] for i in stage.port_buffers])
            yield stage
            for buffer, names in stage.network.readouts.items():
                values |= measurements(names, self._device.to_host(self.view(buffer)))

    def run(self, geometry: Geometry, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        """As LaunchSequence.run."""
        with self._first.lock:
            for stage in self.ready_stages(geometry, inputs):
                stage.sequence.launch()
            return self._copy_out(geometry, inputs, outputs)

    def _copy_out(self, geometry: Geometry, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        ports = Ports(geometry.ports.inputs, [self._tensors[i] for i in self._network.outputs])
        on_host = not inputs or isinstance(inputs[0], np.ndarray)
        if outputs is None:
            outputs = list(map(_empty, ports.outputs)) if on_host else self._first.new_outputs(ports)
        for port, (tensor, array) in enumerate(zip(ports.outputs, outputs, strict=True), len(inputs)):
            if on_host:
                ports.check_host_output(tensor, array)
            elif tensor.size:
                self._first.check_device_array(ports, port, array)
        for buffer, tensor, array in zip(self._network.outputs, ports.outputs, outputs, strict=True):
            if tensor.size and on_host:
                self._device.to_host(self.view(buffer), array)
            elif tensor.size:
                self._device.copy(self.view(buffer), array)
        return outputs


def _empty(tensor: Tensor) -> Array:
    return np.empty(tensor.shape, DTYPES[tensor.dtype].numpy)
