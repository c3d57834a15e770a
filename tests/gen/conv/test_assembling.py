"""Convolutions that join their input from several tensors, and apply a prologue to it."""

import random

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.registry import algorithms
from kernelwright.gen.space import VariantSpace
from kernelwright.ops import problem_from_dict
from kernelwright.ops.windows import LazyArray
from tests.support.cuda import on_stand_in
from tests.support.draws import fault, places
from tests.support.problems import draw_variant

# Its result for zero is not zero, so a kernel that applied it to the padding would be wrong.
PROLOGUE = [["sub", "input0", "input1"], ["mul", "step0", "constant0"], ["sigmoid", "step1"]]
LAYER = {"op": "conv", "input": [2, 80, 5, 9], "out_channels": 16, "kernel": 3, "padding": 1}
ASSEMBLED = LAYER | {"joined": [8, 48, 24], "prologue": PROLOGUE}


@pytest.mark.seeds(1)
@pytest.mark.parametrize("language", ["c", "opencl"])
def test_every_algorithm_that_applies_assembles_the_input(language, seed, request):
    rng = random.Random(seed)
    device, target = places(language, request.getfixturevalue("opencl") if language == "opencl" else None)[0]
    for number, name in enumerate(algorithms(problem_from_dict(ASSEMBLED), target)):
        problem = problem_from_dict(ASSEMBLED | {"layout": ("NHWC", "NCHW")[(seed + number) % 2]})
        variant = draw_variant(rng, algorithms(problem, target)[name], problem, target)
        assert not (wrong := fault(device, target, problem, variant)), wrong


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "f16", "layout": "NHWC", "joined": [8, 16]},
        {"dtype": "u8", "layout": "NHWC", "joined": [16, 32], "output_dtype": "f32"},
        {"dtype": "f32", "layout": "NCHW", "joined": [16, 8], "prologue": PROLOGUE},
    ],
    ids=["f16", "u8", "ahead"],
)
@on_stand_in
def test_the_tensor_cores_assemble_the_input(fields):
    device, problem = (
        open_device("cuda"),
        problem_from_dict(LAYER | fields | {"input": [2, sum(fields["joined"]), 3, 4]}),
    )
    variant = next(guess for guess in VariantSpace(problem, device.target).guesses() if guess.algorithm == "tensor")
    assert not (wrong := fault(device, device.target, problem, variant)), wrong


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_window_of_the_reference_takes_the_same_window_of_each_tensor(layout):
    problem, rng = problem_from_dict(ASSEMBLED | {"layout": layout}), np.random.default_rng(0)
    inputs, constants = problem.sample_inputs(rng), problem.prepare(**problem.sample_operands(rng))
    window = problem.in_layout([slice(1, 2), slice(3, 7), slice(3, 5), slice(2, 4)])
    found = problem.windowed_reference([LazyArray(x.shape, x.take) for x in inputs], constants)(0, window)
    np.testing.assert_allclose(found, problem.reference(inputs, constants)[0][window], atol=1e-6)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"joined": [40, 32]}, "80 in all"),
        ({"joined": [80]}, "2 to 32 tensors"),
        ({"joined": 80}, "must be a list"),
        ({"joined": [36, 44]}, "multiple of 8 channels"),
        ({"joined": [40, 40], "dtype": "u8", "output_dtype": "f32"}, "multiple of 16 channels"),
        ({"prologue": PROLOGUE, "groups": 2}, "one group"),
        ({"prologue": [["floor", "input0"]]}, "may not compare, round"),
        ({"prologue": PROLOGUE, "dtype": "u8", "output_dtype": "f32"}, "needs float data"),
        ({"prologue": PROLOGUE, "computed_weights": True}, "cannot be combined"),
    ],
)
def test_what_no_kernel_can_assemble_is_refused(fields, message):
    with pytest.raises(kw.InputError, match=message):
        problem_from_dict(LAYER | fields)
