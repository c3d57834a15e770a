"""Generate kernels offline, tune them on the target device, load the winners at run time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelwright.errors import BuildError, DeviceError, Error, InputError, TableError

# These load on first use. That makes the start quick, and lets the command handle Ctrl-C before NumPy is imported.
if TYPE_CHECKING:
    from kernelwright.api.convolution import conv, conv_transpose
    from kernelwright.api.movement import (
        batch_to_space,
        depth_to_space,
        max_pool,
        max_unpool,
        space_to_batch,
        space_to_depth,
        upsample,
    )
    from kernelwright.api.runtime import Runtime
    from kernelwright.api.tune_kernel import tune_kernel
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
    from kernelwright.runtime import Plan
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
    "tune_kernel",
    "upsample",
]

# Every other class is in `ops`, and every other function in `api.movement`.
_MODULES = {
    "Plan": "runtime",
    "Runtime": "api.runtime",
    "conv": "api.convolution",
    "conv_transpose": "api.convolution",
    "tune": "tuner.tune",
    "tune_kernel": "api.tune_kernel",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kernelwright' has no attribute {name!r}")
    module = _MODULES.get(name, "ops" if name[0].isupper() else "api.movement")
    globals()[name] = value = getattr(import_module(f"kernelwright.{module}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
