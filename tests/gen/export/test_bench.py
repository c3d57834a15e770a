"""An export's benchmark. These tests read its rows, and compare no times."""

import re

import numpy as np
import pytest
from onnx import TensorProto

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.project import write_project
from kernelwright.gen.target import PROFILES
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from tests.support.exported import attempt, export, make, require_opencl_for_c, succeed, untuned
from tests.support.models import Builder

DEVICES = [untuned(PROFILES["portable"]), untuned(PROFILES["cpu-driver"])]


def rows(output):
    """For each device, the names that have a time, with their profiles."""
    found = {}
    for device, table in re.findall(r"On (.+), over 3 runs:\n.*\n((?: .*\n)+)", output):
        found[device] = []
        for median, best, name, profile in re.findall(r"(?m)^ +(\S+) +(\S+)  (.+?)(?:  \[(\S+), .*)?$", table):
            assert float(median) >= float(best) >= 0 and float(median) > 0
            found[device].append((name, profile))
    return found


def test_it_times_each_kernel_on_the_cpu_and_on_opencl(tmp_path, opencl):
    require_opencl_for_c()
    up = kw.ConvTranspose(name="up", input=(1, 8, 5, 6), out_channels=4, kernel=2, stride=2, dtype="i8")
    export(tmp_path, [up, kw.Upsample(name="a\x1bb", input=(1, 4, 16, 16), scale=2)], DEVICES)
    assert rows(make(tmp_path, "bench", "ARGS=--runs 3 --threads 1", flags="-O0")) == {
        device: [("up", profile), (r"a\x1bb", profile)]
        for device, profile in {"the CPU": "portable", "OpenCL": "cpu-driver"}.items()
    }


@pytest.fixture(scope="module")
def staged(tmp_path_factory, opencl):
    """A model with an open size and a size from the data: its folder and its layers' names."""
    require_opencl_for_c()
    net, folder = Builder(), tmp_path_factory.mktemp("bench")
    x, count = net.input(("n", 4)), net.input((2,), "count", TensorProto.INT64)
    network = read_model(net.model(net("Tile", net("Sigmoid", x), count))).network("NCHW")
    assert len(network.stages()) > 1
    library, files = model_project(network, DEVICES, "kw", FLAGS)
    write_project(folder, files)
    make(folder, "build/bench", flags="-O0")
    np.array([3, -2]).tofile(folder / "negative.raw")
    np.zeros((500, 4), np.float32).tofile(folder / "x.raw")
    return folder, [entry.name for entry in library.entries]


def bench(folder, options, **environment):
    return attempt(folder / "build/bench", "--runs", 3, *options.split(), cwd=folder, **environment)


def test_it_times_each_layer_of_a_model_with_open_sizes_and_stages(staged):
    folder, names = staged
    assert rows(succeed(folder / "build/bench", "--runs", 3, "--shape", "500,4", cwd=folder)) == {
        device: [*((name, profile) for name in names), ("the whole model", "")]
        for device, profile in {"the CPU": "portable", "OpenCL": "cpu-driver"}.items()
    }


def test_with_no_opencl_library_it_times_the_cpu_unless_opencl_was_asked_for(staged):
    folder, missing = staged[0], {"KERNELWRIGHT_OPENCL_LIBRARY": str(staged[0] / "none.so")}
    run = bench(folder, "--shape 500,4", **missing)
    assert run.returncode == 0 and list(rows(run.stdout)) == ["the CPU"] and "no OpenCL library" in run.stdout
    assert bench(folder, "--shape 500,4 --device opencl", **missing).returncode == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--shape is needed"),
        ("--shape 5", "a length for each"),
        ("--shape 5,3", "must be 4, not 3"),
        ("--shape 5,4 --runs 0", "--runs must be a number from 1"),
        ("--shape 5,4 --device gpu", "must be cpu, opencl or cuda"),
        ("--shape 5,4 --weights x.raw", "x.raw: the"),
        ("--shape 5,4 --input x.raw", "does not have the input's size"),
        ("--shape 500,4 --input x.raw --input negative.raw", "give other values with --input"),
        ("--shape", "usage: bench"),
    ],
)
def test_a_bad_option_gets_a_message(staged, options, message):
    run = bench(staged[0], options)
    assert run.returncode == 1 and message in run.stderr
