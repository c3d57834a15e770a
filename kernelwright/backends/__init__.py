"""Devices: finding them, building kernels for them and running those."""

from typing import Any

from kernelwright.backends.cpu import CpuDevice
from kernelwright.backends.device import Device
from kernelwright.errors import InputError


def open_device(spec: str = "cpu", *, threads: int | None = None, queue: Any = None) -> Device:
    """The device that "cpu", "opencl", "opencl:N" or "opencl:name=TEXT" stands for."""
    kind, colon, selector = spec.strip().partition(":") if isinstance(spec, str) else ("", "", "")
    if kind.lower() == "cpu" and not colon:
        if queue is not None:
            raise InputError("queue is for OpenCL devices; pass device='opencl' with it")
        return CpuDevice(threads)
    if kind.lower() == "opencl":
        if threads is not None:
            raise InputError("threads is for the device 'cpu'; an OpenCL driver chooses its own")
        from kernelwright.backends.opencl import OpenCLDevice

        return OpenCLDevice(selector, queue)
    raise InputError(f"there is no device {spec!r}; use cpu, opencl, opencl:N or opencl:name=TEXT")
