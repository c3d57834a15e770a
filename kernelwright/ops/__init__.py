"""Problems: what to compute, with validation, shapes and NumPy references. No device, no templates."""

from kernelwright.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from kernelwright.ops.convolution import Conv, ConvTranspose
from kernelwright.ops.pooling import MaxPool, MaxUnpool
from kernelwright.ops.problem import Problem, Tensor, problem_from_dict
from kernelwright.ops.quant import Quant
from kernelwright.ops.upsample import Upsample

__all__ = [
    "BatchToSpace",
    "Conv",
    "ConvTranspose",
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
