"""A dialect is one language's table of spellings. Shared code and shared templates ask it, never the language."""

from kernelwright.gen.dialects.base import Dialect
from kernelwright.gen.dialects.c import CDialect
from kernelwright.gen.dialects.cuda import CudaDialect
from kernelwright.gen.dialects.opencl import OpenCLDialect
from kernelwright.gen.dialects.vectors import Vectors
from kernelwright.gen.target import Target

__all__ = ["DIALECTS", "Dialect", "Vectors", "compiler_flags"]

# By a target's `language`.
DIALECTS: dict[str, type[Dialect]] = {"c": CDialect, "opencl": OpenCLDialect, "cuda": CudaDialect}


def compiler_flags(target: Target) -> tuple[str, ...]:
    return DIALECTS[target.language].flags(target)
