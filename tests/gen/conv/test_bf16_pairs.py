"""vdpbf16ps as a way to multiply, on stand-ins. test_arm.py has Arm's ways. `--long 10` draws ten times as many."""

import random

import pytest

import kernelwright as kw
from kernelwright.backends.cache import Cache
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuner.check import Bench, Case
from tests.gen.conv.test_arm import GEMM, ROWS, draw
from tests.support.open_sizes import draw_sizes
from tests.support.stand_ins import StandInDevice
from tests.support.standalone import compile_fault, require

ZEN = PROFILES["avx512-bf16"]
LAYER = kw.Conv(input=(1, 64, 28, 28), out_channels=64, kernel=1, dtype="bf16", layout="NHWC")


def way(problem, target):
    return VariantSpace(problem, target).default().params.get("multiply")


@pytest.mark.seeds(1)
@pytest.mark.parametrize("path", [GEMM, ROWS])
def test_pairs_give_the_references_results(path, seed):
    rng, device = random.Random(f"{path} {seed}"), StandInDevice(ZEN.profile)
    problem, variant = draw(rng, path, device.target, "pairs", {"dtype": "bf16"}, is_open=rng.random() < 0.5)
    kernel = render(problem, device.target, variant)
    for values in draw_sizes(rng, problem, 2) if problem.has_open_sizes else [{}]:
        _, wrong = Bench(device, Case.draw(problem.at_sizes(values))).check(device.build(kernel.at(values), Cache()))
        assert not wrong, kernel.header + wrong


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_real_instructions_assemble(compiler, tmp_path):
    require(compiler)
    kernel = render(LAYER, ZEN, VariantSpace(LAYER, ZEN).default())
    assert "vdpbf16ps" in kernel.body and "vcvtneps2bf16" in kernel.body
    assert not compile_fault([compiler], kernel, kernel.source, "-O1", "-c", "-o", tmp_path / "kernel.o")


def test_pairs_are_the_default_only_where_they_are_faster_than_floats():
    assert way(LAYER, ZEN) == "pairs"
    assert way(LAYER, PROFILES["amx"]) != "pairs"
    assert way(LAYER, PROFILES["neon-bf16"]) == "matrix"


def test_no_step_reaches_into_the_next_pixel():
    """A NaN there would spoil the sum, even with a weight of zero."""
    assert way(LAYER.replace(input=(1, 63, 28, 28)), ZEN) is None
    assert way(LAYER.replace(input=(1, 62, 28, 28)), PROFILES["neon-bf16"]) == "pairs"
