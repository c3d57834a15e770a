"""Restrictions: safe expressions, and a search that prunes while it lists a space."""

import itertools

import pytest

import kernelwright as kw
from kernelwright.gen.restricted import Search
from kernelwright.ops.arithmetic import Expression

NAMES = "ABCDEFGHIJKL"
HUGE = dict.fromkeys(NAMES, range(1, 11))


def search(space, *rules):
    return Search("test", space, [Expression(r, "rule", space) if isinstance(r, str) else r for r in rules], {})


@pytest.mark.parametrize(
    ("rules", "count"),
    [
        ([f"{a} == {b}" for a, b in itertools.pairwise(NAMES)], 10),
        ([f"{name} == L" for name in NAMES], 10),
        ([" + ".join(NAMES) + " <= 14"], 91),
        ([" * ".join(NAMES) + " < 4"], 25),
        ([lambda p: all(p[name] == p["L"] for name in NAMES)], 10),
    ],
)
def test_a_space_of_a_trillion_points_with_few_legal_ones_is_listed(rules, count, monkeypatch):
    monkeypatch.setattr("kernelwright.gen.restricted.MAX_STEPS", 20_000)
    assert len(set(search(HUGE, *rules).points())) == count


@pytest.mark.parametrize(
    "text",
    ["C * B - A >= 9 and A != 0", "not A + B + C > 3", "C // (A + 3) - B == 1 or A * B < -3", "-2 < A - B * C < 2"],
)
def test_pruning_keeps_exactly_the_legal_points_and_finds_the_first(text):
    space = {"A": (3, -2, 0, 1, 5), "B": range(-4, 5), "C": range(7, -3, -1), "D": ("x", "y")}
    legal = [p for p in itertools.product(*space.values()) if eval(text, dict(zip(space, p, strict=True)))]
    assert sorted(search(space, text).points()) == sorted(legal)
    assert tuple(search(space, text).first().values()) == legal[0]


def test_a_division_by_zero_is_an_illegal_point():
    assert list(search({"A": (0, 2, 3)}, "4 % A == 0").points()) == [(2,)]


def test_a_search_that_cannot_prune_ends_with_advice(monkeypatch):
    monkeypatch.setattr("kernelwright.gen.restricted.MAX_STEPS", 1000)
    with pytest.raises(kw.InputError, match="list fewer values"):
        search(HUGE, f"({' + '.join(NAMES)}) % 1000 == 0").first()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print(A)", "not allowed"),
        ("A.real", "not allowed"),
        ("[A for A in (1,)]", "not allowed"),
        ("A = 1", "no valid expression"),
        ("a > 1", "unknown name 'a'"),
        ("9 ** 9 ** 9", "too large"),
        ("1 << 10**12", "too large"),
        ("'x' * 10**12", "failed"),
    ],
)
def test_an_expression_is_only_arithmetic(text, message):
    with pytest.raises(kw.InputError, match=message):
        Expression(text, "the rule", ["A"])({"A": 1})
