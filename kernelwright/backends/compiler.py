"""The system's C compiler, and the shared libraries that it makes."""

import _ctypes
import ctypes
import glob
import os
import shlex
import shutil
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernelwright.backends.cache import Cache, digest
from kernelwright.errors import BuildError, DeviceError

# Multiply-adds may fuse, but nothing is reordered: there is no fast math.
FLAGS = ("-O2", "-std=gnu11", "-ffp-contract=fast", "-fno-strict-aliasing")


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


def require_compiler() -> list[str]:
    compiler = find_compiler()
    if compiler is None:
        tried = f"CC={os.environ['CC']!r} was not found" if os.environ.get("CC") else "no cc, gcc or clang on the PATH"
        raise DeviceError(
            f"a C compiler is needed to build this kernel ({tried}); install gcc or clang, name one in CC, "
            "or fill the cache on another machine with `kernelwright precompile`"
        )
    return compiler


def compiler_version() -> str:
    return _ask_compiler("--version")


def compiler_machine() -> str:
    """The architecture that the compiler builds for, such as x86_64."""
    return _ask_compiler("-dumpmachine").partition("-")[0]


def _ask_compiler(option: str) -> str:
    import subprocess

    run = subprocess.run([*require_compiler(), option], capture_output=True, text=True, errors="replace")
    return run.stdout.partition("\n")[0]


def _stem(source: str, flags: Sequence[str], machine: str) -> str:
    return f"binaries/{digest(source, FLAGS, tuple(flags), machine or os.uname().machine)}"


def _name(stem: str, compiler: Sequence[str]) -> str:
    # An update changes the compiler's file, which is quicker to look at than its version.
    status = os.stat(compiler[0])
    return f"{stem}-{digest(compiler, status.st_size, status.st_mtime_ns)[:8]}.so"


def cached_library(source: str, flags: Sequence[str], cache: Cache) -> Path | None:
    """A sound binary from this compiler. With no compiler, one that was made on another machine serves."""
    stem, compiler = _stem(source, flags, ""), find_compiler()
    names = [_name(stem, compiler)] if compiler else sorted(glob.glob(f"{stem}-*.so", root_dir=cache.folder))
    return next((cache.folder / name for name in names if cache.read(name) is not None), None)


def load_library(source: str, flags: Sequence[str], cache: Cache, *, unload: bool = True) -> ctypes.CDLL:
    """The source as a loaded library, which is closed with the last reference to it if `unload` is set."""
    if path := cached_library(source, flags, cache):
        return _open(path, unload)
    with _compiled(source, flags) as built:
        name = _name(_stem(source, flags, ""), require_compiler())
        return _open(cache.folder / name if cache.write(name, built.read_bytes()) else built, unload)


def precompile(source: str, flags: Sequence[str], cache: Cache, machine: str) -> None:
    """Puts the library in the cache without loading it, for a machine of the compiler's architecture."""
    name = _name(_stem(source, flags, machine), require_compiler())
    if cache.read(name) is None:
        with _compiled(source, flags) as built:
            cache.write(name, built.read_bytes())


@contextmanager
def _compiled(source: str, flags: Sequence[str]) -> Iterator[Path]:
    import subprocess
    import tempfile

    command = [*require_compiler(), *FLAGS, *flags, "-shared", "-fPIC", "-pipe", "kernel.c", "-o", "kernel.so", "-lm"]
    try:
        with tempfile.TemporaryDirectory(prefix="kernelwright-") as folder:
            Path(folder, "kernel.c").write_text(source, encoding="utf-8")
            run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if run.returncode:
                raise BuildError(f"{command[0]} could not compile the kernel:\n{run.stderr.strip()[:4000]}")
            yield Path(folder, "kernel.so")
    except OSError as error:
        raise DeviceError(f"cannot run the C compiler {command[0]}: {error}") from error


def _open(path: Path, unload: bool) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        if path.exists() and os.statvfs(path).f_flag & os.ST_NOEXEC:
            raise DeviceError(
                f"cannot load kernels from {path.parent}, which is mounted noexec; "
                "KERNELWRIGHT_CACHE and TMPDIR must name folders from which programs may run"
            ) from error
        raise BuildError(f"cannot load a compiled kernel: {error}") from error
    if unload:
        weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    return library
