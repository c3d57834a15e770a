"""The CUDA back end, on NVIDIA's own Python bindings: the driver API, and NVRTC to compile."""

from kernelwright.errors import DeviceError

try:
    from cuda.bindings import __version__, driver, nvrtc
except ImportError as error:
    raise DeviceError(
        f"CUDA is not available: NVIDIA's Python bindings do not load ({error}); install kernelwright's 'cuda' extra"
    ) from error

# PyTorch's builds for CUDA 12 may install older ones. Their NVRTC admits GPUs that have no profile.
if int(__version__.partition(".")[0]) < 13:
    raise DeviceError(
        f"CUDA is not available: NVIDIA's Python bindings are of version {__version__}, and 13 is needed; "
        "install kernelwright's 'cuda' extra, or use the device 'opencl'"
    )

__all__ = ["driver", "nvrtc"]
