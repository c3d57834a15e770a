"""A stand-in for NVIDIA's driver, on which the real bindings, the real NVRTC's PTX and the exported C all run.

A test that uses it is skipped where the bindings are missing.

For a sweep of random problems and variants on it:

    LD_LIBRARY_PATH=$(python -m tests.support.cuda) python -m tests.support.draws "" --language opencl --device cuda
"""

import ctypes
import functools
import hashlib
import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from pathlib import Path

import pytest
from filelock import FileLock

from kernelwright.backends.cache import Cache

SOURCES = sorted(Path(__file__).parent.glob("*.[ch]"))


def require_bindings():
    pytest.importorskip("cuda.bindings", minversion="13", reason="needs kernelwright's 'cuda' extra")


def driver_folder():
    """The folder of the stand-in's libcuda.so.1, which is built on first use."""
    require_bindings()
    version = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES)).hexdigest()[:16]
    folder = Cache().folder / f"cuda-stand-in-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "libcuda.so.1").exists():
            flags = [
                "-O1",
                "-shared",
                "-fPIC",
                "-frounding-math",
                "-Wl,-Bsymbolic-functions",
                "-Wl,-soname,libcuda.so.1",
                "-lm",
                "-ldl",
            ]
            sources = [path for path in SOURCES if path.suffix == ".c"]
            subprocess.run(["gcc", "-o", folder / "libcuda.so.1", *sources, *flags], check=True)
    return folder


@functools.cache
def stand_in():
    """The library. A process that loads it first gets it wherever it asks for the driver."""
    return ctypes.CDLL(str(driver_folder() / "libcuda.so.1"))


def counted(name):
    """One of the counters at the top of driver.c."""
    return ctypes.c_size_t.in_dll(stand_in(), name).value


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _run(module, name, environment, arguments):
    os.environ.clear()
    os.environ.update(environment)
    stand_in().recover()
    try:
        getattr(import_module(module), name).__wrapped__(**arguments)
    except pytest.fail.Exception as failure:  # it cannot be pickled
        raise AssertionError(str(failure)) from failure


def on_stand_in(test):
    """Runs the test in another process, so that no other test finds a CUDA device. Its own subprocesses do."""

    @functools.wraps(test)
    def in_other_process(**arguments):
        environment = dict(os.environ, LD_LIBRARY_PATH=str(driver_folder()))
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        try:
            _process().submit(_run, test.__module__, test.__name__, environment, arguments).result()
        except BrokenProcessPool:
            _process.cache_clear()
            raise

    return in_other_process
