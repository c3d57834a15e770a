"""Opening the device, and what goes wrong there."""

import gc
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.target import PROFILES
from kernelwright.ops import problem_from_dict
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import SHIPPED, Hardware, read_folder
from kernelwright.tuner.dask_task import list_worker_devices
from tests.support.cli import succeed
from tests.support.cuda import counted, driver_folder, on_stand_in

UPSAMPLE = kw.Upsample(input=(1, 2, 3, 4), scale=2)
X = np.arange(24, dtype=np.float32).reshape(UPSAMPLE.input)


@pytest.mark.parametrize(
    ("before", "environment", "message"),
    [
        ("sys.modules['cuda'] = None", {}, "bindings do not load .* install kernelwright's 'cuda' extra"),
        ("import cuda.bindings as b; b.__version__ = '12.9.4'", {}, "version 12.9.4, and 13 is needed"),
        ("", {"LD_LIBRARY_PATH": ""}, r"driver \(libcuda.so.1\) does not load"),
        ("", {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_ERROR_NO_DEVICE.* nvidia-smi"),
        ("", {"STAND_IN_VERSION": "12040"}, "driver is for CUDA 12.4.* update the driver"),
    ],
)
def test_what_is_missing_is_named_in_one_line(before, environment, message):
    if "libcuda" in message and os.path.exists("/proc/driver/nvidia"):
        pytest.skip("this machine has NVIDIA's driver")
    script = f"import sys; {before or 'pass'}; from kernelwright.backends import open_device; open_device('cuda')"
    environment = os.environ | {"LD_LIBRARY_PATH": str(driver_folder())} | environment
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert re.search(f"DeviceError: .*{message}", run.stderr.splitlines()[-1])


@on_stand_in
def test_devices_are_listed_and_opened_by_number_but_never_unasked():
    assert [open_device(spec).target.profile for spec in ("cuda", "CUDA:1")] == ["cuda-sm90a", "cuda-sm75"]
    assert "Stand-in 1" in succeed("devices").out
    assert not [one for one in list_worker_devices(None, 1) if one.spec.startswith("cuda")]
    assert [one.spec for one in list_worker_devices("cuda", None)] == ["cuda:0", "cuda:1"]
    with pytest.raises(kw.DeviceError, match="'cuda:2'; present: cuda:0, cuda:1"):
        kw.Runtime("cuda:2")
    for spec, options in (("cuda:first", {}), ("cuda", {"threads": 2}), ("cuda", {"queue": "fast"})):
        with pytest.raises(kw.InputError):
            kw.Runtime(spec, **options)


@on_stand_in
def test_a_forked_child_is_refused_and_leaves_the_parent_working():
    plan = kw.Runtime("cuda").plan(UPSAMPLE)
    if not (child := os.fork()):
        try:
            plan(X)
        except kw.DeviceError as error:
            del plan
            gc.collect()
            os._exit("'spawn'" not in str(error))
        os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert (plan(X)[..., ::2, ::2] == X).all()


@on_stand_in
def test_a_full_gpu_is_an_error_that_passes():
    runtime = kw.Runtime("cuda")
    with pytest.raises(kw.DeviceError, match="no room for 300 MiB more"):
        runtime._device.empty((300 << 20,), "u8")
    assert (runtime.to_device(X).get() == X).all()


@on_stand_in
def test_nothing_of_the_drivers_outlives_a_runtime_and_its_work():
    from kernelwright.backends.cuda import memory

    def held():
        gc.collect()
        memory._free_spares(keep=0)
        return counted("allocations") - counted("frees"), counted("modules"), counted("events")

    before, runtime = held(), kw.Runtime("cuda")
    problem = kw.Conv(input=UPSAMPLE.input, out_channels=2, kernel=1)
    plan, out = runtime.plan(problem, np.eye(2, dtype=np.float32)[..., None, None]), runtime.to_device(0 * X)
    plan(runtime.to_device(X), out=out)
    # The call has not run. In a cycle, all that it uses becomes garbage at once.
    cycle = [plan, runtime, plan(out)]
    cycle.append(cycle)
    del plan, runtime, cycle
    gc.collect()
    assert (out.get() == X).all()
    del out
    assert held() == before


def shipped_for_the_h100(language):
    tables = (table for table in read_folder(SHIPPED).values() if table.hardware.target.has("sm_90"))
    return next(table for table in tables if table.hardware.target.language == language)


def test_an_h100_takes_the_shipped_entries_for_cuda():
    table = shipped_for_the_h100("cuda")
    lookup = Lookup(Hardware(table.hardware.name, PROFILES["cuda-sm90a"]), [], shipped=True)
    for entry in table.entries.values():
        assert lookup.choose(problem_from_dict(entry.problem)) == (entry.variant, "tuned")


def test_the_entries_of_a_gpu_under_opencl_are_borrowed():
    table = shipped_for_the_h100("opencl")
    lookup = Lookup(Hardware(table.hardware.name, PROFILES["cuda-sm90"]), [table])
    problems = [problem_from_dict(entry.problem) for entry in list(table.entries.values())[:12]]
    assert {lookup.choose(problem).origin for problem in problems} - {"default"} == {"similar"}
