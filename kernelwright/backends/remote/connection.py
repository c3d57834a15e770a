"""A connection to a board: starting the runner there, and the tuner's side of the protocol in runner.h."""

import itertools
import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
import threading
import weakref
from collections import deque
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import IO, NamedTuple, NoReturn, TypeAlias

from kernelwright.backends import compiler
from kernelwright.backends.cache import Cache
from kernelwright.backends.remote.board import Board
from kernelwright.errors import BuildError, DeviceError, printable

# A part of the message for a connection that has dropped.
LOST = "was lost"
_MARK = "@kernelwright@"
# Whatever lies between two replies, such as a login's greeting, is skipped.
_REPLY = re.compile(rf"{_MARK} (\w+) (\d+) ?(.*)\n".encode())
_START_SECONDS = 60

_HERE = Path(__file__).parent
EXPORTED_SOURCES = _HERE.parents[1] / "templates/export/src"
_SOURCES = (
    _HERE.parent / "sequence.h",
    EXPORTED_SOURCES / "opencl_loader.h",
    *(_HERE / name for name in ("runner.h", "runner.c", "runner_cpu.c", "runner_opencl.c")),
)

# The shell reads this from its standard input, so no login shell has to parse it. The braces make it read all of it
# first, and it exits before their end: what follows on that input is for `head` and the runner.
_SCRIPT = """{{
ulimit -c 0
folder=$(mktemp -d "${{TMPDIR:-{temporary}}}/kernelwright.XXXXXX") || {{ echo "{mark} unwritable 0"; exit; }}
trap 'rm -rf "$folder"' EXIT
trap exit HUP INT TERM PIPE
echo "{mark} ok 0 $(uname -m)"
head -c {size} >"$folder/runner" && chmod 700 "$folder/runner" || {{ echo "{mark} unwritable 0"; exit; }}
TMPDIR=$folder XDG_CACHE_HOME=$folder {prefix} "$folder/runner" "$folder"
echo "{mark} exit 0 $?"
exit
}}
"""

Request = IntEnum(
    "Request",
    "READ_FILE RELEASE ALLOCATE WRITE READ FILL COPY COMPARE RECORD LAUNCH TIME FINISH OPEN_CPU LOAD_LIBRARY "
    "LIST_OPENCL OPEN_OPENCL BUILD_PROGRAM READ_BINARY READ_LIMITS",
    start=0,
)


class RunnerCrashed(DeviceError):
    """The runner has ended, while the connection held."""


class Runner(NamedTuple):
    """The runner's executable."""

    content: bytes
    machine: str  # that its compiler builds for

    @classmethod
    def build(cls, board: Board) -> "Runner":
        if compiler.find_compiler() is None:
            raise DeviceError(
                f"tuning on {board.address} needs a C compiler for that board ({compiler.why_missing()}); "
                "install one and name it in CC, as in CC=aarch64-linux-gnu-gcc"
            )
        source = re.sub(r'#include ".*"\n', "", "".join(path.read_text(encoding="utf-8") for path in _SOURCES))
        machine = compiler.compiler_machine()
        try:
            return cls(compiler.precompile(source, ("-D_GNU_SOURCE",), Cache(), machine, compiler.PROGRAM), machine)
        except BuildError as error:
            raise DeviceError(
                f"the runner for {board.address} does not build; CC must name a compiler for Linux or Android "
                f"that has its C library. {error}"
            ) from None


class Handle:
    """One of the runner's objects, which is released with the last reference to this."""

    def __init__(self, number: int) -> None:
        self.number = number


# A request's argument: a word, a blob, or an object. None is no object.
Argument: TypeAlias = int | bytes | memoryview | str | Handle | None


