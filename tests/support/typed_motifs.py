"""Motifs of random graphs with masks, integers and the less common functions."""

import numpy as np

from tests.support.graphs import need
from tests.support.models import onnx

TYPES = onnx.TensorProto
FUNCTIONS = "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh Softsign"


def function(net, x):
    """On an argument that is well inside every domain."""
    inside = net("Mul", net("Tanh", x), 0.8)
    op = net.pick(*FUNCTIONS.split(), "Log", "Acosh", "Pow", *["Celu"] * (net.opset >= 12))
    if op == "Pow":
        return net(op, net("Add", inside, 2.0), net.pick(inside, 2.2))
    return net(op, net("Add", inside, 2.0) if op in ("Log", "Acosh") else inside)


def _integers(net, source):
    dtype = net.pick(TYPES.INT32, TYPES.INT64)
    n = net("Cast", net("Mul", source, 4.0), to=dtype)
    number = onnx.helper.tensor_dtype_to_np_dtype(dtype).type
    ops = ["Mod", "Div", "Mul", "Sub", *["BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"] * (net.opset >= 18)]
    op = net.pick(*ops)
    return net("Mod", net(op, n, *[number(net.pick(3, -5))] * (op != "BitwiseNot")), number(7))


def _mask(net, source):
    comparisons = "Less", "Greater", *("LessOrEqual", "GreaterOrEqual") * (net.opset >= 12)
    first = net(net.pick(*comparisons), source, 0.5)
    second = net.pick(
        lambda: net("Equal", net("Cast", _integers(net, source), to=TYPES.INT64), np.int64(1)),
        lambda: net("Not", net(net.pick("IsNaN", "IsInf"), source)),
    )()
    return net(net.pick("And", "Or", "Xor"), first, second)


def _steps(net, source):
    match net.draw.randrange(4):
        case 0:
            return net("Cast", _integers(net, source), to=TYPES.FLOAT)
        case 1:
            return net("Cast", _mask(net, source), to=TYPES.FLOAT)
        case 2:
            shifted = net(
                "BitShift", net("QuantizeLinear", source, 1 / 64, np.uint8(100)), np.uint8(2), direction="RIGHT"
            )
            return net("DequantizeLinear", shifted, 0.125, np.uint8(30))
    return net(net.pick("Floor", "Ceil", "Round", "Sign", "Shrink", "ThresholdedRelu"), source)


def decided(net, x):
    """What jumps is computed from an input of its own, which no rounding precedes, so that every engine agrees."""
    need(net.shape(x))
    source = net.new_input(net.shape(x))
    if net.chance(0.3):
        with net.in_f32():
            mask = _mask(net, source)
        return net("Where", mask, x, net.pick(source, -1.5))
    with net.in_f32():
        steps = _steps(net, source)
    return net("Add", x, net("Identity", steps))


MOTIFS = {function: 1.5, decided: 2}
