"""A GELU that a file spells out is one step, and nothing else is taken for one."""

import math

import pytest

from tests.support.models import Builder, lowered

SLOPE = math.sqrt(2 / math.pi)


def by_erf(net, x, root=2**0.5):
    return net("Add", net("Erf", net("Div", x, root)), 1.0)


def by_tanh(net, x):
    return net("Add", 1.0, net("Tanh", net("Mul", SLOPE, net("Add", x, net("Mul", 0.044715, net("Pow", x, 3.0))))))


def factored(net, x):
    inner = net("Mul", net("Mul", x, 0.7978845608), net("Add", 1.0, net("Mul", net("Mul", 0.044715, x), x)))
    return net("Mul", net("Mul", 0.5, x), net("Add", 1.0, net("Tanh", inner)))


@pytest.mark.parametrize(
    ("spelled", "operators"),
    [
        (lambda net, x: net("Mul", net("Mul", x, by_erf(net, x)), 0.5), ["gelu"]),
        (lambda net, x: net("Mul", x, net("Mul", 0.5, by_erf(net, x))), ["gelu"]),
        (lambda net, x: net("Mul", net("Mul", x, 0.5), by_erf(net, x)), ["gelu"]),
        (lambda net, x: net("Mul", x, net("Mul", by_tanh(net, x), 0.5)), ["gelu_tanh"]),
        (factored, ["gelu_tanh"]),
        (lambda net, x: net("Mul", net("Mul", x, by_erf(net, x, 1.41)), 0.5), ["mul", "erf", "add", "mul", "mul"]),
    ],
)
def test_a_gelu_is_one_step_of_an_epilogue(spelled, operators, tmp_path):
    net = Builder()
    x = net("Add", net("MatMul", net.input((2, 5, 8)), net.random(8, 8)), net.random(8))
    (product,) = lowered(net.model(spelled(net, x)), tmp_path).problems
    assert [step.operator.name for step in product.epilogue] == operators


def test_a_gelu_on_tokens_goes_into_the_convolution_that_they_come_from(tmp_path):
    net = Builder()
    tokens = net("Transpose", net("Reshape", net.conv(net.input((1, 4, 3, 5)), 4, 4, 3), [1, 4, 15]), perm=[0, 2, 1])
    y = net("Min", net("Mul", net("Mul", tokens, by_erf(net, tokens)), 0.5), 0.7)
    (conv,) = (problem for problem in lowered(net.model(y), tmp_path).problems if problem.op != "copy")
    assert [step.operator.name for step in conv.epilogue] == ["gelu", "min"]
