"""Running problems: look a variant up, load its binary, call it."""

from kernelwright.runtime.loader import KernelLoader
from kernelwright.runtime.plan import Plan

__all__ = ["KernelLoader", "Plan"]
