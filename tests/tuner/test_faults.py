"""Bad candidates, all of which would be faster than the right ones."""

import os
import tempfile

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.cpu import CpuDevice
from kernelwright.tuner import pool
from kernelwright.tuner.budget import Budget
from kernelwright.tuner.dask_task import TaskInput, run_task
from kernelwright.tuner.presets import Effort
from kernelwright.tuner.settings import Settings
from tests.tuner.toy import TEMPLATE, Toy, entries, history, workers_under

KINDS = {
    "segfault": "crash",
    "hang": "timeout",
    "misbuild": "build",
    "misrender": "build",
    "nothing": "wrong",
    "wrong": "wrong",
}


def failures(tables, device="cpu"):
    return {trial.variant.params["how"]: trial.failure for trial in history(tables, device=device) if trial.failure}


def test_every_kind_of_fault_is_recorded_and_a_right_kernel_wins(variants, tables, scratch, device):
    variants(200, 5, *KINDS)
    (result,) = kw.tune([Toy()], device, tables=tables)
    assert not workers_under(scratch)
    assert not list(scratch.glob("kernelwright-tune-*"))
    assert failures(tables, device) == KINDS
    assert result.failures == {"crash": 1, "timeout": 1, "build": 2, "wrong": 2}
    assert result.variant.params == {"how": 5}
    assert result.speedup > 2
    plan = kw.Runtime(device, tables=tables).plan(Toy())
    x = np.arange(64, dtype=np.float32)
    assert (plan.origin, plan.variant) == ("tuned", result.variant)
    assert np.array_equal(plan(x), 2 * x)


def test_kernels_that_overrun_change_their_input_or_work_only_once_do_not_win(variants, tables):
    variants(50, "overrun", "vandal", "once")
    (result,) = kw.tune([Toy()], tables=tables)
    assert result.variant.params == {"how": 50}
    assert failures(tables) == dict.fromkeys(["overrun", "vandal", "once"], "wrong")


def test_a_broken_default_is_replaced(variants, tables):
    variants("segfault", 5)
    (result,) = kw.tune([Toy()], tables=tables)
    assert (result.variant.params, result.default_time, result.speedup) == ({"how": 5}, None, None)


def test_a_problem_on_which_nothing_works_is_reported_and_stores_nothing(variants, tables):
    variants("misbuild", "wrong")
    (result,) = kw.tune([Toy()], tables=tables)
    assert result.variant is None
    assert "how=misbuild failed (build)" in result.error
    assert not list(tables.glob("*.json"))


def test_a_stored_entry_that_no_longer_works_is_replaced(variants, tables):
    variants(200, 5)
    kw.tune([Toy()], tables=tables)
    variants(200, 5, template=TEMPLATE.replace('how == "wrong"', "how == 5"))
    kw.tune([Toy()], tables=tables)
    assert [entry.variant.params for entry in entries(tables)] == [{"how": 200}]


def test_builds_beside_a_gpu_go_on_through_faults(variants, tables, monkeypatch):
    monkeypatch.setattr(CpuDevice, "on_host", False)
    monkeypatch.setattr(pool, "available_cores", lambda: 4)
    variants(200, 100, 5, 300, "segfault", "misbuild", "wrong")
    (result,) = kw.tune([Toy()], tables=tables)
    assert (result.variant.params, result.trials) == ({"how": 5}, 7)
    assert result.failures == {"crash": 1, "build": 1, "wrong": 1}


def test_a_missing_compiler_is_an_error_and_no_failed_trial(variants, tables, monkeypatch):
    variants(5)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(kw.DeviceError, match="no-such-compiler"):
        kw.tune([Toy()], tables=tables)
    assert history(tables) == []


def test_a_disk_too_full_to_compile_on_is_an_error_and_no_failed_trial(variants, tables, tmp_path, monkeypatch):
    variants(5)
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\necho 'ld: final link failed: No space left on device' >&2\nexit 1\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with pytest.raises(kw.Error, match="No space left"):
        kw.tune([Toy()], tables=tables)
    assert history(tables) == []


def test_a_problem_that_runs_but_is_too_large_to_check_is_refused_by_name(monkeypatch):
    problem = kw.Conv(name="poster", input=(1, 8, 512, 512), out_channels=8, kernel=1, dtype="u8")
    pages, sysconf = 8 * problem.bytes_moved // os.sysconf("SC_PAGE_SIZE"), os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: pages if name == "SC_PHYS_PAGES" else sysconf(name))
    with pytest.raises(kw.DeviceError, match="tuning poster needs"):
        kw.tune([problem], trials=1)


def test_a_dask_worker_with_no_room_for_files_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    settings = Settings("cpu", 1, tmp_path, Effort.of(5, 1, None), Budget(5), None, None)
    with pytest.raises(kw.Error, match="name another folder in TMPDIR"):
        run_task(TaskInput(kw.Upsample(input=(1, 1, 2, 2), scale=2), settings, [], {}))
