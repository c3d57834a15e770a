"""A failure that may pass is never remembered, and never blamed on the kernel."""

import shutil
import warnings

import pytest

import kernelwright as kw
from kernelwright.backends.cache import Cache
from kernelwright.backends.threads import _load

FAILURES = {
    "Ctrl-C": "kill -INT $$",
    "killed": "kill -KILL $$",
    "killed behind a wrapper": "exit 137",
    "gcc's child killed": "echo 'gcc: fatal error: Killed signal terminated program cc1' >&2; exit 1",
    "clang's child killed": "echo 'clang: error: unable to execute command: Killed' >&2; exit 1",
    "linker killed": "echo 'collect2: fatal error: ld terminated with signal 9 [Killed]' >&2; exit 1",
    "full disk": "echo 'ld: final link failed: No space left on device' >&2; exit 1",
    "out of memory": "echo 'cc1: out of memory allocating 65536 bytes' >&2; exit 1",
}


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    """A file of shell commands, which the compiler runs first while the file exists."""
    commands, compiler = tmp_path / "sabotage", tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\n[ -e {commands} ] && . {commands}\nexec {shutil.which("cc")} "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path / "cache"))
    return commands


def has_openmp():
    with warnings.catch_warnings(action="error"):
        return hasattr(_load(Cache()), "omp_get_thread_num")


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_first_build_with_openmp_is_tried_again(sabotage, failure):
    sabotage.write_text(f'case "$*" in *-fopenmp*) {FAILURES[failure]};; esac')
    with pytest.raises(kw.DeviceError, match="try again"):
        _load(Cache())
    sabotage.unlink()
    assert has_openmp()


def test_one_unexplained_failure_does_not_mean_that_openmp_is_missing(sabotage):
    sabotage.write_text(f"rm {sabotage}; exit 1")
    assert has_openmp()


def test_a_compiler_that_builds_nothing_says_nothing_about_openmp(sabotage):
    sabotage.write_text("exit 1")
    with pytest.raises(kw.BuildError):
        _load(Cache())
    sabotage.unlink()
    assert has_openmp()


def test_a_killed_compiler_costs_the_tuner_one_trial_and_is_not_the_variants_fault(sabotage):
    sabotage.write_text(f'case "$*" in *-DTRIED*) ;; *kernel.c*) rm {sabotage} && kill -KILL $$;; esac')
    (result,) = kw.tune([kw.Upsample(input=(1, 2, 8, 40), scale=2)], trials=2)
    assert not sabotage.exists() and result.variant and "build" not in result.failures


def test_a_driver_that_is_short_of_memory_does_not_make_a_plan_settle_for_another_variant(
    opencl, sabotage, monkeypatch
):
    import pyopencl as cl

    build = cl.Program.build

    def fail_once(*_, **__):
        monkeypatch.setattr(cl.Program, "build", build)
        raise cl.RuntimeError("clBuildProgram failed: OUT_OF_HOST_MEMORY")

    monkeypatch.setattr(cl.Program, "build", fail_once)
    with pytest.raises(kw.DeviceError, match="OUT_OF_HOST_MEMORY"):
        kw.Runtime(opencl).plan(kw.Upsample(input=(1, 1, 2, 2), scale=2))
