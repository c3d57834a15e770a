"""What the one-call functions share: a problem's fields from an array, and the kernels of each device."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelwright.api.any_size import AnySize
from kernelwright.api.runtime import Runtime
from kernelwright.errors import InputError
from kernelwright.files import user_folder
from kernelwright.ops import Problem, fields
from kernelwright.ops.dtypes import DTYPES, dtype_name
from kernelwright.ops.problem import ImageProblem


def image_fields(x: object, layout: str) -> dict[str, Any]:
    """`input`, `dtype` and `layout` of the problem whose input is x."""
    if not isinstance(x, np.ndarray):
        raise InputError(f"x must be a NumPy array, not {type(x).__name__}")
    layout = fields.layout(layout)
    if x.ndim not in (4, 5):
        raise InputError(
            f"x must have four axes ({layout}), not shape {x.shape}; 1-D data has H = 1, and 3-D data has five axes"
        )
    sizes = (np.moveaxis(x, -1, 1) if layout == "NHWC" else x).shape
    return {"input": sizes, "dtype": dtype_name(x.dtype, "x's dtype"), "layout": layout}


def run_once(problem: Problem, device: str, *inputs: Any, **operands: Any) -> Any:
    """The kernels stay loaded for the next call, but no weights and no memory that grows with the size."""
    assert isinstance(problem, ImageProblem)
    if not isinstance(device, str):
        raise InputError(f"device must be text, such as 'cpu' or 'opencl', not {device!r}")
    folder = user_folder("tables")
    # A table is replaced, never edited, so the folder's time tells when the tables are to be read again.
    changed = folder.stat().st_mtime_ns if os.path.isdir(folder) else 0
    layers = _layers(device, folder, changed, user_folder("cache"))
    constants = problem.prepare(**{key: value for key, value in operands.items() if value is not None})
    kernels = layers.kernels(problem)
    plan = kernels.plan(constants) if constants else kernels.plan_without_constants
    out = np.empty(problem.output_shape, DTYPES[problem.dtype].numpy) if plan._sized_by_out else None
    try:
        return plan(*inputs, out=out)
    finally:
        with plan._sequence.lock:
            plan._sequence.release()


@lru_cache(maxsize=8)
def _layers(device: str, tables: Path, changed: int, cache: Path) -> AnySize:
    return AnySize(Runtime(device, tables=tables))
