"""A machine that lacks something gets a clear message; a cache that fails costs only time."""

import ctypes
import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import cached_library, require_compiler

X = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
DOUBLED = X.repeat(2, 2).repeat(2, 3)


def doubled(device="cpu"):
    """On a new runtime. The one-call functions keep their kernels loaded, and would not read the cache again."""
    return kw.Runtime(device).plan(kw.Upsample(input=X.shape, scale=2))(X)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def python(code, **environment):
    run = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout + run.stderr


@pytest.mark.parametrize(
    ("variable", "cause"), [("CC", "CC='/no/such' was not found"), ("PATH", "no cc, gcc or clang")]
)
def test_a_missing_compiler_is_named(cache, monkeypatch, variable, cause):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, "/no/such")
    with pytest.raises(kw.DeviceError, match=cause):
        kw.upsample(X, 2)


@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        ("sys.modules['pyopencl'] = None", "PyOpenCL does not load"),
        ("import pyopencl; pyopencl.get_platforms = list", "no OpenCL device was found; install"),
    ],
)
def test_without_opencl_the_c_path_works_and_opencl_says_what_is_missing(sabotage, message):
    printed = python(f"""
import sys, numpy as np
{sabotage}
import kernelwright as kw
x = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
print("sum", kw.upsample(x, 2).sum())
try:
    kw.upsample(x, 2, device="opencl")
except kw.DeviceError as error:
    print(error)
""")
    assert "sum 264.0" in printed and message in printed


@pytest.mark.parametrize("spec", ["gpu", "metal:0", "cpu:1", "", "opencl:first", "opencl:99", "opencl:name=no such", 0])
def test_an_unknown_device_is_refused(spec):
    with pytest.raises(kw.Error, match=r"no (OpenCL )?device"):
        kw.Runtime(spec)


def test_a_damaged_cache_is_rebuilt(cache, device):
    doubled(device)
    for damage in (lambda content: content[: len(content) // 2], lambda content: bytes(64) + content[64:]):
        damaged = {path: damage(path.read_bytes()) for path in cache.glob("*/*")}
        for path, content in damaged.items():
            path.unlink()  # a library that is loaded must not change under its process
            path.write_bytes(content)
        np.testing.assert_array_equal(doubled(device), DOUBLED)
        assert sum(path.read_bytes() != content for path, content in damaged.items()) >= 2


def test_a_home_that_cannot_be_written_still_runs_kernels_and_tuning_says_why_not(tmp_path, monkeypatch):
    # A file in the folder's place stops even root.
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable in ("KERNELWRIGHT_CACHE", "KERNELWRIGHT_TABLES", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.warns(UserWarning, match="set KERNELWRIGHT_CACHE"):
        np.testing.assert_array_equal(kw.upsample(X, 2), DOUBLED)
    with pytest.raises(kw.TableError, match="cannot write a table in"):
        kw.tune([kw.Upsample(input=X.shape, scale=2)], trials=1)


@pytest.fixture
def closed_home(tmp_path):
    """A folder that this process may not enter. Root, who may enter any, turns into nobody."""
    home, user = tmp_path / "home", os.geteuid()
    home.mkdir(mode=0)
    os.seteuid(user or 65534)
    yield home
    os.seteuid(user)
    home.chmod(0o700)


def test_a_home_that_belongs_to_another_user_has_no_tables(closed_home):
    assert kw.Runtime(tables=closed_home / "tables").to_device(X).shape == X.shape


def test_a_home_that_belongs_to_another_user_has_no_binaries(closed_home, monkeypatch):
    monkeypatch.setenv("CC", "/no/such")
    assert cached_library("", (), Cache(closed_home / "cache")) is None


def test_the_compiler_may_be_named_by_a_relative_path(cache, tmp_path, monkeypatch):
    (tmp_path / "my cc").symlink_to(require_compiler()[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "'./my cc'")
    np.testing.assert_array_equal(kw.upsample(X, 2), DOUBLED)


def test_a_cache_from_which_nothing_may_run_is_named(cache, monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", Mock(side_effect=OSError("failed to map segment from shared object")))
    monkeypatch.setattr(os, "statvfs", lambda path: Mock(f_flag=os.ST_NOEXEC))
    with pytest.raises(kw.DeviceError, match="mounted noexec; KERNELWRIGHT_CACHE"):
        kw.upsample(X, 2)


def test_an_unclosed_quote_in_cc_is_named(monkeypatch):
    monkeypatch.setenv("CC", "'gcc")
    with pytest.raises(kw.DeviceError, match="is not a command: no closing quotation"):
        kw.upsample(np.ones((1, 1, 2, 2), np.float32), scale=2)


def test_a_home_where_pyopencl_can_keep_no_cache_gets_advice_that_works(opencl, tmp_path):
    (tmp_path / "file").touch()
    home = {"XDG_CACHE_HOME": str(tmp_path / "file/cache"), "POCL_CACHE_DIR": str(tmp_path / "pocl")}
    code = """
import kernelwright as kw
try:
    print(kw.Runtime("opencl").plan(kw.Upsample(input=(1, 1, 2, 2), scale=2)))
except kw.DeviceError as error:
    print(error)
"""
    assert "set PYOPENCL_NO_CACHE=1" in python(code, **home, PYOPENCL_NO_CACHE="0")
    assert "<Plan" in python(code, **home, PYOPENCL_NO_CACHE="1")
