"""Tuning a board's CPU and its OpenCL device, through ssh and through adb."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.remote.board import board_at
from kernelwright.model.profiles import read_profiles
from kernelwright.ops.sizes import symbol
from kernelwright.tuned.table import read_folder
from kernelwright.tuner.ceilings import measure_ceilings
from kernelwright.tuner.trial_loop import TrialLoop
from tests.support import exported
from tests.support.adb_server import adb_server
from tests.support.cli import run, succeed
from tests.support.mobile import driver_environment, posing
from tests.support.standalone import require
from tests.tuner.toy import Toy, history

LAYER = 'name = "up"\nop = "conv_transpose"\ninput = [1, 8, 5, 6]\nout_channels = 8\nkernel = 2\nstride = 2\n'


@pytest.fixture
def emulator(tmp_path, monkeypatch):
    """The prefix for an AArch64 system that has a C library, but neither OpenMP nor OpenCL."""
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    (libraries := tmp_path / "bare system" / "lib").mkdir(parents=True)
    for name in ("ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6"):
        (libraries / name).symlink_to(Path("/usr/aarch64-linux-gnu/lib", name))
    return shlex.join(["qemu-aarch64", "-cpu", "cortex-a53", "-L", str(libraries.parent)])


def test_an_aarch64_board_is_tuned_and_the_export_from_its_table_passes(board, emulator, tables, tmp_path):
    (workload := tmp_path / "layer.toml").write_text(f"[[problem]]\n{LAYER}")
    remote = "--remote", board.address, "--remote-prefix", emulator
    printed = succeed("tune", workload, *remote, "--trials", 3, "--threads", 2, "--tables", tables).out
    ((path, table),) = read_folder(tables).items()
    assert (table.hardware.target.profile, table.hardware.target.cores) == ("neon", 2)
    assert "Failed" not in printed and f"--device {path.stem}" in " ".join(printed.split())

    printed = succeed("export", workload, "--device", "aarch64", "--tables", tables, "--out", tmp_path / "c")
    assert "tuned" in printed.out and "not tuned" not in printed.err
    checked = exported.make(tmp_path / "c", "check", *exported.ARM, "RUN=qemu-aarch64 -cpu cortex-a53")
    assert exported.results(checked)["up", "neon"] == "chosen"
    assert table.hardware.name in " ".join(succeed("show", "--tables", tables).out.split())
    succeed("report", "--tables", tables, "--out", tmp_path / "report.html")
    assert table.hardware.name in (tmp_path / "report.html").read_text()


def test_a_board_without_openmp_still_runs_on_all_its_threads(board, emulator, tables):
    """The kernel's two tasks wait for each other, so it hangs on one thread."""

    class Meeting(kw.CustomProblem):
        op, language, parameters = "meeting", "c", {"unused": (1,)}
        template = """${signature} {
            static int arrived;
            const int goal = (__atomic_fetch_add(&arrived, 1, __ATOMIC_SEQ_CST) | 1) + 1;
            while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < goal) {}
            y[task] = x[task];
        }"""

        def arguments(self):
            return [kw.Argument("x", 2), kw.Argument("y", 2, role="output")]

        def launch(self, p):
            return 2

        def expected(self, x):
            return x

    (result,) = kw.tune([Meeting()], threads=2, tables=tables, remote=board.address, remote_prefix=emulator)
    assert result.variant and not result.failures


def test_a_board_without_opencl_says_so(board, emulator):
    with pytest.raises(kw.DeviceError, match=f"on {board.address}: no OpenCL library loads"):
        kw.tune([Toy()], "opencl", remote=board.address, remote_prefix=emulator)


def test_the_table_is_the_one_that_the_board_itself_reads(board, tables, device):
    """The layer has weights to pack, and an open size."""
    problem = kw.Conv(input=(1, 4, symbol("height", 6), 8), out_channels=8, kernel=3, dtype="f16")
    (result,) = kw.tune([problem], device, tables=tables, trials=2, sizes=[{"height": 6}], remote=board.address)
    runtime = kw.Runtime(device, tables=tables)
    assert (result.hardware, result.trials, result.failures) == (runtime._device.hardware, 2, {})
    assert runtime._lookup.choose(problem) == (result.variant, "tuned")


def test_a_mobile_gpu_is_recognised_and_runs_its_own_variants(board, tables, tmp_path):
    gpu = posing(tmp_path)("QUALCOMM Adreno(TM)", "OpenCL 3.0 Adreno(TM) 730", **driver_environment())
    prefix = shlex.join(["env", *(f"{name}={value}" for name, value in gpu.items())])
    problem = kw.Conv(input=(1, 16, 8, 8), out_channels=32, kernel=1, dtype="u8", layout="NHWC")
    (result,) = kw.tune([problem], "opencl", tables=tables, trials=1, remote=board.address, remote_prefix=prefix)
    assert (result.hardware.name, result.hardware.target.profile) == ("QUALCOMM Adreno(TM) 730", "adreno")
    assert result.variant.params.items() >= {"arithmetic": "khr_dot", "image_weights": True}.items()
    assert not result.failures


