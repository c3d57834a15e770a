"""Problems: what to compute, with validation, shapes and NumPy references. No device, no templates."""

from kernelwright.ops import arrays, averaging, fused  # noqa: F401 (tables hold these too, by their op)
from kernelwright.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from kernelwright.ops.convolution import Conv, ConvTranspose
from kernelwright.ops.custom import Argument, CustomProblem
from kernelwright.ops.pooling import MaxPool, MaxUnpool
from kernelwright.ops.problem import Problem, Tensor, problem_from_dict
from kernelwright.ops.quant import Quant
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
