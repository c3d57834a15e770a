"""A whole back end and its dialect, on nothing but their base classes: C under another name, run task by task."""

import ctypes

import numpy as np

from kernelwright.backends import Backend
from kernelwright.backends.compiler import load_library
from kernelwright.backends.device import Device, LaunchSequence, Program
from kernelwright.gen.dialects.c import CDialect
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.tuned.table import Hardware

BACKEND = Backend("serial", "serial-c", f"{__name__}.SerialDevice")


class SerialDialect(CDialect):
    extension = ".serial"


class Opaque:
    """An array on the device. Shared code that took it for NumPy's would fail."""

    def __init__(self, hidden):
        self.hidden, self.shape, self.dtype, self.nbytes = hidden, hidden.shape, hidden.dtype, hidden.nbytes


_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)


@ctypes.CFUNCTYPE(None, _TASK, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)
def _one_by_one(function, buffers, tasks, _threads):
    for task in range(tasks):
        function(buffers, task, 0)


class SerialProgram(Program):
    def __init__(self, device, kernel, cache):
        super().__init__(device, kernel)
        self.library = load_library(kernel.body, kernel.flags, cache)

    def call(self, entry, arrays, extents=()):
        extents = np.array(extents, np.int32)
        pointers = [arrays[b.name].hidden.ctypes.data if b.name in arrays else None for b in self.kernel.buffers]
        self.library[entry]((ctypes.c_void_p * (len(pointers) + 1))(*pointers, extents.ctypes.data), _one_by_one, 1)

    def _set_up(self, arrays):
        self.call("kw_setup", arrays)


class SerialSequence(LaunchSequence):
    def _resize(self, geometry):
        extents, offsets, calls = iter(geometry.extents), iter(geometry.offsets), []
        for program, arrays, ports, placed in self.steps:
            views = {name: self.device.view(self.arena, next(offsets), (0,), "u8") for name in placed}
            calls.append((program, arrays | views, ports, [next(extents) for _ in program.kernel.extents]))
        self.calls = [calls[step] for step in geometry.running]

    def run(self, geometry, inputs, outputs):
        ports = geometry.ports
        given = [self.device.to_device(ports.host_input(*pair)) for pair in zip(ports.inputs, inputs, strict=True)]
        results = self.new_outputs(ports)
        with self.lock:
            self.resize(geometry)
            self.bind(given + results)
            self.launch()
        return list(map(self.device.to_host, results, outputs or [None] * len(results)))

    def bind(self, arrays):
        self.bound = arrays

    def launch(self):
        for index in range(len(self.calls)):
            self.launch_step(index)

    def launch_step(self, index):
        program, arrays, ports, extents = self.calls[index]
        program.call("kw_run", arrays | {name: self.bound[port] for name, port in ports.items()}, extents)


class SerialDevice(Device):
    driver_builds, build_seconds = True, 0.1
    spec, toolchain, on_host = "serial", "the C compiler", True
    hardware = Hardware("One task at a time", Target("serial-c", "serial", cores=1))
    memory = max_allocation = 2**30
    alignment, float_lanes = 64, 4

    @classmethod
    def specs(cls):
        return [cls.spec]

    @classmethod
    def open(cls, selector):
        return cls()

    def require_compiler(self):
        pass

    def build(self, kernel, cache):
        return SerialProgram(self, kernel, cache)

    def record(self, steps, ports):
        return SerialSequence(self, steps)

    def empty(self, shape, dtype):
        return self.to_device(np.zeros(shape, DTYPES[dtype].numpy))

    def view(self, memory, offset, shape, dtype):
        return Opaque(np.ndarray(shape, DTYPES[dtype].numpy, memory.hidden, offset))

    def to_device(self, array, out=None):
        if out is None:
            memory = np.empty(array.nbytes + self.alignment, np.uint8)
            out = Opaque(np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % self.alignment))
        out.hidden[...] = array
        return out

    def to_host(self, array, out=None):
        out = np.empty(array.shape, array.dtype) if out is None else out
        out[...] = array.hidden
        return out

    def finish(self):
        pass
