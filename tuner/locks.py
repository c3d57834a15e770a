"""The device lock, which lets only one of a user's tuners on a host measure on a device at a time."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from kernelwright.backends.cache import digest
from kernelwright.backends.device import Device
from kernelwright.errors import Error
from kernelwright.tuner.process import OutOfTime


@contextmanager
def temporary_files() -> Iterator[None]:
    """Turns an OSError into an Error that says what to do about the temporary folder."""
    try:
        yield
    except OSError as error:
        raise Error(
            f"cannot make the tuner's temporary files ({error}); free some space, or name another folder in TMPDIR"
        ) from error


def resource_name(device: Device) -> str:
    """Names what a device runs on. Devices with the same name would disturb each other's timings."""
    if device.on_host:
        return "cores"
    # All of a board's devices share its memory and its heat.
    return digest(device.board) if device.board else digest(device.spec, device.hardware.name)


class DeviceLock:
    def __init__(self, device: Device, cancelled: threading.Event) -> None:
        stem = Path(tempfile.gettempdir(), f"kernelwright-{os.getuid()}-{resource_name(device)}")
        self._queue, self._device = FileLock(f"{stem}.door"), FileLock(f"{stem}.lock")
        self._threads, self._cancelled = threading.Lock(), cancelled

    @contextmanager
    def held(self, deadline: Callable[[], float]) -> Iterator[None]:
        with self._threads:
            # A waiting tuner holds the queue lock, so one that releases the device cannot take it again at once.
            self._acquire(self._queue, deadline)
            try:
                self._acquire(self._device, deadline)
            finally:
                self._queue.release()
            try:
                yield
            finally:
                self._device.release()

    def _acquire(self, lock: BaseFileLock, deadline: Callable[[], float]) -> None:
        while time.monotonic() < deadline() and not self._cancelled.is_set():
            with temporary_files(), suppress(Timeout):
                lock.acquire(timeout=0.1, poll_interval=0.02)
                return
        raise OutOfTime
