"""The cache keeps within its limit, and may be deleted at any moment."""

import ctypes
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.cache import Cache, digest
from tests.support.cli import run, succeed

X = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
DOUBLED = X.repeat(2, 2).repeat(2, 3)


def doubled(device="cpu"):
    """On a new runtime. The one-call functions keep their kernels loaded, and would not read the cache again."""
    return kw.Runtime(device).plan(kw.Upsample(input=X.shape, scale=2))(X)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def workload(tmp_path):
    (tmp_path / "layer.toml").write_text('[[problem]]\nop = "upsample"\ninput = [1, 1, 3, 4]\nscale = 2')
    return tmp_path / "layer.toml"


def name(number):
    return f"kernels/{digest(number)}"


def stored(folder):
    return {path: path.stat().st_size for path in folder.glob("*/*") if path.is_file()}


def test_the_least_recently_used_files_make_room(folder, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE_LIMIT", "10K")
    cache = Cache()
    for number in range(9):
        cache.write(name(number), bytes(1000))
        os.utime(folder / name(number), (number, number))
    cache.read(name(0))
    for number in range(9, 12):
        cache.write(name(number), bytes(1000))
        assert sum(stored(folder).values()) <= 10 * 1024
    assert [number for number in range(12) if cache.read(name(number)) is None] == [1, 2, 3, 4]


def test_writes_far_below_the_limit_measure_the_cache_once(monkeypatch):
    measured = []
    monkeypatch.setattr(Cache, "files", lambda cache: measured.append(cache) or [])
    for number in range(50):
        Cache().write(name(number), bytes(1000))
    assert len(measured) == 1


def test_kernels_run_with_a_limit_that_keeps_nothing(folder, device, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE_LIMIT", "0")
    np.testing.assert_array_equal(doubled(device), DOUBLED)
    assert not stored(folder)


def test_a_limit_that_is_no_size_is_named(monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE_LIMIT", "lots")
    with pytest.raises(kw.InputError, match="KERNELWRIGHT_CACHE_LIMIT='lots' is not a size"):
        kw.Runtime()


@pytest.mark.parametrize("already_cached", [False, True])
def test_what_precompile_made_is_never_evicted(folder, workload, monkeypatch, already_cached):
    if already_cached:
        doubled()
    succeed("precompile", workload)
    precompiled = stored(folder)
    monkeypatch.setenv("KERNELWRIGHT_CACHE_LIMIT", "0")
    Cache().write(name(0), b"another kernel")
    assert stored(folder) == precompiled


def test_with_no_compiler_a_one_call_function_takes_the_precompiled_kernel(workload, monkeypatch):
    succeed("precompile", workload)
    monkeypatch.setenv("CC", "/no/such")
    np.testing.assert_array_equal(kw.upsample(X, 2), DOUBLED)


def test_the_command_shows_the_cache_and_clears_only_its_own_files(folder):
    Cache().write(name(0), bytes(2016))
    Cache(pin=True).write(name(1), bytes(3 * 2**20))
    (folder / "kernels/notes.txt").touch()
    shown = " ".join(succeed("cache").out.split())
    assert "Built on use 1 2.0 KiB 1.0 GiB" in shown and "Precompiled 1 3.0 MiB" in shown
    assert run("cache", "--all").status == 2
    assert "Deleted 1 file," in succeed("cache", "--clear").out
    assert set(stored(folder)) == {folder / name(1), folder / "kernels/notes.txt"}
    succeed("cache", "--clear", "--all")
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["notes.txt"]


@pytest.mark.parametrize("compiler", ["cc", "/no/such"], ids=["after a build", "with no compiler"])
def test_a_binary_that_is_deleted_just_before_it_is_loaded_still_runs(folder, monkeypatch, compiler):
    if compiler != "cc":
        doubled()
        monkeypatch.setenv("CC", compiler)
    load = ctypes.CDLL

    def delete_and_load(path, *arguments):
        shutil.rmtree(folder, ignore_errors=True)
        return load(path, *arguments)

    monkeypatch.setattr(ctypes, "CDLL", delete_and_load)
    np.testing.assert_array_equal(doubled(), DOUBLED)


def test_a_write_survives_the_deletion_of_the_cache_under_it(folder, monkeypatch):
    replace = Path.replace

    def delete_once(path, target):
        monkeypatch.setattr(Path, "replace", replace)
        shutil.rmtree(folder)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", delete_once)
    with warnings.catch_warnings(action="error"):
        assert Cache().write(name(0), b"kept")
    assert Cache().read(name(0)) == b"kept"
