"""Arithmetic on open sizes gives what the same arithmetic gives on their values."""

import operator
import pickle
import random

import pytest

import kernelwright as kw
from kernelwright.ops.requirements import assume, gathering
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import FUNCTIONS, Size, UndecidedError, bounds, larger, parse, smaller, substituted, symbol

H, W = symbol("h", 64), symbol("w", 48)
OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, smaller, larger]


def drawn(rng, depth):
    """A function of (h, w)."""
    if not depth:
        number = rng.choice([-3, 1, 2, 2, 3, 4, 8])
        return rng.choice([lambda h, w: h, lambda h, w: w, lambda h, w: number])
    operation, left, right = rng.choice(OPERATIONS), drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    return lambda h, w: operation(left(h, w), right(h, w))


def test_a_size_has_the_value_of_its_arithmetic_however_it_is_computed_or_stored():
    rng, compared = random.Random(0), 0
    for _ in range(600):
        function, values = drawn(rng, 4), {"h": rng.randint(1, 40), "w": rng.randint(1, 40)}
        try:
            expected, size = function(**values), function(H, W)
        except ZeroDivisionError:
            continue
        assert substituted(size, values) == SizeProgram("hw", [], [size])(values)[0] == expected, size
        assert bounds(size)[0] <= expected <= bounds(size)[1], size
        assert parse(repr(size)) == pickle.loads(pickle.dumps(size)) == size
        compared += isinstance(size, Size)
    assert compared > 300


def test_sizes_that_are_always_equal_compare_equal():
    half = (H - 1) // 2 + 1
    assert half == (H + 1) // 2 and (half + 1) // 2 == (H + 3) // 4
    assert 4 * H * W // (2 * W) == 2 * H and (half * W * 6) // (half * 3) == 2 * W
    assert 8 * H % 4 == 0 and H % 4 != 0 and smaller(H, 2**63 - 1) == H


def test_a_question_that_depends_on_the_value_is_refused():
    assert H >= 1 and H + 1 > H and H
    for question in (lambda: H > 1, lambda: bool(H % 2), lambda: max(H, W)):
        with pytest.raises(UndecidedError):
            question()


def test_a_requirement_is_checked_before_anything_is_computed():
    with gathering() as requirements:
        assert assume(H - 2, ">=", 1, "the height") and assume(H, "==", W, "the side") and not assume(H, "<=", 0, "no")
    program = SizeProgram("hw", requirements, [W // (H - 2)])
    assert program({"h": 4, "w": 4}) == [2]
    with pytest.raises(kw.InputError, match="the height must be at least 1, not 0"):
        program({"h": 2, "w": 3})


@pytest.mark.parametrize("text", ["⟨__import__('os')⟩", "⟨h(1).real⟩", "⟨2 ** 99⟩", "⟨h⟩", "⟨"])
def test_a_size_from_a_file_runs_no_code(text):
    with pytest.raises(kw.InputError):
        parse(text)


def test_a_kernels_division_by_multiplication_is_exact():
    for divisor in (1, 2, 3, 7, 640, 65537, 2**30 + 1, 2**31 - 1):
        multiplier, shift = FUNCTIONS["multiplier"](divisor), FUNCTIONS["shift"](divisor)
        assert -(2**31) <= multiplier < 0
        for x in (0, divisor - 1, divisor, 2**31 - 1, (2**31 - 1) // divisor * divisor - 1):
            assert 2 * x * (multiplier + 2**32) >> 32 + shift == x // divisor
