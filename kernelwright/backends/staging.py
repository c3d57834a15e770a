"""What the sequences of devices with their own memory share: calls on NumPy arrays, through buffers that they keep."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwright.backends.device import Device, DeviceArray, Geometry, LaunchSequence, Step, grown_size
from kernelwright.ops.dtypes import DTYPES


class StagingSequence(LaunchSequence):
    """If the first input is a NumPy array, `run` copies both ways and waits. With a device array it only enqueues."""

    stages_ports = True

    def __init__(self, device: Device, steps: Sequence[Step]) -> None:
        super().__init__(device, steps)
        # An own kernel may take inputs by value, and read outputs before it writes them.
        self._scalars = {step.ports[name] for step in steps for name in step.program.kernel.scalars}
        self._updated = {step.ports[name] for step in steps for name in step.program.kernel.updated}
        self._staging: dict[int, DeviceArray] = {}  # bytes, for each port that has been given a NumPy array

    def release(self) -> None:
        super().release()
        self._staging = {}

    def _leading(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Any:
        """The array that decides whether a call is on the host or on the device."""
        if outputs and (self._scalars or self._updated):
            return next(array for port, array in enumerate((*inputs, *outputs)) if port not in self._scalars)
        return inputs[0] if inputs else None

    def _run_from_host(self, geometry: Geometry, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        ports = geometry.ports
        arrays = [ports.host_input(tensor, value) for tensor, value in zip(ports.inputs, inputs, strict=True)]
        if outputs is None:
            outputs = [np.empty(tensor.shape, DTYPES[tensor.dtype].numpy) for tensor in ports.outputs]
        for tensor, array in zip(ports.outputs, outputs, strict=True):
            ports.check_host_output(tensor, array)
        ports.refuse_overlap([array.ctypes.data for array in (*arrays, *outputs)])
        if ports.check_values:
            ports.check_values(arrays)
        with self.lock:
            if geometry is not self.geometry:
                self.resize(geometry)
            staged = [arrays[i] if i in self._scalars else self._staged(i, size) for i, size in enumerate(ports.sizes)]
            self.bind(staged)
            for port, (array, memory) in enumerate(zip((*arrays, *outputs), staged, strict=True)):
                if (port < len(arrays) and port not in self._scalars) or port in self._updated:
                    self.device.to_device(array, memory)
            self.launch()
            for memory, array in zip(staged[len(arrays) :], outputs, strict=True):
                self.device.to_host(memory, array)
        return outputs

    def _staged(self, port: int, size: int) -> DeviceArray:
        """At least `size` bytes on the device."""
        held = self._staging[port].nbytes if port in self._staging else 0
        if size > held:
            self._staging[port] = self.device.empty((grown_size(self.device, held, size),), "u8")
        return self._staging[port]
