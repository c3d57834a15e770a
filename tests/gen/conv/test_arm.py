"""Each of Arm's ways to multiply, under QEMU. `--long 10` draws ten times as many layers and variants."""

import random

import numpy as np
import pytest

import kernelwright as kw
from bench import arm_loops
from kernelwright.gen.kernel import Variant
from kernelwright.gen.registry import load
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuner.check import Case
from tests.support.open_sizes import draw_sizes, try_opening
from tests.support.problems import draw_applicable, draw_variant
from tests.support.standalone import arm_tools, require, runs_fault, standalone_outputs

GEMM, ROWS, WINOGRAD = "conv.c.gemm.Gemm", "conv.c.rows.Rows", "conv.c.winograd.Winograd"
FLOATS = [{"dtype": "f32"}, {"dtype": "f16"}, {"dtype": "bf16"}]
BF16 = [{"dtype": "bf16"}]
HALF = [{"dtype": "f16", "precision": "half"}]
SYMMETRIC, UNSIGNED, SIGNED = (
    [{"dtype": dtype, "weight_dtype": weights, "weight_symmetric": symmetric} for dtype in ("u8", "i8")]
    for weights, symmetric in (("i8", True), ("u8", False), ("i8", False))
)
WAYS = {
    "fmla": ("neon", "lane", FLOATS, [GEMM, ROWS, WINOGRAD]),
    "smlal": ("neon", "lane", SYMMETRIC + UNSIGNED + SIGNED, [GEMM, ROWS]),
    "sdot": ("neon-dot", "lane", SYMMETRIC, [GEMM, ROWS]),
    "asymmetric sdot": ("neon-dot", "dot", SIGNED, [GEMM]),
    "udot": ("neon-dot", "dot", UNSIGNED, [GEMM]),
    "half": ("neon-fp16", "half", HALF, [GEMM]),
    "smmla": ("neon-i8mm", "matrix", SYMMETRIC, [GEMM]),
    "bfdot": ("neon-bf16", "pairs", BF16, [GEMM, ROWS]),
    "bfmmla": ("neon-bf16", "matrix", BF16, [GEMM]),
    "vmla": ("neon32", "lane", FLOATS, [GEMM, ROWS, WINOGRAD]),
    "vfma": ("neon32-fma", "broadcast", FLOATS, [GEMM]),
    "vmlal": ("neon32", "lane", SYMMETRIC + UNSIGNED + SIGNED, [GEMM, ROWS]),
}


def draw(rng, path, target, multiply, fields, is_open):
    for _ in range(1000):
        problem = draw_applicable(rng, path, target, **fields)
        if problem.flops < 1e7 and (problem := try_opening(rng, problem) if is_open else problem):
            variant = load(path).applies(problem, target) and draw_variant(rng, load(path), problem, target)
            if variant and variant.params.get("multiply") == multiply:
                return problem, variant
    raise AssertionError(f"{path} never has multiply={multiply} on {target.profile}")


@pytest.mark.seeds(1)
@pytest.mark.parametrize("sizes", ["fixed", "open"])
@pytest.mark.parametrize(("way", "path"), [(way, path) for way, (*_, paths) in WAYS.items() for path in paths])
def test_each_way_to_multiply_gives_the_references_results(way, path, sizes, seed, tmp_path):
    profile, multiply, dtypes, _ = WAYS[way]
    rng, target = random.Random(f"{way} {path} {sizes} {seed}"), PROFILES[profile]
    tools = arm_tools(target, clang=rng.random() < 0.3)
    problem, variant = draw(rng, path, target, multiply, rng.choice(dtypes), sizes == "open")
    kernel = render(problem, target, variant)
    if sizes == "open":
        runs = [(kernel.at(values), Case.draw(problem.at_sizes(values))) for values in draw_sizes(rng, problem, 2)]
    else:
        runs = [(kernel, Case.draw(problem))]
    assert not (wrong := runs_fault(runs, tmp_path, *tools)), wrong


@pytest.mark.parametrize("compiler", arm_loops.COMPILERS)
@pytest.mark.parametrize("case", arm_loops.CASES, ids=lambda case: case.title)
def test_a_defaults_main_loop_keeps_its_sums_in_registers(case, compiler):
    require("aarch64-linux-gnu-gcc", compiler)
    loop = arm_loops.main_loop(arm_loops.default_kernel("up2x2", case), compiler)
    assert loop.products >= 256 and loop.spills == 0


def test_an_entry_without_the_parameter_keeps_its_broadcasts():
    problem = arm_loops.LAYERS["up2x2"].replace(dtype="i8")
    stored = Variant("gemm", {"cells": 6, "vectors": 4, "tile": 96})
    admitted = VariantSpace(problem, PROFILES["neon-i8mm"]).admit(stored)
    assert admitted.params.items() >= {**stored.params, "multiply": "broadcast"}.items()
    assert "multiply" not in VariantSpace(problem, PROFILES["avx512-vnni"]).default().params


@pytest.mark.parametrize(("precision", "total"), [(None, 4096), ("half", 2048)])
def test_sums_are_in_f16_only_where_the_problem_allows_it(precision, total, tmp_path):
    problem = kw.Conv(input=(1, 4096, 2, 5), out_channels=32, kernel=1, dtype="f16", precision=precision)
    target = PROFILES["neon-fp16"]
    constants = problem.prepare(weights=np.ones(problem.weights_shape, np.float16))
    ones = Case([np.ones(problem.input_shape, np.float16)], constants, [np.empty(problem.output_shape, np.float16)], 0)
    kernel = render(problem, target, VariantSpace(problem, target).default())
    (y,) = standalone_outputs(kernel, ones, tmp_path, *arm_tools(target))
    assert (y == total).all()  # in f16, 2048 + 1 is 2048
