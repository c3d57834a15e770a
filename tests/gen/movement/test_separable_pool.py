"""Pooling along the rows and then down the columns: when it is the default, and that it picks the same element."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.dtypes import DTYPES
from kernelwright.tuner.check import Bench, Case


@pytest.mark.parametrize("profile", ["avx2", "avx512", "neon", "cpu-driver", "mobile-gpu"])
def test_it_is_the_default_for_large_overlapping_windows_alone(profile, layout):
    def default(**window):
        problem = kw.MaxPool(input=(1, 128, 40, 40), layout=layout, **window)
        return VariantSpace(problem, PROFILES[profile]).default().algorithm

    assert default(kernel=9, stride=1, padding=4) == default(kernel=13, stride=2) == "separable_pool"
    assert default(kernel=2) == default(kernel=3, stride=2, padding=1) == default(kernel=8) == "pool"


@pytest.mark.parametrize(
    "fields",
    [
        {"kernel": 7, "stride": 1, "padding": 3},
        {"kernel": (5, 6), "stride": 2, "padding": (2, 3, 1, 2), "dilation": (2, 3), "indices": True, "dtype": "f16"},
    ],
    ids=["values", "indices"],
)
def test_it_keeps_the_first_maximum_and_the_last_nan_bit_for_bit(device, layout, fields):
    problem, rng = kw.MaxPool(input=(3, 37, 35, 38), layout=layout, **fields), np.random.default_rng(0)
    dtype = DTYPES[problem.dtype]
    x = rng.choice(np.array([-np.inf, -1, -0.0, 0], dtype.numpy), problem.input_shape, p=[0.91, 0.03, 0.03, 0.03])
    # The first image has no NaN, the second has one, and the third has many of both signs.
    x[1].flat[999] = np.nan
    x[2].flat[rng.choice(x[2].size, 1000)] = rng.choice([np.nan, -np.nan, np.inf], 1000)
    opened, expected = open_device(device), problem.reference([x], {})
    variant = next(v for v in VariantSpace(problem, opened.target).guesses() if v.algorithm == "separable_pool")
    program = opened.build(render(problem, opened.target, variant), Cache())
    _, (_, *outputs) = Bench(opened, Case([x], {}, expected, 0)).first_results(program)
    assert [output.tobytes() for output in outputs] == [output.tobytes() for output in expected]
