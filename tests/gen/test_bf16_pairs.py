"""Dot products of bf16 pairs: x86's on stand-ins, and Arm's under QEMU. `--long 10` draws ten times as many kernels.

conv/test_arm.py has Arm's convolutions.
"""

import random

import pytest

import kernelwright as kw
from kernelwright.backends.cache import Cache
from kernelwright.gen.registry import load
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.matmul import MatMul
from kernelwright.tuner.check import Bench, Case
from tests.support.open_sizes import draw_sizes, try_opening
from tests.support.problems import draw_applicable, draw_variant
from tests.support.stand_ins import StandInDevice
from tests.support.standalone import arm_tools, compile_fault, require, runs_fault

ZEN, ARM = PROFILES["avx512-bf16"], PROFILES["neon-bf16"]
PRODUCTS = ["matmul.c.Blocked", "attention.c.Panels"]
LAYER = kw.Conv(input=(1, 64, 28, 28), out_channels=64, kernel=1, dtype="bf16", layout="NHWC")
PRODUCT = MatMul(input=(4, 200, 200), other=(4, 200, 64), dtype="bf16")


def uses_pairs(variant):
    return variant.params.get("multiply") == "pairs" or variant.params.get("pairs", False)


def default(problem, target):
    return VariantSpace(problem, target).default()


def drawn_runs(path, target, seed):
    """A random kernel that uses pairs, with a test case for each of its sizes."""
    rng, algorithm = random.Random(f"{path} {target.profile} {seed}"), load(path)
    for _ in range(1000):
        problem = draw_applicable(rng, path, target, dtype="bf16")
        problem = (rng.random() < 0.4 and try_opening(rng, problem)) or problem
        is_fit = problem.at_typical_sizes.flops < 1e7 and algorithm.applies(problem, target)
        if is_fit and uses_pairs(variant := draw_variant(rng, algorithm, problem, target)):
            kernel = render(problem, target, variant)
            sizes = draw_sizes(rng, problem, 2) if problem.has_open_sizes else [{}]
            return [(kernel.at(values), Case.draw(problem.at_sizes(values))) for values in sizes]
    raise AssertionError(f"{path} never uses pairs on {target.profile}")


@pytest.mark.seeds(1)
@pytest.mark.parametrize("path", ["conv.c.gemm.Gemm", "conv.c.rows.Rows", *PRODUCTS])
def test_vdpbf16ps_gives_the_references_results(path, seed):
    device = StandInDevice(ZEN.profile)
    for kernel, case in drawn_runs(path, device.target, seed):
        _, wrong = Bench(device, case).check(device.build(kernel, Cache()))
        assert not wrong, kernel.header + wrong


@pytest.mark.seeds(1)
@pytest.mark.parametrize("path", PRODUCTS)
def test_bfdot_gives_the_references_results(path, seed, tmp_path):
    tools = arm_tools(ARM, clang=seed % 3 == 2)
    assert not (wrong := runs_fault(drawn_runs(path, ARM, seed), tmp_path, *tools)), wrong


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("problem", [LAYER, PRODUCT], ids=["conv", "matmul"])
def test_the_real_instructions_assemble(problem, compiler, tmp_path):
    require(compiler)
    kernel = render(problem, ZEN, default(problem, ZEN))
    assert "vdpbf16ps" in kernel.body and "vcvtneps2bf16" in kernel.body
    assert not compile_fault([compiler], kernel, kernel.source, "-O1", "-c", "-o", tmp_path / "kernel.o")


def test_pairs_are_the_default_only_where_they_are_faster_than_floats():
    for problem in (LAYER, PRODUCT):
        assert uses_pairs(default(problem, ZEN)) and not uses_pairs(default(problem, PROFILES["amx"]))
    assert default(LAYER, ARM).params["multiply"] == "matrix"


def test_no_step_reaches_into_the_next_pixel():
    """A NaN there would spoil the sum, even with a weight of zero."""
    assert not uses_pairs(default(LAYER.replace(input=(1, 63, 28, 28)), ZEN))
    assert uses_pairs(default(LAYER.replace(input=(1, 62, 28, 28)), ARM))
