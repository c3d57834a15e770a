"""The public Runtime."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kernelwright.backends import open_device
from kernelwright.backends.device import DeviceArray
from kernelwright.errors import InputError
from kernelwright.files import tables_folder
from kernelwright.ops import CustomProblem, Problem
from kernelwright.ops.custom import names_with_role
from kernelwright.ops.dtypes import ALL_DTYPES, Array, dtype_name
from kernelwright.runtime import KernelLoader, Plan
from kernelwright.runtime.own_plan import OwnPlan

# The ONNX importer is slow to load, so `load_model` imports it on first use.
if TYPE_CHECKING:
    from kernelwright.model.onnx_file import ModelSource
    from kernelwright.model.runner import Model


class Runtime(KernelLoader):
    """Makes plans and models for one device. It reads the tables once, and never tunes.

    `device` is "cpu", "opencl", "opencl:N", "opencl:name=TEXT", "cuda" or "cuda:N". `tables` is a folder of tables,
    read before the shipped ones. `queue` is the caller's own in-order OpenCL queue, or CUDA stream; `threads` is for
    "cpu".
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        tables: str | os.PathLike[str] | None = None,
        queue: Any = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(open_device(device, threads=threads, queue=queue), tables_folder(tables))

    def plan(self, problem: Problem, weights: Array | None = None, bias: Array | None = None, **operands: Any) -> Plan:
        """Builds the problem's best known variant and packs its weights.

        The other operands are `weights_order`, `input_quant`, `weight_quant` and `output_quant`.
        """
        if not isinstance(problem, Problem):
            raise InputError(f"plan needs a problem, such as kw.ConvTranspose(...), not {type(problem).__name__}")
        given = {"weights": weights, "bias": bias, **operands}
        constants = problem.prepare(**{key: value for key, value in given.items() if value is not None})
        if isinstance(problem, CustomProblem) and names_with_role(problem, "scalar", "inout"):
            return OwnPlan(problem, self._programs(problem), constants)
        return Plan(problem, self._programs(problem), constants)

    def load_model(
        self,
        path: "ModelSource",
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        *,
        dtype: Any = "f32",
        layout: str | None = None,
        memory_limit: int | str | None = None,
        fallback: str | None = None,
        precision: str | None = None,
        tolerance: float | None = None,
    ) -> "Model":
        """Builds the network in an ONNX file. The model serves every size of the dimensions that are open.

        `path` may also be the file's bytes, or an `onnx.ModelProto`, which is not changed.
        `shapes` gives inputs' shapes, with None for an open dimension. Other inputs are as the file has them.

        `dtype` ("f32", "f16" or "bf16") and `layout` are those inside the network; the tables may choose the layout.
        An input that needs more than `memory_limit`, in bytes or as text such as "2GB", runs in overlapping tiles.
        With `fallback="onnxruntime"`, the nodes that kernelwright cannot run go to ONNX Runtime.

        `precision` allows the convolutions "tf32" products of f32 data, or "half" sums of f16 data. `tolerance` gives
        each layer the precision that `kernelwright tune --tolerance` chose for these weights on this device.
        """
        from kernelwright.model.precisions import named_precisions
        from kernelwright.model.runner import Model
        from kernelwright.model.tiling.load import load_tiled
        from kernelwright.model.tolerance import checked_tolerance, stored_precisions
        from kernelwright.model.workload import read_model

        if tolerance is None:
            dtype = named_precisions(dtype, precision)
        else:
            dtype = stored_precisions(path, checked_tolerance(tolerance, dtype, precision, fallback), self._lookup)
        if fallback is not None:
            from kernelwright.model.fallback.runner import check_options, load_with_fallback

            check_options(fallback, dtype, layout, memory_limit)
            load = partial(self.load_model, dtype=dtype, layout=layout)
            return cast(Model, load_with_fallback(load, self._device, path, shapes, dtype))
        if memory_limit is not None:
            return load_tiled(self, path, shapes, dtype, layout, memory_limit)
        return Model(self, read_model(path, shapes, dtype).network_for(self._lookup, layout))

    def to_device(self, array: Array) -> DeviceArray:
        """A copy that stays on the device: a pyopencl array, a CUDA array with DLPack, or an aligned NumPy array."""
        if not isinstance(array, np.ndarray) or not array.size:
            raise InputError("to_device needs a NumPy array with at least one element")
        dtype_name(array.dtype, "the array's dtype", ALL_DTYPES)
        return self._device.to_device(array)

    def finish(self) -> None:
        """Waits for the calls that were given device arrays."""
        self._device.finish()
