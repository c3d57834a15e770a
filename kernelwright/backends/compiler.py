"""The system's C compiler, and the shared libraries that it makes.

A BuildError from here is about the source or the flags, and would recur. A failure that may pass, such as a full disk
or a killed compiler, is a DeviceError, so that no caller remembers it.
"""

import _ctypes
import ctypes
import glob
import os
import re
import shlex
import shutil
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from kernelwright.backends.cache import Cache, digest
from kernelwright.backends.cores import unbound
from kernelwright.errors import BuildError, DeviceError

# Multiply-adds may fuse, but nothing is reordered: there is no fast math.
FLAGS = ("-O2", "-std=gnu11", "-ffp-contract=fast", "-fno-strict-aliasing")

# How a source is linked: the arguments before it, and the libraries after it.
Linking: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
LIBRARY: Linking = ("-shared", "-fPIC"), ("-lm",)
PROGRAM: Linking = ("-pthread",), ("-lm", "-ldl")

# A part of the message for a compiler that a signal ended.
KILLED = "was killed"
# SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM, as a process's status and as a wrapping shell's.
_KILL_STATUSES = {status for number in (1, 2, 3, 9, 15) for status in (-number, 128 + number)}
# How gcc, collect2 and clang report that one of their own subprocesses was killed.
_KILL_MESSAGES = r"(Hangup|Interrupt|Quit|Killed|Terminated)( signal terminated|\]|\s*$| \(program)"
# How compilers, linkers, the loader and drivers report a lack of disk space, memory or other resources.
SHORTAGES = (
    "No space left on device|Disk quota exceeded|File size limit exceeded|File too large|Input/output error|"
    "Cannot allocate memory|out of memory|memory exhausted|bad_alloc|failed to map segment|"
    "Too many open files|Resource temporarily unavailable|OUT_OF_HOST_MEMORY"
)


class Binary(NamedTuple):
    content: bytes
    path: Path | None  # in the cache, where it may be deleted at any moment


