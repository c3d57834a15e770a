"""Devices: finding them, building kernels for them and running those. No other package knows a driver."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from kernelwright.backends.device import Device
from kernelwright.errors import DeviceError, InputError

if TYPE_CHECKING:
    from kernelwright.backends.remote.board import Board


class Backend(NamedTuple):
    """What can be known of a back end without loading its driver."""

    name: str  # a device's spec is this name, or "name:selector"
    language: str  # of its targets: a key of gen.dialects.DIALECTS
    device_class: str  # the dotted path of its Device, which is imported on first use
    selectors: tuple[str, ...] = ()  # the forms of a selector, for messages
    options: tuple[str, ...] = ()  # those keywords of `open_device` that its devices take
    profile: str | None = None  # what sources are generated for by default; None means this machine's device
    remote_class: str | None = None  # as `device_class`, for a board's device
    only_by_name: bool = False  # whether it is passed over where all devices are used, and its absence not reported
    compiles_exports: bool = False  # whether an export holds its device's `exported_code` in place of the source

    def load(self, remote: bool = False) -> type[Device]:
        if (path := self.remote_class if remote else self.device_class) is None:
            raise InputError(f"the device {self.name!r} cannot be tuned on a board; leave out --remote")
        module, _, name = path.rpartition(".")
        loaded: type[Device] = getattr(import_module(module), name)
        return loaded


# The first is the default.
BACKENDS = [
    Backend(
        "cpu",
        "c",
        "kernelwright.backends.cpu.CpuDevice",
        options=("threads",),
        remote_class="kernelwright.backends.remote.cpu.RemoteCpuDevice",
    ),
    Backend(
        "opencl",
        "opencl",
        "kernelwright.backends.opencl.OpenCLDevice",
        selectors=("N", "name=TEXT"),
        options=("queue",),
        profile="desktop-gpu",
        remote_class="kernelwright.backends.remote.opencl.RemoteOpenCLDevice",
    ),
    Backend(
        "cuda",
        "cuda",
        "kernelwright.backends.cuda.device.CudaDevice",
        selectors=("N",),
        options=("queue",),
        profile="cuda-sm80",
        only_by_name=True,
        compiles_exports=True,
    ),
]


def backend_of(spec: object) -> Backend | None:
    """The back end that a spec such as "opencl:1" names, whether or not it has that device."""
    name, colon, _ = spec.strip().lower().partition(":") if isinstance(spec, str) else ("", "", "")
    return next((backend for backend in BACKENDS if backend.name == name and (backend.selectors or not colon)), None)


def backend_for(language: str | None) -> Backend:
    """The back end that runs kernels in a language; for None, the default one."""
    for backend in BACKENDS:
        if language in (None, backend.language):
            return backend
    raise InputError(f"no back end runs {language!r} kernels; use {', '.join(b.language for b in BACKENDS)}")


def spec_forms() -> str:
    """The ways to name a device, for messages."""
    *forms, last = (form for b in BACKENDS for form in (b.name, *(f"{b.name}:{text}" for text in b.selectors)))
    return f"{', '.join(forms)} or {last}"


def open_device(
    spec: str | None = None, *, threads: int | None = None, queue: Any = None, board: "Board | None" = None
) -> Device:
    """Opens a device by one of the `spec_forms`. The default is "cpu", or the OpenCL device of `queue`."""
    if spec is None:
        spec = (BACKENDS[0] if queue is None else _taking("queue")).name
    backend = backend_of(spec)
    if backend is None:
        raise InputError(f"there is no device {spec!r}; use {spec_forms()}")
    options = {name: value for name, value in (("threads", threads), ("queue", queue)) if value is not None}
    for name in options.keys() - backend.options:
        raise InputError(f"{name} is for the device {_taking(name).name!r}; leave it out for {backend.name!r}")
    options |= {"board": board} if board else {}
    return backend.load(remote=board is not None).open(spec.strip().partition(":")[2], **options)


def _taking(option: str) -> Backend:
    return next(backend for backend in BACKENDS if option in backend.options)


def present_devices(backend: Backend, threads: int | None = None) -> tuple[list[Device], list[DeviceError]]:
    """Opens all of a back end's devices. Returns those that opened, and the errors of the others or of the driver.

    `threads` applies only where the back end takes it.
    """
    devices, errors = [], []
    try:
        specs = backend.load().specs()
    except DeviceError as error:
        return [], [error]
    for spec in specs:
        try:
            devices.append(open_device(spec, threads=threads if "threads" in backend.options else None))
        except DeviceError as error:
            errors.append(error)
    return devices, errors
