"""The runtime where a product runs: a warm start, a machine with no compiler, threads and forks."""

import gc
import json
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.compiler import compiler_machine, library_name
from kernelwright.gen.space import VariantSpace
from kernelwright.tuned.table import Entry, store
from tests.support.cli import run, succeed
from tests.support.standalone import require

FIELDS = {"input": [1, 8, 12, 12], "out_channels": 8, "kernel": 2, "stride": 2}
PROBLEM = kw.ConvTranspose(**FIELDS)
HEAVY = {"optuna", "mako", "typer", "click", "rich", "pydantic", "filelock", "onnx", "torch"}

PLAN = f"""
import json, os, sys
started = []
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and started.append(arguments[0]))
import numpy as np
import kernelwright as kw
from kernelwright.backends.compiler import compiler_machine, library_name
device = sys.argv[1]
problem = kw.ConvTranspose(**{FIELDS})
def new_plan():
    runtime = kw.Runtime(device, threads=2 if device == "cpu" else None)
    return runtime.plan(problem, np.ones(problem.weights_shape, np.float32))
def right(plan):
    return bool((plan(np.ones(problem.input_shape, np.float32)) == 8).all())
plan = new_plan()
assert right(plan)
"""
REPORT = "print(json.dumps([started, sorted(sys.modules)]))"


def python(script, device="cpu", **environment):
    """Runs the script in a new process, after that has made and called a plan."""
    command = [sys.executable, "-c", PLAN + textwrap.dedent(script), device]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, text=True, capture_output=True, timeout=90
    )


def light_start(device="cpu", **environment):
    finished = python(REPORT, device, **environment)
    assert finished.returncode == 0, finished.stderr
    started, modules = json.loads(finished.stdout)
    assert not started and not HEAVY & set(modules)
    return finished.stderr, modules


@pytest.fixture
def workload(tmp_path):
    lines = [f"{key} = {value}" for key, value in FIELDS.items()]
    (tmp_path / "layer.toml").write_text("\n".join(["[[problem]]", 'op = "conv_transpose"', *lines]))
    return tmp_path / "layer.toml"


def test_a_warm_start_imports_nothing_heavy_and_starts_no_compiler(device):
    assert python("", device).returncode == 0
    _, modules = light_start(device)
    assert ("pyopencl" in modules) == (device == "opencl")
    unused = "kernelwright.gen.conv", "kernelwright.gen.dialects", "kernelwright.ops.pool", "kernelwright.model"
    assert not [name for name in modules if name.startswith(unused)]


def test_a_remembered_choice_gives_way_to_a_new_table(tmp_path):
    problem = kw.Upsample(input=(1, 2, 8, 40), scale=2)
    runtime = kw.Runtime(tables=tmp_path)
    hardware, first = runtime._device.hardware, runtime.plan(problem)
    space = VariantSpace(problem, hardware.target)
    variant = next(variant for variant in space.all() if variant != first.variant)
    version = space.algorithms[variant.algorithm].version
    store(tmp_path, hardware, [Entry(problem.to_dict(), "", variant, version, 1e-6, 0.0, None, "")])
    for _ in range(2):
        plan = kw.Runtime(tables=tmp_path).plan(problem)
        assert (plan.variant, plan.origin) == (variant, "tuned")


def test_a_cache_filled_ahead_serves_from_another_folder_with_no_compiler(workload, tmp_path):
    succeed("precompile", workload, "--threads", 2, "--out", tmp_path / "filled")
    cache = shutil.move(tmp_path / "filled", tmp_path / "carried")
    bare = {"KERNELWRIGHT_CACHE": cache, "PATH": tmp_path, "CC": ""}
    assert light_start(**bare)[0] == ""
    for binary in cache.glob("binaries/*"):
        binary.write_bytes(binary.read_bytes()[:1000])
    assert "kernelwright precompile" in python("", **bare).stderr.splitlines()[-1]


