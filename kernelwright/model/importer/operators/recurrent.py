"""ONNX's RNN, GRU and LSTM: one matrix product projects the inputs of all steps, and one kernel runs the steps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.graph import Shape
from kernelwright.model.importer.operators.products import arranged, product
from kernelwright.model.importer.source import Converter, Source, Span
from kernelwright.ops import fields
from kernelwright.ops.recurrent import DIRECTIONS, GATES, Recurrent

_DEFAULT_ACTIVATIONS = {"rnn": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}
# Each activation's operator in a formula, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    **{name: (name, ()) for name in ("relu", "tanh", "sigmoid", "softplus", "softsign")},
    "affine": ("affine", (1, 0)),
    "elu": ("elu", (1,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "scaledtanh": ("scaled_tanh", (1, 1)),
    "thresholdedrelu": ("thresholded_relu", (1,)),
}
# The positions of the optional inputs that the kernel takes as they are.
_OPTIONAL = {"lengths": 4, "initial_h": 5, "initial_c": 6, "peepholes": 7}


def _activations(node: Source, cell: str, directions: int) -> Iterator[list[list[Any]]]:
    """Their formulas. Each activation that has an alpha or a beta takes the next that is listed."""
    defaults, clip = _DEFAULT_ACTIVATIONS[cell], node.attribute("clip")
    names = [name.decode(errors="replace").lower() for name in node.attribute("activations", ())]
    # The specification's default for an RNN lists two, even for one direction.
    names = (names[:directions] if cell == "rnn" else names) or defaults * directions
    if len(names) != len(defaults) * directions:
        raise InputError(f"it needs {len(defaults)} activations for each direction, not {names}")
    listed = [iter(node.attribute(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for position, name in enumerate(names):
        operator, unlisted = _ACTIVATIONS[fields.choice("each activation", name, list(_ACTIVATIONS))]
        numbers = [fields.shortest_decimal(next(*pair)) for pair in zip(listed, unlisted, strict=False)]
        # As in ONNX Runtime, an LSTM's third activation gets the cell state unclipped.
        if clip is None or position % len(defaults) == 2:
            yield [[operator, "input0", *numbers]]
        else:
            yield [["clip", "input0", -clip, clip], [operator, "step0", *numbers]]


def _input(node: Source, position: int, role: str, shape: Shape) -> str:
    """The input, which must have that shape."""
    if len(found := node.shape(position)) != len(shape):
        raise InputError(f"its {role} must have the shape {shape}, not {found}")
    for axis, (size, wanted) in enumerate(zip(found, shape, strict=True)):
        node.require(size, "==", wanted, f"axis {axis} of its {role}")
    return node.inputs[position]


def _half(node: Source, biases: str, number: int) -> str:
    """Each direction's biases are those of the input and then those of the state."""
    length = node.shape(biases)[1] // 2
    if biases in node.graph.constants:
        return node.new_constant(node.graph.constants[biases][:, number * length :][:, :length])
    return node.sliced(biases, {1: Span(number * length, length)})


def _swapped(node: Source, x: str) -> str:
    """With its first two axes exchanged."""
    first, second, *rest = node.shape(x)
    return arranged(node, x, (1, 0, 2), (second, first, *rest))


def _optional_inputs(node: Source, problem: Recurrent, batch_first: bool) -> Iterator[tuple[str, str]]:
    """Each by its name in the problem. Constant zeros are what a missing state or peephole means."""
    for name, position in _OPTIONAL.items():
        if node.has_input(position):
            constant, shape = node.graph.constants.get(node.inputs[position]), problem.optional_inputs[name].shape
            if name != "lengths" and constant is not None and not constant.any():
                continue
            if batch_first and name.startswith("initial"):
                yield name, _swapped(node, _input(node, position, name, (shape[1], shape[0], shape[2])))
            else:
                yield name, _input(node, position, name, shape)


def recurrent(node: Source, x: str) -> str:
    cell, batch_first = node.op.lower(), bool(node.attribute("layout"))
    direction = fields.choice("direction", node.attribute("direction", "forward"), DIRECTIONS)
    if len(node.shape()) != 3 or len(node.shape(2)) != 3:
        raise InputError(f"its input and its weights must have three axes, not {node.shape()} and {node.shape(2)}")
    x, directions = _swapped(node, x) if batch_first else x, 2 if direction == "bidirectional" else 1
    hidden = node.fixed(node.attribute("hidden_size", node.shape(2)[2]), "its hidden size")
    (steps, batch, _), features, units = node.shape(x), node.shape(1)[-1], GATES[cell] * hidden
    problem = Recurrent(
        input=(steps, batch, directions * units),
        cell=cell,
        direction=direction,
        activations=list(_activations(node, cell, directions)),
        linear_before_reset=bool(node.attribute("linear_before_reset")),
        input_forget=bool(node.attribute("input_forget")),
    )

    input_weights = _input(node, 1, "input weights", (directions, units, features))
    projected = product(node, x, arranged(node, input_weights, (2, 0, 1), (features, directions * units)))
    given = dict(_optional_inputs(node, problem, batch_first))
    if node.has_input(3):
        biases = _input(node, 3, "biases", (directions, 2 * units))
        projected = node.step("add", projected, arranged(node, _half(node, biases, 0), (0, 1), (directions * units,)))
        given["bias"] = _half(node, biases, 1)
    weights, operands = _input(node, 2, "recurrent weights", (directions, units, hidden)), {}
    if weights in node.graph.constants:
        operands["weights"] = np.asarray(node.graph.constants[weights], np.float32)
    else:
        given["weights"] = weights

    problem = problem.replace(given=list(given))
    y, *last = node.operation(problem, projected, *(given[name] for name in problem.given), **operands)
    for position, state in enumerate(last, 1):
        node.further_output(position, _swapped(node, state) if batch_first else state)
    return node.transposed(y, (1, 0, 2, 3) if batch_first else (0, 2, 1, 3))


CONVERTERS: dict[str, Converter] = dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent)
