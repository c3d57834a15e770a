"""The CUDA back end, on NVIDIA's own Python bindings: the driver API, and NVRTC to compile."""

from kernelwright.errors import DeviceError

try:
    from cuda.bindings import driver, nvrtc
except ImportError as error:
    raise DeviceError(
        f"CUDA is not available: NVIDIA's Python bindings do not load ({error}); install kernelwright's 'cuda' extra"
    ) from error

__all__ = ["driver", "nvrtc"]
