"""A convolution's `activation`: the public way to write an epilogue of one step."""

import math
from typing import Any, TypeAlias

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.elementwise import OPERATORS, open_bounds
from kernelwright.ops.formula import Formula, Step, finite

Activation: TypeAlias = str | tuple[Any, ...] | None

_ACTIVATIONS = ("relu", "relu6", "sigmoid", "tanh", "leaky_relu", "clip")
_RELU6 = Formula([Step(["clip", "input0", 0.0, 6.0])])


def checked_activation(value: Any) -> Activation:
    """None, a name, or (name, numbers...)."""
    if value is None:
        return None
    given, *numbers = value if fields.is_sequence(value) and len(value) else [value]
    name = fields.choice("activation", given, _ACTIVATIONS)
    arguments = () if name == "relu6" else OPERATORS[name].numbers
    if len(numbers) != len(arguments):
        form = f"({', '.join([repr(name), *arguments])})" if arguments else repr(name)
        raise InputError(f"activation {value!r} must have the form {form}")
    numbers = [finite(f"{name}'s argument", number) for number in numbers]
    if name == "clip" and numbers[0] > numbers[1]:
        raise InputError(f"activation {value!r} has its low bound above its high one")
    return (name, *numbers) if numbers else name


def as_formula(activation: Activation) -> Formula:
    if activation is None:
        return Formula()
    name, *numbers = (activation,) if isinstance(activation, str) else activation
    return _RELU6 if name == "relu6" else Formula([Step([name, "input0", *numbers])])


def as_activation(formula: Formula) -> Activation:
    """The activation that says the same, or None. A layer that has one keeps the table entry of the public problem."""
    if formula == _RELU6:
        return "relu6"
    if len(formula) != 1 or (name := formula[0].operator.name) not in _ACTIVATIONS:
        return None
    return (name, *formula[0].numbers) if formula[0].numbers else name


def clamp_bounds(epilogue: Formula) -> tuple[float, float] | None:
    """(low, high), infinite on an open side, if the epilogue does no more than clamp."""
    match epilogue:
        case ():
            return -math.inf, math.inf
        case (("relu", _),):
            return 0.0, math.inf
        case (("clip", _, low, high),):
            return open_bounds(low, high)
    return None
