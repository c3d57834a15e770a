"""A device with its tables and its cache."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.backends.device import Device, DeviceArray, Program, WorkGroupError
from kernelwright.errors import BuildError, DeviceError, InputError
from kernelwright.files import tables_folder
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target, usable_work_group
from kernelwright.ops import Problem
from kernelwright.ops.dtypes import Array, dtype_name
from kernelwright.runtime.kernels import cached_choice, cached_kernel
from kernelwright.runtime.plan import CpuPlan, OpenCLPlan, Plan
from kernelwright.tuned.lookup import Choice, Lookup

if TYPE_CHECKING:
    from kernelwright.model.runner import Model

_KEPT_PROGRAMS = 64


class Runtime:
    """Makes plans for one device. It reads the tables once, and never tunes.

    `device` is "cpu", "opencl", "opencl:N" or "opencl:name=TEXT". `tables` is a folder of tables, read
    before the shipped ones. `queue` is the caller's own in-order OpenCL queue; `threads` is for "cpu".
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        tables: str | os.PathLike[str] | None = None,
        queue: Any = None,
        threads: int | None = None,
    ) -> None:
        spec = device if device is not None else "cpu" if queue is None else "opencl"
        self._device = open_device(spec, threads=threads, queue=queue)
        self._cache = Cache()
        # A driver is slow to load a program, and PoCL never gives back a kilobyte of each.
        kept = _KEPT_PROGRAMS if self._device.target.language == "opencl" else 0
        self._load = lru_cache(kept)(self._device.build)
        folder = tables_folder(tables)
        self._lookup = Lookup.open(self._device.hardware, folder)

    def plan(self, problem: Problem, weights: Array | None = None, bias: Array | None = None, **operands: Any) -> Plan:
        """Builds the problem's best known variant and packs its weights.

        The other operands are `weights_order`, `input_quant`, `weight_quant` and `output_quant`.
        """
        if not isinstance(problem, Problem):
            raise InputError(f"plan needs a problem, such as kw.ConvTranspose(...), not {type(problem).__name__}")
        given = {"weights": weights, "bias": bias, **operands}
        constants = problem.prepare(**{key: value for key, value in given.items() if value is not None})
        program, choice = self._program(problem)
        plan_type = CpuPlan if self._device.target.language == "c" else OpenCLPlan
        return plan_type(problem, choice, program.instance(constants))

    def load_model(
        self,
        path: str | os.PathLike[str],
        shapes: Mapping[str, Sequence[int]] | None = None,
        *,
        dtype: Any = "f32",
        layout: str | None = None,
    ) -> "Model":
        """Builds the network in an ONNX file. `shapes` fixes the inputs whose sizes the file leaves open.

        `dtype` ("f32" or "f16") and `layout` are those inside the network; by default the tables choose the layout.
        """
        from kernelwright.model.runner import Model
        from kernelwright.model.workload import read_model

        workload = read_model(path, shapes, dtype)
        return Model(self, workload.network(workload.best_layout(self._lookup) if layout is None else layout))

    def to_device(self, array: Array) -> DeviceArray:
        """A copy that stays on the device: a pyopencl array on OpenCL, an aligned NumPy array on "cpu"."""
        if not isinstance(array, np.ndarray) or not array.size:
            raise InputError("to_device needs a NumPy array with at least one element")
        dtype_name(array.dtype, "the array's dtype")
        return self._device.to_device(array)

    def finish(self) -> None:
        """Waits for the calls that were given device arrays."""
        self._device.finish()

    def _program(self, problem: Problem) -> tuple[Program, Choice]:
        require_memory(problem, self._device)
        choice = cached_choice(problem, self._lookup, self._cache)
        try:
            return self._build(problem, self._device.target, choice.variant), choice
        except BuildError as error:
            if self._device.target.language == "c":
                raise
            return self._retreat(problem, error)

    def _retreat(self, problem: Problem, first: BuildError) -> tuple[Program, Choice]:
        """The first guess that builds. Only a built OpenCL kernel knows how many work items its registers allow."""
        target, failure = self._device.target, first
        variants = VariantSpace(problem, target).guesses()
        while True:
            if isinstance(failure, WorkGroupError) and failure.limit < target.max_work_group:
                target = replace(target, max_work_group=usable_work_group(failure.limit))
                variants = VariantSpace(problem, target).guesses()
            if not variants:
                raise first
            try:
                return self._build(problem, target, variant := variants.pop(0)), Choice(variant, "default")
            except BuildError as error:
                failure = error

    def _build(self, problem: Problem, target: Target, variant: Variant) -> Program:
        kernel = cached_kernel(problem, target, variant, self._cache)
        require_memory(problem, self._device, kernel)
        return self._load(kernel, self._cache)


def require_memory(problem: Problem, device: Device, kernel: Kernel | None = None) -> None:
    """Refuses a problem whose tensors the device cannot hold, with the kernel's own buffers if one is given.

    An allocation is no test of that: drivers and Linux alike promise memory, and fail at its first use.
    """
    sizes = [tensor.nbytes for tensor in problem.inputs + problem.outputs + problem.constants]
    if kernel:
        sizes += [buffer.nbytes for buffer in kernel.with_role("packed")]
        sizes.append(kernel.scratch_layout(device.target.cores, device.alignment)[1])
    for needed, limit, what in (
        (max(sizes), device.max_allocation, "in one array"),
        (sum(sizes), device.memory, "in all"),
    ):
        if needed > limit:
            raise DeviceError(
                f"{problem.label} needs {needed / 2**30:.1f} GiB {what}, but {device.hardware.name} "
                f"allows {limit / 2**30:.1f} GiB; split the batch or the image"
            )
