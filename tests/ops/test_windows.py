"""A reference that is computed a window at a time gives what the whole one gives, and reads only what it declares."""

import random

import numpy as np
import pytest

from kernelwright.errors import Error
from kernelwright.ops import temporary, windows
from kernelwright.ops.windows import LazyArray
from tests.support.problems import OPS, draw_problem


def random_window(rng, shape):
    ends = [sorted(rng.sample(range(size + 1), 2)) for size in shape]
    return tuple(slice(start, rng.choice([start + 1, stop])) for start, stop in ends)


def fenced(array, window):
    def take(offsets):
        for at, span in zip(np.unravel_index(offsets.ravel(), array.shape), window, strict=True):
            assert ((span.start <= at) & (at < span.stop)).all()
        return array.take(offsets)

    return LazyArray(array.shape, take)


@pytest.mark.parametrize("op", OPS)
def test_a_window_of_the_reference_needs_only_its_input_windows(op, monkeypatch):
    monkeypatch.setattr(windows, "PIECE", 2000)
    rng, values = random.Random(op), np.random.default_rng(0)
    for _ in range(30):
        problem = draw_problem(rng, op)
        inputs, constants = problem.sample_inputs(values), problem.prepare(**problem.sample_operands(values))
        for number, expected in enumerate(problem.reference(inputs, constants)):
            for window in (random_window(rng, expected.shape) for _ in range(4)):
                arrays = list(map(fenced, inputs, problem.input_windows(window)))
                found, wanted = problem.windowed_reference(arrays, constants)(number, window), expected[window]
                assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), (problem, window)
                slack = problem.tolerance * (wanted.dtype.kind == "f")
                np.testing.assert_allclose(found, wanted, slack, slack, err_msg=f"{problem} {window}")


def test_a_window_in_one_shape_is_bounded_in_another():
    def bounded(window, shape, other):
        spans = windows.bounding_window(other, tuple(slice(*span) for span in window), windows.dense_strides(shape))
        return [(span.start, span.stop) for span in spans]

    assert bounded([(1, 3), (4, 6), (7, 9)], (4, 10, 20), (2, 2, 10, 20)) == [(0, 2), (0, 2), (4, 6), (7, 9)]
    assert bounded([(0, 4), (45, 50)], (4, 200), (4, 10, 20)) == [(0, 4), (2, 3), (5, 10)]
    assert bounded([(0, 4), (55, 65)], (4, 200), (4, 10, 20)) == [(0, 4), (2, 4), (0, 20)]


def test_a_temporary_file_that_cannot_fit_is_refused():
    with pytest.raises(Error, match="TMPDIR"):
        temporary.TemporaryArray((2**60,), "f32")
