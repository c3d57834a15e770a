"""ONNX's element-wise operators, as steps of formulas. Fusion puts the steps of one operator back in one kernel."""

import math
from functools import partial, reduce

from kernelwright.errors import InputError
from kernelwright.model.onnx_node import Converter, Source
from kernelwright.ops import fields

# Each operator's name in a formula, and its attributes with their defaults.
_SINGLE_STEPS: dict[str, tuple[str, dict[str, float]]] = {
    **{op: (op.lower(), {}) for op in ("Abs", "Erf", "Exp", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh")},
    "Elu": ("elu", {"alpha": 1.0}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
}
MAX_EXPONENT = 8


def _short(name: str, value: float) -> float:
    return fields.shortest_decimal(fields.number(name, value))


def _number(node: Source, attribute: str, default: float) -> float:
    return _short(attribute, node.attribute(attribute, default))


def single_step(node: Source, x: str) -> str:
    operator, defaults = _SINGLE_STEPS[node.op]
    return node.step(operator, x, numbers=tuple(_number(node, *attribute) for attribute in defaults.items()))


def clip(node: Source, x: str) -> str:
    low, high = _short("min", node.scalar(1, "min", -math.inf)), _short("max", node.scalar(2, "max", math.inf))
    return node.step("clip", x, numbers=(min(low, high), high))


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
    step = node.step
    if fields.choice("approximate", node.attribute("approximate", "none"), ("none", "tanh")) == "none":
        gate = step("erf", step("mul", x, math.sqrt(0.5)))
    else:
        slope = math.sqrt(2 / math.pi)
        gate = step("tanh", step("mul", x, step("add", step("mul", step("mul", x, x), 0.044715 * slope), slope)))
    # The gate runs from -1 to 1, so this is (gate + 1) / 2, with no constant to load.
    return step("mul", x, step("hard_sigmoid", gate, numbers=(0.5, 0.5)))


def binary(node: Source, x: str) -> str:
    result = node.step(node.op.lower(), x, node.inputs[1])
    if node.op == "PRelu" and not node.graph.same_shape(result, x):
        raise InputError(f"its slope of the shape {node.shape(1)} does not broadcast to {node.shape()}")
    return result


def variadic(node: Source, x: str) -> str:
    """Constants come last, so that no step is on constants alone."""
    operator = "add" if node.op in ("Sum", "Mean") else node.op.lower()
    result = reduce(partial(node.step, operator), sorted(node.inputs, key=lambda name: name in node.graph.constants))
    return node.step("div", result, len(node.inputs)) if node.op == "Mean" else result


def power(node: Source, x: str) -> str:
    exponent = node.scalar(1, "exponent", 0)
    if not (0 < abs(exponent) <= MAX_EXPONENT and (2 * exponent).is_integer()):
        raise InputError(
            f"its exponent must be a multiple of 0.5 within ±{MAX_EXPONENT}, and not 0; it is {exponent:g}"
        )
    whole, half = divmod(int(2 * abs(exponent)), 2)
    result = reduce(partial(node.step, "mul"), [x] * whole + ([node.step("sqrt", x)] if half else []))
    result = node.step("div", 1, result) if exponent < 0 else result
    return node.reshaped(result, (1,) * (len(node.shape(1)) - len(node.shape())) + node.shape())


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_SINGLE_STEPS, single_step),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "PRelu"), binary),
    **dict.fromkeys(("Min", "Max", "Sum", "Mean"), variadic),
    "Clip": clip,
    "Gelu": gelu,
    "HardSwish": hard_swish,
    "Mish": mish,
    "Neg": lambda node, x: node.step("mul", x, -1),
    "Pow": power,
    "Reciprocal": lambda node, x: node.step("div", 1, x),
    "Selu": selu,
    "Swish": swish,
}
