"""Generate kernels offline, tune them on the target device, load the winners at run time."""

from typing import TYPE_CHECKING, Any

from kernelwright.errors import BuildError, DeviceError, Error, InputError, TableError
from kernelwright.ops import Conv, ConvTranspose, Quant
from kernelwright.runtime import Plan, Runtime
from kernelwright.runtime.convolution import conv, conv_transpose

if TYPE_CHECKING:
    from kernelwright.tuner.tune import tune

__all__ = [
    "BuildError",
    "Conv",
    "ConvTranspose",
    "DeviceError",
    "Error",
    "InputError",
    "Plan",
    "Quant",
    "Runtime",
    "TableError",
    "conv",
    "conv_transpose",
    "tune",
]

# Names whose modules are too heavy to load with the runtime.
_LAZY = {"tune": "kernelwright.tuner.tune"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'kernelwright' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY[name]), name)
