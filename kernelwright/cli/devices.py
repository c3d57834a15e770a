"""kernelwright devices"""

from kernelwright.backends import open_device
from kernelwright.backends.device import Device
from kernelwright.cli import terminal
from kernelwright.errors import DeviceError


def devices() -> None:
    """List this machine's devices, by the names that --device takes."""
    rows = [_row(open_device("cpu"), "")]
    absence = None
    try:
        from kernelwright.backends.opencl_devices import is_emulator, list_devices

        listed = list_devices()
        try:
            preferred = open_device("opencl").spec
        except DeviceError as error:
            preferred, absence = "", error
        for index, found in enumerate(listed):
            spec = f"opencl:{index}"
            remark = "emulator" if is_emulator(found) else "chosen by 'opencl'" if spec == preferred else ""
            rows.append(_row(open_device(spec), remark))
    except DeviceError as error:
        absence = error
    terminal.table(["Device", "Name", "Profile", ">Cores", ">Memory", "Compiler or driver", ""], rows)
    if absence:
        terminal.notice(str(absence))


def _row(device: Device, remark: str) -> list[str]:
    target, memory = device.target, f"{device.memory / 2**30:.1f} GiB"
    return [device.spec, device.hardware.name, target.profile, str(target.cores), memory, device.toolchain, remark]