class Connection:
    """A runner on a board. Threads take turns on it. `description` is the runner's first reply."""

    def __init__(self, board: Board, runner: Runner) -> None:
        self._board, self._runner, self._lock = board, runner, threading.Lock()
        self._numbers, self._released, self._received = itertools.count(1), deque[int](), bytearray()
        self.machine, self.description = "", b""  # `machine` is as `uname -m` gives it
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._popen = subprocess.Popen(board.shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            raise DeviceError(f"cannot run {board.shell[0]} to reach {board.address}: {error.strerror}") from None
        assert self._popen.stdin and self._popen.stdout
        self._input, self._output = self._popen.stdin, self._popen.stdout
        self.close = weakref.finalize(self, _close, self._popen, self._input, self._output, self._log)
        values = {"temporary": board.temporary_folder, "prefix": shlex.join(board.prefix), "size": len(runner.content)}
        try:
            self._write([_SCRIPT.format(mark=_MARK, **values).encode(errors="surrogateescape")], flush=True)
            self.machine = self._reply().decode()
            self._write([runner.content], flush=True)
            self.description = self._reply()
        except BaseException:
            self.close()
            raise

    def new_handle(self) -> Handle:
        handle = Handle(next(self._numbers))
        # A finalizer may run in the middle of a request, so it only leaves a note for the next.
        weakref.finalize(handle, self._released.append, handle.number).atexit = False
        return handle

    def tell(self, request: Request, *arguments: Argument) -> None:
        """Sends a request that has no reply. If it fails, a later request raises the error."""
        with self._lock:
            self._send(request, arguments, flush=False)

    def ask(self, request: Request, *arguments: Argument) -> bytes:
        with self._lock:
            self._send(request, arguments, flush=True)
            return self._reply()

    def _send(self, request: Request, arguments: tuple[Argument, ...], flush: bool) -> None:
        if not self.close.alive:
            raise DeviceError(f"the connection to {self._board.address} {LOST}, and is closed")
        released = [word for _ in range(len(self._released)) for word in (Request.RELEASE, self._released.popleft())]
        self._write([part for value in (*released, request, *arguments) for part in _encoded(value)], flush)

    def _write(self, parts: list[bytes | memoryview], flush: bool) -> None:
        try:
            self._input.writelines(parts)
            if flush:
                self._input.flush()
        except OSError:
            while True:  # the last reply says why, or its absence does
                self._reply()

    def _reply(self) -> bytes:
        while not (line := _REPLY.search(self._received)):
            self._receive()
        kind, length, note = line[1].decode(), int(line[2]), bytes(line[3])
        del self._received[: line.end()]
        while len(self._received) < length:
            self._receive()
        content = note or bytes(self._received[:length])
        del self._received[:length]
        if kind == "ok":
            return content
        text = content.decode(errors="replace")[:4000]
        if kind == "build" and not re.search(compiler.SHORTAGES, text):
            raise BuildError(text)
        self._fail(kind, text)

    def _receive(self) -> None:
        if not self.description and not select.select([self._output], [], [], _START_SECONDS)[0]:
            self._fail("silent", "")
        if not (data := os.read(self._output.fileno(), 2**16)):
            self._fail("closed", "")
        self._received += data

    def _fail(self, kind: str, text: str) -> NoReturn:
        """Closes the connection, and raises the error that a reply of this kind stands for."""
        with open(os.dup(self._log.fileno()), "rb") as log:
            self.close()  # which waits for the last of what the board has printed
            log.seek(max(0, os.fstat(log.fileno()).st_size - 600))
            lines = [printable(line.strip()) for line in log.read().decode(errors="replace").splitlines()]
        board, printed = self._board, next(filter(None, reversed(lines)), "it printed nothing")
        if kind == "unwritable":
            raise DeviceError(
                f"cannot copy the runner to {board.address} ({printed}); "
                "free some space there, or name another folder in the board's TMPDIR"
            )
        if kind == "exit" and not self.description:
            raise DeviceError(self._why_no_start(int(text), printed))
        if kind == "exit":
            cause = signal.strsignal(int(text) - 128) if 128 < int(text) < 160 else f"exit status {text}"
            raise RunnerCrashed(f"the worker ended ({cause}) on {board.address}: {printed}")
        if kind == "silent":
            raise DeviceError(f"{board.address} did not answer within {_START_SECONDS} s ({printed}); {board.advice}")
        if kind == "closed" and not self.machine:
            raise DeviceError(f"cannot reach {board.address} ({printed}); {board.advice}")
        if kind == "closed":
            raise DeviceError(f"the connection to {board.address} {LOST}, or its shell has ended ({printed})")
        raise DeviceError(f"on {board.address}: {text}")

    def _why_no_start(self, status: int, printed: str) -> str:
        board, built_for = self._board, self._runner.machine
        if board.prefix and status == 127 and "runner" not in printed:
            advice = f"the remote prefix {shlex.join(board.prefix)!r} must be a command of the board"
        elif built_for != self.machine and not (built_for.startswith("arm") and self.machine.startswith("arm")):
            advice = f"it was built for {built_for}, but the board is {self.machine}; name a compiler for that in CC"
        elif "ermission denied" in printed:
            advice = "the board's TMPDIR must name a folder from which programs may run"
        else:
            advice = (
                "CC must name a compiler for the board's system, with a C library that is no newer than the board's"
            )
        return f"the runner does not start on {board.address} ({printed}): {advice}"


def _encoded(value: Argument) -> list[bytes | memoryview]:
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes | memoryview):
        return [len(value).to_bytes(8, "little"), value]
    return [int(value.number if isinstance(value, Handle) else value or 0).to_bytes(8, "little")]


def _close(popen: "subprocess.Popen[bytes]", requests: IO[bytes], *outputs: IO[bytes]) -> None:
    """The end of its input ends the runner, and then the shell removes the runner's folder."""
    os.set_blocking(requests.fileno(), False)  # requests that are still buffered must not hold this up
    with suppress(OSError):
        requests.close()
    try:
        popen.wait(3)
    except subprocess.TimeoutExpired:
        popen.kill()
        popen.wait()
    for file in outputs:
        file.close()
