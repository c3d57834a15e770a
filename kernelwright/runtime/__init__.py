"""Running problems: look a variant up, load its binary, call it."""

from kernelwright.runtime.plan import Plan
from kernelwright.runtime.runtime import Runtime

__all__ = ["Plan", "Runtime"]
