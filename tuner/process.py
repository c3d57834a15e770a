"""The parent's handle on a worker process.

Workers are plain subprocesses. `multiprocessing` would run the user's script again in each, and is not allowed
inside a Dask worker. A fork would hang in any driver that the parent has already used.
"""

import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kernelwright.backends.cores import unbound
from kernelwright.tuner.results import FailureKind, was_killed

# No request may take longer, whatever its own limit.
LONGEST_REQUEST = 3600.0


class Failure(Exception):
    """A candidate's failure."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind, self.killed = kind, was_killed(message)


class OutOfTime(Exception):
    """The run's time is up. That says nothing about the candidate."""


class Process:
    """Only one thread may use it at a time, but any thread may set `cancelled`."""

    def __init__(self, folder: Path, cancelled: threading.Event) -> None:
        self._cancelled = cancelled
        # What kernels and drivers print would garble the terminal, so it goes to a file. That helps to explain a crash.
        self._log = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        path = [str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)]
        environment = {"PYTHONPATH": os.pathsep.join(path), "TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"}
        with ours, theirs, unbound():
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "kernelwright.tuner.worker", str(theirs.fileno()), str(folder)],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ | environment,
                start_new_session=True,  # Ctrl-C does not reach it, and `kill` ends its children too
            )
            ours.setblocking(True)
            theirs.setblocking(True)
            self._connection = Connection(ours.detach())

    @property
    def alive(self) -> bool:
        return not self._connection.closed

    def call(
        self, method: str, *arguments: Any, limit: Callable[[], float], deadline: Callable[[], float] = lambda: math.inf
    ) -> Any:
        """Sends a request and returns its answer.

        Raises Failure after `limit()` seconds, and OutOfTime once time.monotonic passes `deadline()`. Both are
        functions because they may change during the wait.
        """
        start = time.monotonic()
        if start > deadline() or self._cancelled.is_set():
            raise OutOfTime
        try:
            self._connection.send((method, arguments, min(limit(), LONGEST_REQUEST)))
            while not self._connection.poll(0.05):
                if time.monotonic() - start > limit():
                    self.kill()
                    raise Failure("timeout", f"its {method} did not end within {limit():.1f} s")
                if time.monotonic() > deadline() or self._cancelled.is_set():
                    self.kill()
                    raise OutOfTime
            kind, answer = self._connection.recv()
        except (EOFError, OSError):
            raise Failure("crash", self._describe_exit()) from None
        if kind:
            raise Failure(kind, answer)
        return answer

    def _describe_exit(self) -> str:
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 600))
        printed = self._log.read(600).decode(errors="replace").strip()
        self.kill()
        code = self._popen.returncode
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return f"the worker ended ({cause})" + (f": {printed}" if printed else "")

    def kill(self) -> None:
        """Ends the worker and whatever it has started."""
        if not self.alive:
            return
        with suppress(ProcessLookupError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver cannot die yet
            self._popen.wait(2)
        assert self._popen.stdin
        for handle in (self._popen.stdin, self._connection, self._log):
            handle.close()
