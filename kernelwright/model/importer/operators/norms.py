"""ONNX's normalizations. A norm's scale and bias are steps after it, which fusion puts back."""

import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Cast, Norm
from kernelwright.model.importer.source import Converter, Source
from kernelwright.ops import fields


def _epsilon(node: Source) -> float:
    return fields.shortest_decimal(node.attribute("epsilon", 1e-5))


def _norm(node: Source, first_axis: int, *, centred: bool = True, groups: int | None = None) -> Norm:
    """Over the axes from `first_axis` on."""
    if node.attribute("stash_type", onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT:
        raise InputError("a stash_type other than float is not supported")
    axes = tuple(range(first_axis, len(node.shape())))
    return Norm(axes=axes, groups=groups, epsilon=_epsilon(node), centred=centred)


def _channels(node: Source) -> int:
    if len(node.shape()) < 2:
        raise InputError(f"its input must have a batch and channels, not the shape {node.shape()}")
    return node.fixed(node.shape()[1], "its number of channels")


def _parameters(node: Source, *roles: str, spatial: bool = True) -> list[str]:
    """The inputs after the first, shaped to broadcast to it.

    They have a value for each channel, or unless `spatial` for each element of an item of the batch.
    """
    wanted = (node.shape()[1:2] if spatial else node.shape()[1:]) or (1,)
    node.fixed(wanted[0], "its number of channels")
    names, shape = node.inputs[1 : 1 + len(roles)], wanted + (1,) * (len(node.shape()) - 1 - len(wanted))
    if not all(node.sizes.agree(node.shape(name), wanted) for name in names):
        raise InputError(f"its {', '.join(roles)} must each have the shape {wanted}")
    values = map(node.graph.constants.get, names)
    return [
        node.reshaped(name, shape) if value is None else node.new_constant(value.reshape(shape))
        for name, value in zip(names, values, strict=True)
    ]


def _scaled(node: Source, norm: Norm) -> str:
    x = node.add(norm, node.shape())
    for operator, operand, idle in zip(("mul", "add"), _parameters(node, "scale", "bias"), (1, 0), strict=True):
        if operand not in node.graph.constants or (node.graph.constants[operand] != idle).any():
            x = node.step(operator, x, operand)
    return x


def batch_normalization(node: Source, x: str) -> str:
    node.attribute("momentum")  # it acts only in training
    if node.attribute("training_mode") or any(node.outputs[1:]):
        raise InputError("training mode is not supported; export the model for inference")
    roles, step = ("scale", "bias", "mean", "variance"), node.step
    scale, bias, mean, variance = _parameters(node, *roles, spatial=node.attribute("spatial", 1))
    factor = step("div", scale, step("sqrt", step("add", variance, _epsilon(node))))
    shift = step("sub", bias, step("mul", mean, factor))
    return step("add", step("mul", x, factor), shift)


def instance_normalization(node: Source, x: str) -> str:
    _channels(node)
    return _scaled(node, _norm(node, 2))


def group_normalization(node: Source, x: str) -> str:
    channels, groups = _channels(node), fields.integer("num_groups", node.attribute("num_groups"))
    if channels % groups:
        raise InputError(f"num_groups {groups} must divide the {channels} channels")
    return _scaled(node, _norm(node, 1, groups=groups))


def _add_statistics(node: Source, norm: Norm) -> None:
    """The outputs Mean and InvStdDev. A norm's kernel does not store them, so they are computed again."""
    x = node.cast(node.inputs[0], "f32")
    centre = node.reduced(x, norm.axes, "mean")
    deviation = node.step("sub", x, centre)
    variance = node.reduced(node.step("mul", deviation, deviation), norm.axes, "mean")
    spread = node.step("sqrt", node.step("add", variance, norm.epsilon))
    for name, statistic in zip(node.outputs[1:], (centre, node.step("div", 1, spread)), strict=False):
        if name:
            node.add(Cast(inputs=[statistic], outputs=[name]), node.shape(statistic))


def layer_normalization(node: Source, x: str) -> str:
    """LayerNormalization, and RMSNormalization, which is the same but for the mean and the bias."""
    (axis,) = node.axes([node.attribute("axis", -1)])
    norm = _norm(node, axis, centred=node.op == "LayerNormalization")
    if any(node.outputs[1:]):
        _add_statistics(node, norm)
    scaled = node.step("mul", node.add(norm, node.shape()), node.inputs[1])
    return node.step("add", scaled, node.inputs[2]) if node.has_input(2) else scaled


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), layer_normalization),
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "InstanceNormalization": instance_normalization,
}