def test_precompile_builds_for_a_present_opencl_device_but_not_for_an_absent_one(workload, tmp_path, opencl):
    succeed("precompile", workload, "--device", opencl, "--out", tmp_path / "cache")
    filled = sorted(tmp_path.glob("cache/*/*"))
    light_start(opencl, KERNELWRIGHT_CACHE=tmp_path / "cache")
    assert sorted(tmp_path.glob("cache/*/*")) == filled
    assert "only its driver can build" in run("precompile", workload, "--device", "mobile-gpu").err


def test_precompile_for_arm_needs_and_uses_a_cross_compiler(workload, tmp_path, monkeypatch):
    require("aarch64-linux-gnu-gcc", "x86_64-linux-gnu-gcc")
    monkeypatch.setenv("CC", "x86_64-linux-gnu-gcc")
    outcome = run("precompile", workload, "--device", "neon", "--out", tmp_path)
    assert outcome.status == 2 and "needs a compiler for aarch64" in outcome.err
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    succeed("precompile", workload, "--device", "neon", "--out", tmp_path)
    elf_machine_aarch64 = 183
    assert {path.read_bytes()[18] for path in tmp_path.glob("binaries/*")} == {elf_machine_aarch64}


def test_a_32_bit_process_looks_for_the_binaries_that_a_32_bit_cross_compiler_made(monkeypatch):
    require("arm-linux-gnueabihf-gcc")
    monkeypatch.setenv("CC", "arm-linux-gnueabihf-gcc")
    precompiled = library_name("", (), compiler_machine())
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    for system in ("armv7l", "aarch64"):
        monkeypatch.setattr(os, "uname", lambda system=system: os.uname_result(("Linux", "", "", "", system)))
        assert library_name("", ()) == precompiled


def test_a_compiler_without_openmp_is_tried_only_once(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)
    setting = {"CC": compiler, "KERNELWRIGHT_CACHE": tmp_path / "cache"}
    assert "one thread" in python("", **setting).stderr
    assert "one thread" in light_start(**setting)[0]


def test_threads_may_share_a_runtime_and_a_plan(device, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path))
    runtime, weights = kw.Runtime(device), np.ones(PROBLEM.weights_shape, np.float32)

    def right(plan, value):
        x = np.full(PROBLEM.input_shape, value, np.float32)
        return all((plan(x) == 8 * value).all() for _ in range(30))

    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(lambda _: runtime.plan(PROBLEM, weights), range(3)))
        assert all(pool.map(right, plans + plans[:1] * 5, range(8)))


def test_after_a_fork_both_processes_run_on_all_their_threads():
    finished = python(
        """
        def works():
            return right(plan) and right(new_plan()) and len(os.listdir("/proc/self/task")) > 1
        with plan._sequence.lock:  # as if another thread were in a call
            child = os.fork()
        if not child:
            import signal
            signal.alarm(60)
            os._exit(not works())
        assert works() and os.waitpid(child, 0)[1] == 0
    """,
        OPENBLAS_NUM_THREADS=1,
    )
    assert finished.returncode == 0, finished.stderr


def test_after_a_fork_opencl_says_why_it_cannot_run(opencl):
    finished = python(
        """
        if not os.fork():
            for attempt in (lambda: right(plan), new_plan):
                try:
                    attempt()
                except kw.DeviceError as error:
                    print(error, flush=True)
            del plan
            sys.exit()
        assert os.wait()[1] == 0 and right(plan)
    """,
        opencl,
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("'spawn' method") == 2


def test_a_dropped_plan_unloads_its_library_without_the_collector(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path))
    runtime, weights = kw.Runtime(), np.ones(PROBLEM.weights_shape, np.float32)
    gc.disable()
    try:
        plan = runtime.plan(PROBLEM, weights)
        loaded = Path("/proc/self/maps").read_text().count(str(tmp_path))
        del plan
        left = Path("/proc/self/maps").read_text().count(str(tmp_path))
        assert left < loaded
    finally:
        gc.enable()
