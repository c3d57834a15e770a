"""The exported OpenCL library on a CPU driver: its choice of variant, its cache and its refusals."""

import math
import shutil
from pathlib import Path

import pytest

import kernelwright as kw
from kernelwright.gen.export.library import Device, fallback
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from tests.support.exported import SANITIZERS, export, make, require_opencl_for_c, results, succeed, untuned
from tests.support.standalone import WARNINGS, require

UP = kw.ConvTranspose(name="up", input=(1, 8, 5, 6), out_channels=4, kernel=4, stride=2, padding=1)
# The driver keeps memory of its own to the end. That a plan releases its objects is checked by their count.
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}


def demanding(problem):
    """A variant with scratch memory and large work groups."""
    target = PROFILES["cpu-driver"]
    space = VariantSpace(problem, target)
    for variant in space.algorithms["upscale"].variants(problem, target):
        launches = space.algorithms["upscale"].blueprint(problem, target, variant.params).launches
        if max(math.prod(launch.local or ()) for launch in launches) > 64:
            assert render(problem, target, variant).with_role("scratch")
            return variant, "tuned"
    raise AssertionError("no variant has more than 64 work items in a group")


@pytest.fixture(scope="module")
def project(tmp_path_factory, opencl):
    require_opencl_for_c()
    devices = [untuned(PROFILES["nvidia"]), Device("own", PROFILES["cpu-driver"], demanding), fallback("opencl")]
    folder = export(tmp_path_factory.mktemp("opencl"), [UP], devices)
    make(folder, "build/libkw_kernels.a", "CC=gcc", flags=SANITIZERS)
    wraps = "-Wl,--wrap=clCreateProgramWithSource,--wrap=clGetDeviceInfo,--wrap=clGetKernelWorkGroupInfo"
    sources = Path(__file__).with_name("opencl_api.c"), "build/libkw_kernels.a"
    succeed("gcc", *WARNINGS, *SANITIZERS.split(), "-Iinclude", *sources, wraps, "-lOpenCL", "-lm", cwd=folder)
    return folder


def start(project, cache, **environment):
    return succeed(project / "a.out", cache, "up", **NO_LEAK_CHECK, **environment).strip()


@pytest.fixture(scope="module")
def first_cache(project, tmp_path_factory):
    cache = tmp_path_factory.mktemp("binaries") / "not yet" / "made"
    assert start(project, cache) == "own from source"
    return cache


@pytest.fixture
def cache(first_cache, tmp_path):
    return shutil.copytree(first_cache, tmp_path / "cache")


def test_the_self_test_runs_what_the_device_can_and_passes(project):
    found = results(make(project, "check", "CC=gcc", flags=SANITIZERS, **NO_LEAK_CHECK))
    assert found == {("up", "cpu-driver"): "chosen", ("up", "nvidia"): "skipped", ("up", "mobile-gpu"): "ok"}


def test_clang_builds_it_without_warnings_and_the_example_runs(project, tmp_path):
    require("clang")
    make(project, "CC=clang", "BUILD=clang")
    assert succeed(project / "clang/examples/opencl", cwd=tmp_path).startswith("ran up as ")


def test_cmake_builds_it_and_ctest_runs_the_self_test(project, tmp_path):
    succeed("cmake", "-S", project, "-B", tmp_path, f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}")
    succeed("cmake", "--build", tmp_path, "-j2")
    assert "2 passed, 0 failed" in succeed("ctest", "-V", cwd=tmp_path)


def test_a_second_start_builds_from_the_binary_and_refuses_misuse(project, cache):
    assert start(project, cache, MISUSE="1") == "own from binary"


@pytest.mark.parametrize("damage", [lambda data: data[:5], lambda data: data[:99] + bytes(64) + data[163:]])
def test_a_damaged_binary_is_rebuilt_and_replaced(project, cache, damage):
    (binary,) = cache.iterdir()
    binary.write_bytes(damage(binary.read_bytes()))
    assert [start(project, cache), start(project, cache)] == ["own from source", "own from binary"]


def test_another_driver_does_not_get_the_old_binary(project, cache):
    assert start(project, cache, DRIVER="99.1") == "own from source"
    assert len(list(cache.iterdir())) == 2


def test_a_cache_that_cannot_be_written_only_costs_time(project, tmp_path):
    (tmp_path / "file").touch()
    assert start(project, tmp_path / "file/cache") == "own from source"


@pytest.mark.parametrize("limit", ["GROUP_LIMIT", "SIDE_LIMIT"])
def test_a_variant_beyond_the_devices_limits_gives_way_to_the_fallback(project, cache, limit):
    assert start(project, cache, **{limit: "64"}) == "any from source"


def test_a_big_endian_device_is_refused(project, cache):
    assert "variant" in start(project, cache, BIG_ENDIAN="1")


def test_a_failed_build_gives_a_status_and_the_drivers_log(project, tmp_path):
    output = start(project, tmp_path, BROKEN="1")
    assert "could not build" in output and "unlucky" in output
