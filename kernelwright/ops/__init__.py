"""Problems: what to compute, with validation, shapes and NumPy references. No device, no templates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelwright.ops.custom import Argument, CustomProblem
from kernelwright.ops.problem import Problem, Tensor, problem_from_dict
from kernelwright.ops.quant import Quant

# Each class takes milliseconds to define, so a program loads only the operators that it uses.
if TYPE_CHECKING:
    from kernelwright.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
    from kernelwright.ops.convolution import Conv, ConvTranspose
    from kernelwright.ops.pooling import MaxPool, MaxUnpool
    from kernelwright.ops.upsample import Upsample

__all__ = [
    "Argument",
    "BatchToSpace",
    "Conv",
    "ConvTranspose",
    "CustomProblem",
    "DepthToSpace",
    "MaxPool",
    "MaxUnpool",
    "Problem",
    "Quant",
    "SpaceToBatch",
    "SpaceToDepth",
    "Tensor",
    "Upsample",
    "problem_from_dict",
]

_MODULES = {
    "blocks": ("BatchToSpace", "DepthToSpace", "SpaceToBatch", "SpaceToDepth"),
    "convolution": ("Conv", "ConvTranspose"),
    "pooling": ("MaxPool", "MaxUnpool"),
    "upsample": ("Upsample",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
