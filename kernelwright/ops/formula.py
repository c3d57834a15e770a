"""Chains of element-wise operators, as data.

A formula is a tuple of steps, each (operator, operands..., numbers...), and its value is that of the last.
An operand is "input<i>", "constant<i>" or "step<i>", the result of an earlier step. These are also their
names in generated code.
"""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.activation import activate
from kernelwright.ops.dtypes import Array, Rng, random_array

Step: TypeAlias = tuple[Any, ...]
Formula: TypeAlias = tuple[Step, ...]

# How many operands and how many numbers each operator takes.
OPERATORS = {
    "add": (2, 0),
    "sub": (2, 0),
    "mul": (2, 0),
    "div": (2, 0),
    "prelu": (2, 0),
    "relu": (1, 0),
    "sigmoid": (1, 0),
    "tanh": (1, 0),
    "leaky_relu": (1, 1),
    "clip": (1, 2),
    "hard_sigmoid": (1, 2),
    "min": (2, 0),
    "max": (2, 0),
    "abs": (1, 0),
    "sqrt": (1, 0),
    "exp": (1, 0),
    "erf": (1, 0),
    "softplus": (1, 0),
    "elu": (1, 1),
}
_REFERENCES: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "hard_sigmoid": lambda x, slope, offset: np.clip(slope * x + offset, 0, 1),
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "erf": np.vectorize(math.erf, [float]),
    "softplus": lambda x: np.logaddexp(0, x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
}
_OPERAND = re.compile(r"(input|constant|step)(0|[1-9][0-9]{0,2})")
LARGEST = float(np.finfo(np.float32).max)


def checked_formula(value: Any) -> Formula:
    """Formulas come from tables too, and reach templates: nothing but known words and numbers may pass."""
    if not fields.is_sequence(value) or not value or not all(fields.is_sequence(step) and step for step in value):
        raise InputError(f"a formula must be a list of steps, not {value!r}")
    formula = tuple(_checked_step(step, position) for position, step in enumerate(value))
    for kind in ("input", "constant", "step"):
        used = names(formula, kind)
        expected = len(formula) - 1 if kind == "step" else max(len(used), kind == "input")
        if used != [f"{kind}{i}" for i in range(expected)]:
            raise InputError(f"the formula {value!r} must use every {kind}, numbered from 0")
    return formula


def _checked_step(step: Any, position: int) -> Step:
    operator = fields.choice("a formula's operator", step[0], list(OPERATORS))
    count, numbers = OPERATORS[operator]
    if len(step) != 1 + count + numbers:
        raise InputError(f"{operator} takes {count} operands and {numbers} numbers, not {step[1:]!r}")
    for operand in step[1 : 1 + count]:
        match = _OPERAND.fullmatch(operand) if isinstance(operand, str) else None
        if not match or (match[1] == "step" and int(match[2]) >= position):
            raise InputError(f"{operand!r} is not an input, a constant or an earlier step")
    # JSON has no infinity, so an open side of a clip is kept as the largest float32.
    finite = (min(max(fields.number(f"{operator}'s argument", n), -LARGEST), LARGEST) for n in step[1 + count :])
    return operator, *step[1 : 1 + count], *finite


def names(formula: Formula, kind: str) -> list[str]:
    """The operands of one kind ("input", "constant" or "step") that the formula reads, in order of number."""
    used = {word for step in formula for word in step[1:] if isinstance(word, str) and word.startswith(kind)}
    return sorted(used, key=lambda name: int(name.removeprefix(kind)))


def evaluate(formula: Formula, operands: Mapping[str, Array]) -> Array:
    """The reference, in doubles. Operands broadcast, and NaN stays NaN."""
    return _values(formula, operands)[f"step{len(formula) - 1}"]


def _values(formula: Formula, operands: Mapping[str, Array]) -> dict[str, Array]:
    values = {name: array.astype(np.float64) for name, array in operands.items()}
    with np.errstate(all="ignore"):
        for position, (operator, *words) in enumerate(formula):
            x, *rest = (values[word] if isinstance(word, str) else word for word in words)
            result: Array
            if operator in _REFERENCES:
                result = _REFERENCES[operator](x, *rest)
            else:
                result = activate((operator, *rest) if rest else operator, x)
            values[f"step{position}"] = result
    return values


@lru_cache(maxsize=64)
def sample_centres(formula: Formula) -> Mapping[str, float]:
    """The operands that reach a divisor or a root, each with a value near which those stay clear of zero.

    At zero a rounding error has no bound on its effect, so a right kernel would fail its check.
    """
    divisors, radicands = ({step[-1] for step in formula if step[0] == operator} for operator in ("div", "sqrt"))
    reaching = divisors | radicands
    for position, step in reversed(list(enumerate(formula))):
        reaching.update(step[1:] if f"step{position}" in reaching else ())
    operands = names(formula, "input") + names(formula, "constant")
    free, rng = [name for name in operands if name in reaching], np.random.default_rng(0)
    probes = {name: rng.uniform(0.6, 1.4, 1024) for name in operands}

    def is_clear(centres: dict[str, float]) -> bool:
        values = _values(formula, {name: probe * centres.get(name, 1) for name, probe in probes.items()})
        negative = {name for name in divisors - radicands if (values[name] < 0).all()}
        return all((values[name] > 0).all() for name in (divisors | radicands) - negative)

    # Only a difference or a clamp needs other centres than 1.
    choices = itertools.islice(itertools.product((1.0, 0.125, 8.0), repeat=len(free)), 243)
    candidates = [dict(zip(free, choice, strict=True)) for choice in choices]
    return next(filter(is_clear, candidates), candidates[0])


def sample_operand(rng: Rng, formula: Formula, name: str, shape: tuple[int, ...], dtype: str) -> Array:
    """Random values, within a quarter of their centre if they have one."""
    values, centre = random_array(rng, shape, dtype), sample_centres(formula).get(name)
    return (values / 4 + 1) * centre if centre else values