def test_kernels_that_were_compiled_ahead_are_tried_in_a_later_time_slice(board, variants, tables, monkeypatch):
    """Each slice ends after one trial."""
    variants(50, 40, 30, 5)
    has_time, time_batch, slices = TrialLoop._has_time, TrialLoop._time_batch, set()
    monkeypatch.setattr(TrialLoop, "_has_time", lambda loop, s: loop not in slices and has_time(loop, s))
    monkeypatch.setattr(TrialLoop, "_time_batch", lambda loop, batch: slices.add(loop) or time_batch(loop, batch))
    (result,) = kw.tune([Toy()], tables=tables, budget=40, remote=board.address)
    assert (len(slices), result.trials, result.failures, result.variant.params) == (4, 4, {}, {"how": 5})


def test_a_prefix_chooses_the_cores(board):
    prefix = f"taskset -c {max(os.sched_getaffinity(0))}"
    assert open_device("cpu", board=board_at(board.address, prefix)).target.cores == 1


def test_an_own_opencl_kernel_is_tuned(board, tables, opencl):
    class Double(kw.CustomProblem):
        op, language, parameters = "double_on_a_board", "opencl", {"factor": (2, 3)}
        template = "${signature} { y[get_global_id(0)] = ${factor} * x[get_global_id(0)]; }"

        def arguments(self):
            return [kw.Argument("x", 32), kw.Argument("y", 32, role="output")]

        def launch(self, p):
            return (32,), None

        def expected(self, x):
            return 2 * x

    (result,) = kw.tune([Double()], opencl, tables=tables, remote=board.address)
    assert (result.variant.params, result.failures) == ({"factor": 2}, {"wrong": 1})


def test_a_models_layouts_are_raced_and_its_layers_profiled_on_the_board(board, tables, tmp_path):
    from tests.support.models import Builder, saved

    net = Builder()
    path = saved(net.model(net("MaxPool", net.conv(net.input((1, 3, 6, 6)), 3, 4, 1), kernel_shape=[2, 2])), tmp_path)
    remote = "--remote", board.address, "--remote-prefix", f"taskset -c {max(os.sched_getaffinity(0))}"
    printed = " ".join(succeed("tune", path, *remote, "--trials", 1, "--tables", tables).out.split())
    assert "in NCHW and" in printed
    (profile,) = read_profiles(tables)
    assert profile.device.endswith("1 thread") and {layer.origin for layer in profile.layers} == {"tuned"}


def test_a_boards_ceilings_are_measured_there(board, monkeypatch):
    monkeypatch.setattr("kernelwright.tuner.ceilings.COPY_BYTES", 2**20)
    device = open_device("cpu", threads=1, board=board_at(board.address))
    assert min(measure_ceilings(device)) > 0
    device.disconnect()


# A clock that only kernels advance. Each launch takes 1% longer than the one before it would have.
HEATING_CLOCK = """
#include <time.h>
static double now, heat = 1;
void spend(int milliseconds) { now += milliseconds * 1e6 * (heat *= 1.01); }
int clock_gettime(clockid_t clock, struct timespec *time) {
    *time = (struct timespec){(long)now / 1000000000, (long)now % 1000000000};
    return 0;
}
"""
SPENDING = 'void spend(int);\n${dialect.begin("twice")} spend(${how}); for (int i = 0; i < 64; i++) y[i] = 2 * x[i]; }'


def test_times_stay_fair_while_the_board_slows_down(board, variants, tables, tmp_path):
    (tmp_path / "clock.c").write_text(HEATING_CLOCK)
    exported.succeed("gcc", "-shared", "-fPIC", "clock.c", "-o", "clock.so", cwd=tmp_path)
    costs = 100, 96, 92, 88, 84, 80
    variants(*costs, template=SPENDING)
    prefix = f"env LD_PRELOAD={tmp_path}/clock.so"
    (result,) = kw.tune([Toy()], tables=tables, remote=board.address, remote_prefix=prefix)
    times = {trial.variant.params["how"]: trial.time for trial in history(tables)}
    assert result.default_time > 1.4 * times[100]  # so much has it slowed down
    np.testing.assert_allclose([times[cost] / times[100] for cost in costs], np.divide(costs, 100), rtol=0.02)
    assert result.variant.params == {"how": 80} and result.speedup == pytest.approx(100 / 80, rel=0.03)


@pytest.fixture
def phone(tmp_path, monkeypatch):
    require("adb")
    (folder := tmp_path / "phone").mkdir()
    with adb_server("-a serial; 'quoted'", os.environ | {"TMPDIR": str(folder)}) as server:
        monkeypatch.setenv("ADB_SERVER_SOCKET", server.socket_spec)
        yield server
    assert not os.listdir(folder)


def test_a_phone_is_tuned_through_the_real_adb_client(phone, variants, tables):
    variants(50, "segfault", 5)
    (result,) = kw.tune([Toy()], tables=tables, remote=f"adb://{phone.serial}")
    assert (result.variant.params, result.failures) == ({"how": 5}, {"crash": 1})
    assert f"host-serial:{phone.serial}:features" in phone.requests


def test_adb_takes_the_only_phone_and_says_when_a_serial_is_unknown(phone):
    assert open_device("cpu", board=board_at("adb://")).hardware == open_device().hardware
    status, _, err = run("tune", "demo", "--remote", "adb://absent")
    assert status == 1 and "cannot reach adb://absent" in err and "not found" in err
