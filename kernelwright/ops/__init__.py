"""Problems: what to compute, with validation, shapes and NumPy references. No device, no templates."""

from kernelwright.ops.convolution import Conv, ConvTranspose
from kernelwright.ops.problem import Problem, Tensor, problem_from_dict
from kernelwright.ops.quant import Quant

__all__ = ["Conv", "ConvTranspose", "Problem", "Quant", "Tensor", "problem_from_dict"]
