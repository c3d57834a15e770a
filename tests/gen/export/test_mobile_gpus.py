"""An export on a driver that poses as a mobile GPU: its choice of variant, its images and its flushes."""

import dataclasses
import re

import pytest

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import Device, Library, fallback
from kernelwright.gen.export.project import write_project
from kernelwright.gen.kernel import Variant
from kernelwright.gen.target import PROFILES
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from tests.support.exported import export, make, results, untuned
from tests.support.mobile import driver_environment, posing
from tests.support.models import Builder, saved

LAYER = {"input": (1, 16, 4, 5), "out_channels": 16, "kernel": 1, "layout": "NHWC"}
TILE = {"rows": 1, "width": 4, "vectors": 1, "local_rows": 32}


@pytest.fixture(scope="module")
def posing_as(tmp_path_factory, opencl):
    return posing(tmp_path_factory.mktemp("posing"))


def tuned(name, profile, choose):
    return Device(name, PROFILES[profile], lambda problem: (Variant("direct", TILE | choose(problem)), "tuned"))


def self_test(folder, **environment):
    return make(folder, "check", "CC=gcc", flags="-O0", **environment)


def test_images_halves_and_dot_products_run_where_the_driver_has_them_and_give_way_elsewhere(posing_as, tmp_path):
    arithmetic = {"half": "half", "bytes": "khr_dot", "floats": "plain"}
    problems = [
        kw.Conv(name="half", **LAYER, dtype="f16", precision="half"),
        kw.Conv(name="bytes", **LAYER, dtype="u8"),
        kw.Conv(name="floats", **LAYER),
    ]
    device = tuned("any", "powervr", lambda p: {"arithmetic": arithmetic[p.name], "image_weights": p.name != "floats"})
    folder = export(tmp_path, problems, [device, fallback("opencl")])
    found = results(self_test(folder, **posing_as("PowerVR B-Series BXM-8-256", **driver_environment())))
    assert [found[name, "powervr"] for name in arithmetic] == ["chosen"] * 3
    found = results(self_test(folder, **posing_as("PowerVR Rogue GE8320")))  # on a driver with none of them
    assert [found[name, "powervr"] for name in arithmetic] == ["skipped", "skipped", "chosen"]


def test_each_model_gets_its_own_table_and_else_its_familys(posing_as, tmp_path):
    tables = [
        ("Mali-G71", "mali"),
        ("Mali-G710", "mali"),
        ("QUALCOMM Adreno(TM)", "desktop-gpu"),  # as it was stored before models were told apart
        ("QUALCOMM Adreno(TM) 640", "adreno"),
    ]
    devices = [tuned(*table, lambda _, n=n: {"vectors": n}) for n, table in enumerate(tables, 1)]
    folder = export(tmp_path, [kw.Conv(name="layer", **LAYER)], devices)

    def chosen(*gpu):
        return tables[int(re.search(r"\(chosen\).* vectors=(\d)", self_test(folder, **posing_as(*gpu)))[1]) - 1]

    assert chosen("Mali-G710 r0p0") == tables[1]
    assert chosen("Mali-G71 r0p0") == tables[0]
    assert chosen("Mali-G52")[1] == "mali"
    assert chosen("QUALCOMM Adreno(TM)", "OpenCL 2.0 Adreno(TM) 640") == tables[3]
    assert chosen("QUALCOMM Adreno(TM)", "OpenCL 2.0 Adreno(TM) 630") == tables[2]


def test_only_a_mobile_gpu_gets_flushes_within_a_long_network(posing_as, tmp_path):
    net = Builder()
    y = net.input((1, 2, 4, 4))
    for _ in range(17):
        y = net("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4)
    network = read_model(saved(net.model(y), tmp_path)).network("NCHW")
    write_project(folder := tmp_path / "out", model_project(network, [fallback("opencl")], "kw", FLAGS)[1])
    assert "flush" in self_test(folder, **posing_as("Mali-G78", PRINT_FLUSHES="1")).split()
    assert "flush" not in self_test(folder, **posing_as("Radeon", PRINT_FLUSHES="1")).split()


def test_an_export_demands_only_the_features_that_its_kernels_use():
    def needs(profile, *more):
        target = dataclasses.replace(PROFILES[profile], features=PROFILES[profile].features | set(more))
        problem = kw.Conv(**LAYER, dtype="f16")
        return set(Library({"layer": problem}, [untuned(target)]).entries[0].builds[0].needs)

    assert needs("nvidia", "sm_90", "cl_khr_fp16") == {"HAS_NVIDIA", "HAS_SM_61", "HAS_SM_75", "HAS_SM_80"}
    assert needs("desktop-gpu", "cl_khr_fp16", "nvidia", "sm_61") == set()
