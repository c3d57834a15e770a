"""Generate kernels offline, tune them on the target device, load the winners at run time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelwright.errors import BuildError, DeviceError, Error, InputError, TableError
from kernelwright.runtime import Plan, Runtime

# These load on first use, for a quick start.
if TYPE_CHECKING:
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

_FUNCTIONS = {"tune": "tuner.tune", "conv": "runtime.convolution", "conv_transpose": "runtime.convolution"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kernelwright' has no attribute {name!r}")
    module = "ops" if name[0].isupper() else _FUNCTIONS.get(name, "runtime.movement")
    globals()[name] = value = getattr(import_module(f"kernelwright.{module}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
