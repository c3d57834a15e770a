"""A pooling, resize or block move of open sizes is, at each size, the fixed problem of that size."""

import random

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import UndecidedError, substituted, symbol
from kernelwright.ops.upsample import COORDINATES, ROUNDINGS, Sampling
from tests.support.open_sizes import opened
from tests.support.problems import draw_problem

BLOCK_MOVES = ["batch_to_space", "space_to_batch", "depth_to_space", "space_to_depth"]
WIDTH = symbol("w", 10)


def refused(function, *arguments):
    try:
        function(*arguments)
    except kw.InputError:
        return True
    return False


def assert_same_positions(problem, values):
    fixed = problem.at_sizes(values)
    for axis in (0, 1):
        sampling, count = Sampling(*substituted(tuple(problem.sampling(axis)), values)), fixed.output[2 + axis]
        parts = 2 if problem.mode == "bilinear" else 1
        found, expected = (one.positions(count)[:parts] for one in (sampling, fixed.sampling(axis)))
        assert np.array_equal(found, expected), (problem, values)


@pytest.mark.parametrize("op", ["max_pool", "average_pool", "max_unpool", "upsample", *BLOCK_MOVES])
def test_requirements_refuse_just_the_invalid_sizes(op):
    rng = random.Random(op)
    for _ in range(20):
        problem = opened(rng, draw_problem(rng, op, dtype="f32"))
        check = SizeProgram(problem.size_symbols, problem.size_requirements, [])
        for _ in range(12):
            values = {name: rng.choice([1, 2, rng.randint(1, 12), n]) for name, n in problem.size_symbols.items()}
            assert refused(check, values) == refused(problem.at_sizes, values), (problem, values)
            if not refused(check, values):
                assert substituted(problem.output, values) == problem.at_sizes(values).output


@pytest.mark.parametrize("coordinates", [None, *COORDINATES])
def test_an_open_resize_reads_where_the_fixed_one_does(coordinates):
    targets = [{"scale": (1, scale)} for scale in (2, 1.2, 1.5, 1 / 3, float(np.float32(2.7)))]
    targets += [{"size": (1, size)} for size in (7, WIDTH, 2 * WIDTH, 2 * WIDTH - 1, symbol("to", 20))]
    for mode in [{"mode": "bilinear"}, *({"rounding": rounding} for rounding in ROUNDINGS)]:
        for target in targets:
            problem = kw.Upsample(input=(1, 1, 1, WIDTH), coordinates=coordinates, **mode, **target)
            for width, to in [(1, 1), (1, 4), (2, 3), (3, 1), (4, 4), (5, 10), (9, 2), (30, 47)]:
                if not refused(problem.at_sizes, values := {"w": width, "to": to}):
                    assert_same_positions(problem, values)


def test_a_size_that_is_a_multiple_of_the_input_gives_a_literal_ratio():
    assert kw.Upsample(input=(1, 1, 1, WIDTH), size=(1, 3 * WIDTH)).sampling(1) == (1, 0, 3, WIDTH - 1)


def test_a_scale_whose_products_round_unevenly_needs_a_fixed_size():
    assert kw.Upsample(input=(1, 1, 10, 90), scale=0.7).output[2:] == (7, 62)
    with pytest.raises(UndecidedError, match="give size instead"):
        kw.Upsample(input=(1, 1, 10, WIDTH), scale=0.7)


def test_padding_that_may_or_may_not_need_a_zero_point_needs_a_fixed_size():
    with pytest.raises(UndecidedError, match="give the padding as numbers"):
        kw.SpaceToBatch(input=(1, 1, 4, WIDTH), block=2, padding="same_upper", dtype="u8")
