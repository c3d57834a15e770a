"""The worker process. It builds and runs candidates, so that one that crashes or hangs harms nothing else.

It receives plain data and answers one request at a time. Its parent makes all decisions.
With a board's device, the candidates run in the worker's runner on that board.
"""

import hashlib
import math
import os
import pickle
import resource
import shutil
import signal
import sys
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.backends.device import Device, LaunchSequence, Program
from kernelwright.backends.remote.connection import RunnerCrashed
from kernelwright.errors import BuildError, DeviceError, InputError
from kernelwright.gen.kernel import Kernel
from kernelwright.ops.dtypes import Array
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.runtime.layers import OWN_BYTES
from kernelwright.tuner.check import Bench

# A sample lasts about this long, however short the kernel.
SAMPLE_SECONDS = 0.002


class _TemporaryCache(Cache):
    """Reads from the user's cache too, but writes to a temporary folder. Only the winners are copied to the user's."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.user, self.used = Cache(), set[str]()

    def read(self, name: str) -> bytes | None:
        self.used.add(name)
        content = super().read(name)
        if content is None and (content := self.user.read(name)) is not None and not self.write(name, content):
            return None
        return content


class Service:
    """Its methods are the requests that a worker answers."""

    def __init__(self, folder: Path, device: Device | str, threads: int | None) -> None:
        """`device` is a board's, or the spec of one of this machine's."""
        self._device = open_device(device, threads=threads) if isinstance(device, str) else device
        self._cache = _TemporaryCache(folder / "cache")
        self._programs: dict[str, list[Program]] = {}  # one for each bench
        self._instances: dict[str, LaunchSequence] = {}
        self._fastest: dict[str, float] = {}
        self._files: dict[str, set[str]] = {}
        self._first_files: set[str] = set()  # these include the library of threads, which only one build loads

    def load(self, path: Path) -> None:
        """Loads the test cases, each with the values of the open sizes. Kernels are timed on the first."""
        self.retain(())
        with path.open("rb") as file:
            cases = pickle.load(file)
        self._sizes = [values for values, _ in cases]
        self._benches = [Bench(self._device, case) for _, case in cases]
        self._device.finish()  # a board may still be receiving them

    def compile(self, kernel: Kernel) -> None:
        self._device.compile(kernel, self._cache)

    def build(self, key: str, kernel: Kernel) -> None:
        self._cache.used = set()
        first, *others = self._sizes
        self._programs[key] = [self._build_at(kernel, first)]
        self._programs[key] += [self._device.build(kernel.at(values), self._cache) for values in others]
        self._files[key] = set(self._cache.used)

    def _build_at(self, kernel: Kernel, values: Mapping[str, int]) -> Program:
        try:
            SizeProgram(list(values), kernel.requirements, ())(values)
        except InputError as error:
            raise BuildError(str(error)) from None
        program = self._device.build(kernel.at(values), self._cache)
        self._first_files = self._first_files or set(self._cache.used)
        return program

    def check(self, key: str) -> None:
        runs = [bench.first_results(program) for bench, program in zip(self._benches, self._programs[key], strict=True)]
        self._instances[key], self._results = runs[0][0], [results for _, results in runs]

    def outputs(self, key: str) -> list[Array] | None:
        """What a kernel writes, unchecked. None if it wrote outside its buffers."""
        bench = self._benches[0]
        if bench.first_results(self._programs[key][0])[1] is None:
            return None
        return [self._device.to_host(array) for array in bench.arrays[len(bench.case.inputs) :]]

    def recheck(self, key: str) -> None:
        self._results = [self._benches[0].results(self._instances[key])]

    def compare(self) -> str | None:
        """Returns what is wrong with the last check's results. It is slow, and so runs without the device lock."""
        waiting, self._results = self._results, []
        for values, bench, results in zip(self._sizes, self._benches, waiting, strict=False):
            if fault := bench.compare(results):
                return f"with {', '.join(f'{name}={n}' for name, n in values.items())}: {fault}" if values else fault
        return None

    def sample(self, key: str) -> float:
        """Returns the seconds of one launch, as the mean of enough launches to fill SAMPLE_SECONDS."""
        instance = self._instances[key]
        # Another kernel has used the processor's caches since the last sample, so a short kernel first warms them.
        if self._fastest.get(key, 0) < SAMPLE_SECONDS:
            seconds = instance.time()
            self._fastest[key] = min(seconds, self._fastest.get(key, seconds))
            if seconds > 10 * SAMPLE_SECONDS and seconds == self._fastest[key]:
                return seconds  # a long kernel's first sample, for which its check was the warm-up
        seconds = instance.time(math.ceil(SAMPLE_SECONDS / self._fastest[key]))
        self._fastest[key] = min(seconds, self._fastest[key])
        return seconds

    def packing(self, key: str) -> str:
        """A checksum of the packed weights: the largest array that the kernel keeps. Empty if that is negligible."""
        arrays = self._programs[key][0].pack(self._benches[0].constants, zeroed=True).values()
        weights = max(arrays, key=lambda array: array.nbytes, default=None)
        if weights is None or weights.nbytes <= OWN_BYTES:
            return ""
        return hashlib.sha256(self._device.to_host(weights).tobytes()).hexdigest()

    def retain(self, keys: Collection[str]) -> None:
        for held in (self._programs, self._instances, self._fastest, self._files):
            for key in held.keys() - keys:
                del held[key]

    def cache_binary(self, key: str) -> None:
        for name in self._files[key] | self._first_files:
            if (content := self._cache.read(name)) is not None and self._cache.user.read(name) is None:
                self._cache.user.write(name, content)


def _die_with_parent(folder: Path) -> None:
    """Waits for the end of standard input, a pipe that closes when the parent ends. Then cleans up and exits."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # with any compiler that is running


def main() -> None:
    connection, folder = Connection(int(sys.argv[1])), Path(sys.argv[2])
    watchdog = threading.Thread(target=_die_with_parent, args=(folder,))
    watchdog.start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a KeyboardInterrupt would leave the watchdog waiting
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    service = None
    reply: tuple[str | None, object]
    with suppress(EOFError, OSError):
        while True:
            method, arguments, limit = connection.recv()
            # A driver that hangs while it holds the GIL would block the watchdog. The alarm then ends the process.
            signal.alarm(math.ceil(limit) + 5)
            try:
                if method == "open":
                    service, answer = arguments[0](folder, *arguments[1:]), None
                else:
                    answer = getattr(service, method)(*arguments)
                reply = None, answer
            except BuildError as error:
                reply = "build", str(error)
            except RunnerCrashed as error:
                reply = "crash", str(error)
            except (DeviceError, MemoryError, OSError) as error:
                reply = "device", str(error) or "out of memory"
            signal.alarm(0)
            connection.send(reply)
    watchdog.join()


if __name__ == "__main__":
    try:
        main()
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # without waiting for the watchdog