def find_compiler() -> list[str] | None:
    """The command in CC, or else the first of cc, gcc and clang on the PATH."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise DeviceError(f"CC={os.environ['CC']!r} is not a command: {str(error).lower()}") from error
    for name, *options in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return [os.path.abspath(path), *options]  # it runs in another folder
    return None


def why_missing() -> str:
    return f"CC={os.environ['CC']!r} was not found" if os.environ.get("CC") else "no cc, gcc or clang on the PATH"


def require_compiler() -> list[str]:
    compiler = find_compiler()
    if compiler is None:
        raise DeviceError(
            f"a C compiler is needed to build this kernel ({why_missing()}); install gcc or clang, name one in CC, "
            "or fill the cache on another machine with `kernelwright precompile`"
        )
    return compiler


def compiler_version() -> str:
    return _run_compiler(["--version"])[1].partition("\n")[0]


def compiler_machine() -> str:
    """The architecture that the compiler builds for, such as x86_64."""
    machine = _run_compiler(["-dumpmachine"])[1].partition("-")[0]
    return "arm" if machine.startswith("armv") else machine


def process_machine() -> str:
    """The architecture of this process, by the same names. A 32-bit one may run on a 64-bit system."""
    machine = os.uname().machine
    if machine.startswith(("arm", "aarch64")):
        return "aarch64" if sys.maxsize > 2**32 else "arm"
    return machine


def _run_compiler(arguments: Sequence[str], folder: Path | None = None) -> tuple[int, str, str]:
    """Its exit status, its output and its complaints."""
    import subprocess

    command = [*require_compiler(), *arguments]
    environment = os.environ | {"LC_ALL": "C"}  # for messages that the patterns above can match
    try:
        with unbound():
            run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise DeviceError(f"cannot run the C compiler {command[0]}: {error}") from error
    complaints = run.stderr.strip()
    if run.returncode and re.search(SHORTAGES, complaints):
        raise DeviceError(f"{command[0]} ran out of resources; free some and try again:\n{complaints[:4000]}")
    if run.returncode in _KILL_STATUSES or (run.returncode and re.search(_KILL_MESSAGES, complaints, re.MULTILINE)):
        raise DeviceError(f"{command[0]} {KILLED}, by the user or for lack of memory; try again")
    return run.returncode, run.stdout, complaints[:4000]


def _stem(source: str, flags: Sequence[str], machine: str) -> str:
    return f"binaries/{digest(source, FLAGS, tuple(flags), machine or process_machine())}"


def _name(stem: str, compiler: Sequence[str]) -> str:
    # The file's size and time stand for the compiler's version, which would take a process to ask for.
    status = os.stat(compiler[0])
    return f"{stem}-{digest(compiler, status.st_size, status.st_mtime_ns)[:8]}.so"


def library_name(source: str, flags: Sequence[str], machine: str = "") -> str:
    """The name in the cache of what the present compiler makes of the source."""
    return _name(_stem(source, flags, machine), require_compiler())


def cached_library(source: str, flags: Sequence[str], cache: Cache) -> Binary | None:
    """An undamaged binary from this compiler. With no compiler, one that was made on another machine serves."""
    stem, compiler = _stem(source, flags, ""), find_compiler()
    for name in [_name(stem, compiler)] if compiler else sorted(glob.glob(f"{stem}-*.so", root_dir=cache.folder)):
        if (content := cache.read(name)) is not None:
            return Binary(content, cache.folder / name)
    return None


def build_library(source: str, flags: Sequence[str], cache: Cache) -> Binary:
    """Takes the binary from the cache, or compiles it and puts it there."""
    if binary := cached_library(source, flags, cache):
        return binary
    name, content = library_name(source, flags), _compile(source, flags)
    return Binary(content, cache.folder / name if cache.write(name, content) else None)


def optional_library(source: str, flags: Sequence[str], cache: Cache) -> Binary | None:
    """The source built with flags that a compiler may lack. None means that it does, which the cache remembers."""
    if (binary := cached_library(source, flags, cache)) or not find_compiler():
        return binary
    refusal = f"{library_name(source, flags)}.refused"
    if cache.read(refusal) is not None:
        return None
    with suppress(BuildError):
        return build_library(source, flags, cache)
    # Not every passing failure can be told by its message. The refusal is definite only if the same source builds
    # without the flags, and then fails with them again.
    build_library(source, (), cache)
    try:
        return build_library(source, flags, cache)
    except BuildError as error:
        cache.write(refusal, str(error).encode())
        return None


def load_library(source: str, flags: Sequence[str], cache: Cache, *, unload: bool = True) -> ctypes.CDLL:
    """The source as a loaded library, which is closed with the last reference to it if `unload` is set."""
    library = open_library(build_library(source, flags, cache))
    if unload:
        weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    return library


def open_library(binary: Binary) -> ctypes.CDLL:
    """Loads the cache's file, or a temporary copy if that file is gone."""
    if binary.path:
        with suppress(FileNotFoundError):
            return _open(binary.path)
    with _temporary_folder() as folder:
        (folder / "kernel.so").write_bytes(binary.content)
        return _open(folder / "kernel.so")


def _open(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        # Another process may have deleted the file and made it again.
        if not path.exists() or re.match(f"{re.escape(str(path))}: .*No such file", str(error)):
            raise FileNotFoundError(path) from error
        if os.statvfs(path).f_flag & os.ST_NOEXEC:
            raise DeviceError(
                f"cannot load kernels from {path.parent}, which is mounted noexec; "
                "KERNELWRIGHT_CACHE and TMPDIR must name folders from which programs may run"
            ) from error
        kind = DeviceError if re.search(SHORTAGES, str(error)) else BuildError
        raise kind(f"cannot load a compiled kernel: {error}") from error


def precompile(source: str, flags: Sequence[str], cache: Cache, machine: str, linking: Linking = LIBRARY) -> bytes:
    """Puts the binary in the cache without loading it, for a machine of the compiler's architecture, and returns it."""
    name = library_name(source, flags, machine)
    if (content := cache.read(name)) is None:
        cache.write(name, content := _compile(source, flags, linking))
    return content


def _compile(source: str, flags: Sequence[str], linking: Linking = LIBRARY) -> bytes:
    link_flags, libraries = linking
    arguments = [*FLAGS, *flags, *link_flags, "-pipe", "kernel.c", "-o", "kernel.so", *libraries]
    with _temporary_folder() as folder:
        (folder / "kernel.c").write_text(source, encoding="utf-8")
        status, _, complaints = _run_compiler(arguments, folder)
        if status:
            raise BuildError(f"{require_compiler()[0]} could not compile the kernel:\n{complaints}")
        return (folder / "kernel.so").read_bytes()


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    import tempfile

    try:
        with tempfile.TemporaryDirectory(prefix="kernelwright-") as folder:
            yield Path(folder)
    except OSError as error:
        raise DeviceError(
            f"cannot make a kernel's temporary files ({error}); free some space, or name another folder in TMPDIR"
        ) from error
