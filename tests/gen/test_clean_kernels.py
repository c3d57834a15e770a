"""Every registered algorithm under sanitizers and emulators, and free of warnings."""

import os
import platform
import random
import subprocess
import sys
from pathlib import Path

import pytest

from kernelwright.backends.cpu import host
from kernelwright.gen.registry import load
from kernelwright.gen.render import render
from kernelwright.gen.target import PROFILES
from kernelwright.tuner.check import Case
from tests.support.problems import draw_pair, registered
from tests.support.standalone import arm_tools, compile_fault, require, standalone_fault


def kernels(path, purpose, seed, *targets):
    """One (kernel, problem), on the first of the targets where the algorithm applies; none if it applies on none."""
    for target in targets:
        if pair := draw_pair(random.Random(f"{path} {purpose} {seed}"), path, target):
            yield render(pair[0], target, pair[1]), pair[0]
            break


@pytest.mark.parametrize("path", registered("c"))
@pytest.mark.seeds(1)
def test_c_is_clean_under_address_and_undefined_behaviour_sanitizers(path, seed, tmp_path, monkeypatch):
    require("gcc")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    # Instrumented code is slow to optimise, and draws warnings that the plain build has not.
    options = ["-O1", "-w", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    for kernel, problem in kernels(path, "sanitized", seed, host()[1]):
        assert not (wrong := standalone_fault(kernel, Case.draw(problem), tmp_path, ["gcc"], options)), wrong


@pytest.mark.parametrize("profiles", [("neon",), ("neon32-fma", "neon32")], ids=["aarch64", "arm"])
@pytest.mark.parametrize("path", registered("c"))
@pytest.mark.seeds(1)
def test_neon_code_is_right_and_free_of_warnings(path, profiles, seed, tmp_path):
    target = PROFILES[random.Random(f"{path} {seed}").choice(profiles)]
    tools = arm_tools(target)
    for kernel, problem in kernels(path, "neon", seed, target):
        assert not (wrong := standalone_fault(kernel, Case.draw(problem), tmp_path, *tools)), wrong


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("path", registered("c"))
@pytest.mark.seeds(1)
def test_x86_code_compiles_without_warnings(path, seed, compiler):
    require(compiler)
    if platform.machine() != "x86_64":
        pytest.skip("this is not an x86 machine")
    # gcc warns as it optimises; clang has said everything once it has parsed.
    options = ["-c", "-o", os.devnull] if compiler == "gcc" else ["-fsyntax-only"]
    for kernel, _ in kernels(path, compiler, seed, PROFILES["avx512-vnni" if compiler == "gcc" else "avx2"]):
        assert not (wrong := compile_fault([compiler], kernel, kernel.source, *options)), wrong


@pytest.mark.parametrize(("kind", "draws"), [("fixed", 2), ("open", 1)])
def test_opencl_has_no_stray_accesses_or_races_under_oclgrind(kind, draws, tmp_path, pytestconfig):
    require("oclgrind")
    log, paths = tmp_path / "log", registered("opencl")
    paths = [path for path in paths if kind == "fixed" or load(path).open_sizes]
    command = ["oclgrind", "--data-races", "--uniform-writes", "--max-errors", "5", "--log", log]
    command += [
        sys.executable,
        "-m",
        "tests.support.emulated",
        kind,
        str(draws * pytestconfig.getoption("long")),
        *paths,
    ]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    # Oclgrind exits with 0 after it has found an error.
    assert not log.read_text().strip(), log.read_text()[:3000]
    portable = {path for path in paths if draw_pair(random.Random(0), path, PROFILES["desktop-gpu"])}
    assert portable <= set(run.stdout.split())
