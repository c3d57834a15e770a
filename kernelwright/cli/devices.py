"""kernelwright devices"""

from kernelwright.backends import BACKENDS, Backend, open_device, present_devices
from kernelwright.backends.device import Device
from kernelwright.cli import terminal
from kernelwright.errors import DeviceError


def devices() -> None:
    """List this machine's devices, by the names that --device takes."""
    rows, notices = [], []
    for backend in BACKENDS:
        found, errors = present_devices(backend)
        try:
            chosen = open_device(backend.name).spec
        except DeviceError as error:
            chosen, errors = "", [*errors, error]
        rows += [_row(device, _remark(device, backend, chosen)) for device in found]
        notices.extend([str(error) for error in errors if found or not backend.only_by_name])
    terminal.table(["Device", "Name", "Profile", ">Cores", ">Memory", "Compiler or driver", ""], rows)
    for text in dict.fromkeys(notices):
        terminal.notice(text)


def _remark(device: Device, backend: Backend, chosen: str) -> str:
    if device.emulated:
        return "emulator"
    return f"chosen by '{backend.name}'" if device.spec == chosen != backend.name else ""


def _row(device: Device, remark: str) -> list[str]:
    target, memory = device.target, f"{device.memory / 2**30:.1f} GiB"
    return [device.spec, device.hardware.name, target.profile, str(target.cores), memory, device.toolchain, remark]
