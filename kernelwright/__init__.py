"""Generate kernels offline, tune them on the target device, load the winners at run time."""

from typing import TYPE_CHECKING, Any

from kernelwright.errors import BuildError, DeviceError, Error, InputError, TableError
from kernelwright.ops import (
    Argument,
    BatchToSpace,
    Conv,
    ConvTranspose,
    CustomProblem,
    DepthToSpace,
    MaxPool,
    MaxUnpool,
    Quant,
    SpaceToBatch,
    SpaceToDepth,
    Upsample,
)
from kernelwright.runtime import Plan, Runtime
from kernelwright.runtime.convolution import conv, conv_transpose
from kernelwright.runtime.movement import (
    batch_to_space,
    depth_to_space,
    max_pool,
    max_unpool,
    space_to_batch,
    space_to_depth,
    upsample,
)

if TYPE_CHECKING:
    from kernelwright.tuner.tune import tune

__all__ = [
    "Argument",
    "BatchToSpace",
    "BuildError",
    "Conv",
    "ConvTranspose",
    "CustomProblem",
    "DepthToSpace",
    "DeviceError",
    "Error",
    "InputError",
    "MaxPool",
    "MaxUnpool",
    "Plan",
    "Quant",
    "Runtime",
    "SpaceToBatch",
    "SpaceToDepth",
    "TableError",
    "Upsample",
    "batch_to_space",
    "conv",
    "conv_transpose",
    "depth_to_space",
    "max_pool",
    "max_unpool",
    "space_to_batch",
    "space_to_depth",
    "tune",
    "upsample",
]

# Names whose modules are too heavy to load with the runtime.
_LAZY = {"tune": "kernelwright.tuner.tune"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'kernelwright' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY[name]), name)
