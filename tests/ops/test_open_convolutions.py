"""Convolutions whose batch, height and width are open."""

import itertools

import pytest

import kernelwright as kw
from kernelwright.gen.conv.geometry import geometry
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import substituted, symbol

INPUT = (symbol("n", 1), 4, symbol("h", 32), symbol("w", 32))


def or_none(function, values):
    try:
        return function(values)
    except kw.InputError:
        return None


@pytest.mark.parametrize("operator", [kw.Conv, kw.ConvTranspose])
@pytest.mark.parametrize("padding", [0, (3, 1, 2, 4), "same_upper", "same_lower"])
@pytest.mark.parametrize("stride", [1, (2, 3)])
def test_the_requirements_hold_exactly_where_the_fixed_problem_is_valid(operator, padding, stride):
    problem = operator(input=INPUT, out_channels=2, kernel=(3, 2), dilation=(2, 1), stride=stride, padding=padding)
    check = SizeProgram(problem.size_symbols, problem.size_requirements, [])
    for h, w in [*itertools.product(range(1, 7), range(1, 6)), (2**15, 2**15), (2**31 - 1, 1)]:
        values = {"n": 2, "h": h, "w": w}
        fixed = or_none(problem.at_sizes, values)
        assert (fixed is None) == (or_none(check, values) is None), values
        if fixed:
            assert substituted((problem.output, problem.pads), values) == (fixed.output, fixed.pads)


def test_open_padding_moves_the_origin_and_leaves_the_taps_fixed():
    problem = kw.Conv(input=INPUT, out_channels=2, kernel=3, stride=2, padding="same_upper")
    axis = geometry(problem).x
    assert axis.offsets == (0, 1, 2)
    assert [substituted(axis.origin, {"w": w}) for w in (7, 8)] == [-1, 0]
