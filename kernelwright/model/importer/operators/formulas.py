"""ONNX's element-wise operators, as steps of formulas. Fusion puts the steps of one operator back in one kernel."""

import math
from functools import partial, reduce

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.importer.source import AnyDType, Converter, Source
from kernelwright.ops import fields
from kernelwright.ops.dtypes import FLOATS

_FUNCTIONS = """
    Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh
"""
# On one tensor of floats: each operator's name in a formula, and its attributes with their defaults.
_SINGLE_STEPS: dict[str, tuple[str, dict[str, float]]] = {
    **{op: (op.lower(), {}) for op in _FUNCTIONS.split()},
    "Elu": ("elu", {"alpha": 1.0}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "IsNaN": ("is_nan", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Round": ("rint", {}),
    "ThresholdedRelu": ("thresholded_relu", {"alpha": 1.0}),
}
# On all their inputs, in any dtype: each operator's name in a formula.
_TYPED_STEPS = {
    **{op: op.lower() for op in ("Abs", "Add", "Div", "Equal", "Greater", "Less", "Mul", "Sign", "Sub", "Where")},
    **{prefix + op: op.lower() for op in ("And", "Not", "Or", "Xor") for prefix in ("", "Bitwise")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
# A constant exponent up to this size is multiplied out.
MAX_EXPONENT = 8


def _short(name: str, value: float) -> float:
    return fields.shortest_decimal(fields.number(name, value))


def _number(node: Source, attribute: str, default: float) -> float:
    return _short(attribute, node.attribute(attribute, default))


def single_step(node: Source, x: str) -> str:
    operator, defaults = _SINGLE_STEPS[node.op]
    return node.step(operator, x, numbers=tuple(_number(node, *attribute) for attribute in defaults.items()))


@AnyDType
def typed_step(node: Source, x: str) -> str:
    return node.step(_TYPED_STEPS[node.op], *node.inputs)


@AnyDType
def clip(node: Source, x: str) -> str:
    bounds = {step: name for step, name in zip(("max", "min"), node.inputs[1:], strict=False) if name}
    if node.dtype in FLOATS and all(name in node.graph.constants for name in bounds.values()):
        with np.errstate(over="ignore"):
            low, high = _short("min", node.scalar(1, "min", -math.inf)), _short("max", node.scalar(2, "max", math.inf))
        return node.step("clip", x, numbers=(min(low, high), high))
    for step, bound in bounds.items():
        if math.prod(node.shape(bound)) != 1:
            raise InputError(f"each bound must be one number, not an array of shape {node.shape(bound)}")
        x = node.step(step, x, node.reshaped(bound, ()))
    return x


@AnyDType
def relu(node: Source, x: str) -> str:
    return node.step("relu", x) if node.dtype in FLOATS else node.step("max", x, 0)


@AnyDType
def shrink(node: Source, x: str) -> str:
    step, bias, limit = node.step, _number(node, "bias", 0), _number(node, "lambd", 0.5)
    x = x if node.dtype in FLOATS else node.cast(x, "f32")
    above = step("where", step("greater", x, limit), step("sub", x, bias), 0)
    return node.cast(step("where", step("less", x, -limit), step("add", x, bias), above), node.dtype)


def celu(node: Source, x: str) -> str:
    step, alpha = node.step, _number(node, "alpha", 1)
    scaled = step("div", x, alpha)
    # Where the argument is negative, an ELU is e^x - 1 with no cancellation.
    grown = step("elu", scaled, numbers=(1.0,)) if alpha > 0 else step("sub", step("exp", scaled), 1)
    return step("where", step("greater", x, 0), x, step("mul", grown, alpha))


def is_inf(node: Source, x: str) -> str:
    match bool(node.attribute("detect_negative", 1)), bool(node.attribute("detect_positive", 1)):
        case True, True:
            return node.step("equal", node.step("abs", x), math.inf)
        case False, False:
            return node.step("greater", x, math.inf)
        case negative, _:
            return node.step("equal", x, -math.inf if negative else math.inf)


def hard_swish(node: Source, x: str) -> str:
    return node.step("mul", x, node.step("hard_sigmoid", x, numbers=(1 / 6, 0.5)))


def swish(node: Source, x: str) -> str:
    return node.step("mul", x, node.step("sigmoid", node.step("mul", x, _number(node, "alpha", 1))))


def mish(node: Source, x: str) -> str:
    return node.step("mul", x, node.step("tanh", node.step("softplus", x)))


def selu(node: Source, x: str) -> str:
    alpha, gamma = _number(node, "alpha", 1.6732632), _number(node, "gamma", 1.050701)
    return node.step("mul", node.step("elu", x, numbers=(alpha,)), gamma)


def gelu(node: Source, x: str) -> str:
    form = fields.choice("approximate", node.attribute("approximate", "none"), ("none", "tanh"))
    return node.step("gelu" if form == "none" else "gelu_tanh", x)


@AnyDType
def prelu(node: Source, x: str) -> str:
    step, slope = node.step, node.inputs[1]
    is_float = node.dtype in FLOATS
    result = (
        step("prelu", x, slope) if is_float else step("add", step("max", x, 0), step("mul", step("min", x, 0), slope))
    )
    if not node.graph.same_shape(result, x):
        raise InputError(f"its slope of the shape {node.shape(1)} does not broadcast to {node.shape()}")
    return result


@AnyDType
def mod(node: Source, x: str) -> str:
    return node.step("fmod" if node.attribute("fmod") else "mod", *node.inputs)


@AnyDType
def bit_shift(node: Source, x: str) -> str:
    direction = fields.choice("direction", node.attribute("direction"), ("LEFT", "RIGHT"))
    return node.step(f"shift_{direction.lower()}", *node.inputs)


@AnyDType
def variadic(node: Source, x: str) -> str:
    """Constants come last, so that no step is on constants alone."""
    operator = "add" if node.op in ("Sum", "Mean") else node.op.lower()
    result = reduce(partial(node.step, operator), sorted(node.inputs, key=lambda name: name in node.graph.constants))
    return node.step("div", result, len(node.inputs)) if node.op == "Mean" else result


@AnyDType
def power(node: Source, x: str) -> str:
    y, constant = node.inputs[1], node.graph.constants.get(node.inputs[1])
    if constant is not None and constant.size == 1 and (result := _constant_power(node, x, float(constant.item()))):
        return node.reshaped(result, (1,) * (len(node.shape(1)) - len(node.shape())) + node.shape())
    if node.dtype in FLOATS or node.dtype_of(y) not in FLOATS:
        return node.step("pow", x, node.cast(y, node.dtype))
    # A float holds too few digits of an integer's whole powers.
    whole = node.step("pow", x, node.cast(y, node.dtype))
    fractional = node.cast(node.step("pow", node.cast(x, "f32"), y), node.dtype)
    return node.step("where", node.step("equal", y, node.step("floor", y)), whole, fractional)


def _constant_power(node: Source, x: str, exponent: float) -> str | None:
    """In steps that are quicker than a general power, if there are such."""
    if not 0 < abs(exponent) <= MAX_EXPONENT or (node.dtype not in FLOATS and (exponent < 0 or exponent % 1)):
        return None
    if not (2 * exponent).is_integer():
        return node.step("exp", node.step("mul", node.step("log", x), exponent))
    whole, half = divmod(int(2 * abs(exponent)), 2)
    result = reduce(partial(node.step, "mul"), [x] * whole + ([node.step("sqrt", x)] if half else []))
    return node.step("div", 1, result) if exponent < 0 else result


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_SINGLE_STEPS, single_step),
    **dict.fromkeys(_TYPED_STEPS, typed_step),
    **dict.fromkeys(("Min", "Max", "Sum", "Mean"), variadic),
    "BitShift": bit_shift,
    "Celu": celu,
    "Clip": clip,
    "Gelu": gelu,
    "HardSwish": hard_swish,
    "IsInf": is_inf,
    "Mish": mish,
    "Mod": mod,
    "Neg": AnyDType(lambda node, x: node.step("mul", x, -1)),
    "PRelu": prelu,
    "Pow": power,
    "Reciprocal": lambda node, x: node.step("div", 1, x),
    "Relu": relu,
    "Selu": selu,
    "Shrink": shrink,
    "Swish": swish,
}
