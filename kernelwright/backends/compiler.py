"""The system's C compiler, and the shared libraries that it makes."""

import _ctypes
import ctypes
import os
import shlex
import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path

from kernelwright.backends.cache import Cache, digest
from kernelwright.errors import BuildError, DeviceError

# Multiply-adds may fuse, but nothing is reordered: there is no fast math.
FLAGS = ("-O2", "-std=gnu11", "-ffp-contract=fast", "-fno-strict-aliasing")


def find_compiler() -> list[str] | None:
    """The command in CC, or else the first of cc, gcc and clang on the PATH."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for name, *options in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return [path, *options]
    return None


def require_compiler() -> list[str]:
    compiler = find_compiler()
    if compiler is None:
        tried = f"CC={os.environ['CC']!r} was not found" if os.environ.get("CC") else "no cc, gcc or clang on the PATH"
        raise DeviceError(
            f"a C compiler is needed to build this kernel ({tried}); install gcc or clang, or name one in CC"
        )
    return compiler


def compiler_version() -> str:
    import subprocess

    run = subprocess.run([*require_compiler(), "--version"], capture_output=True, text=True, errors="replace")
    return run.stdout.partition("\n")[0]


def load_library(source: str, flags: Sequence[str], cache: Cache, *, unload: bool = True) -> ctypes.CDLL:
    """The source as a loaded library, which is closed with the last reference to it if `unload` is set."""
    stem = digest(source, FLAGS, tuple(flags), os.uname().machine)
    compiler = find_compiler()
    if compiler is None:
        # A cache that was filled on another machine serves, whichever compiler filled it.
        names = [f"binaries/{path.name}" for path in sorted(cache.folder.glob(f"binaries/{stem}-*.so"))]
    else:
        # An update changes the compiler's file, which is quicker to look at than its version.
        status = os.stat(compiler[0])
        names = [f"binaries/{stem}-{digest(compiler, status.st_size, status.st_mtime_ns)[:8]}.so"]
    for name in names:
        if cache.read(name) is not None:
            return _open(cache.folder / name, unload)
    return _compile(source, flags, cache, names[0] if names else "", unload)


def _compile(source: str, flags: Sequence[str], cache: Cache, name: str, unload: bool) -> ctypes.CDLL:
    import subprocess
    import tempfile

    command = [
        *require_compiler(),
        *FLAGS,
        *flags,
        "-shared",
        "-fPIC",
        "-pipe",
        "kernel.c",
        "-o",
        "kernel.so",
        "-lm",
    ]
    try:
        with tempfile.TemporaryDirectory(prefix="kernelwright-") as folder:
            Path(folder, "kernel.c").write_text(source, encoding="utf-8")
            run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if run.returncode:
                raise BuildError(f"{command[0]} could not compile the kernel:\n{run.stderr.strip()[:4000]}")
            built = Path(folder, "kernel.so")
            return _open(cache.folder / name if cache.write(name, built.read_bytes()) else built, unload)
    except OSError as error:
        raise DeviceError(f"cannot run the C compiler {command[0]}: {error}") from error


def _open(path: Path, unload: bool) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"cannot load a compiled kernel: {error}") from error
    if unload:
        weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    return library
