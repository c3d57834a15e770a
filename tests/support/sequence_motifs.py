"""Motifs of transformers: ONNX's own operators for attention, and tensors that are made from sizes or from a mask."""

import numpy as np

from tests.support.graphs import need
from tests.support.models import onnx


def _heads(net, x):
    """The tensor must be (batch, heads, tokens, head)."""
    need(net.opset >= 23 and len(net.shape(x)) == 4 and not net.open_sizes and net.peak(x) > 0)
    return net.shape(x)


def attention_operator(net, x):
    _, heads, tokens, _ = _heads(net, x)
    shared = net("Slice", x, [0], [net.pick(1, heads)], [1])
    mask = net.pick("", "", net.random(tokens, tokens), np.tri(tokens, k=1, dtype=bool))
    options = net.pick({}, {"is_causal": 1}, {"softcap": 2.0}, {"scale": 0.3})
    return net("Attention", net("Div", x, net.peak(x)), net("Tanh", shared), shared, mask, **options)


def rotary_embedding(net, x):
    batch, _, tokens, head = _heads(net, x)
    need(head % 2 == 0)
    turned = net.pick(2, head)
    angles, positions = net.rng.uniform(-3, 3, (tokens, turned // 2)), net.rng.integers(0, tokens, (batch, tokens))
    options = {"interleaved": net.pick(0, 1), "rotary_embedding_dim": turned}
    return net("RotaryEmbedding", x, np.cos(angles), np.sin(angles), positions, **options)


def positions(net, x):
    """Adds a ramp along the last axis, or a tensor that is filled to the shape of x."""
    need(net.shape(x))
    if net.chance(0.3):
        return net("Add", x, net("ConstantOfShape", net("Shape", x), value=onnx.numpy_helper.from_array(net.random(1))))
    places = net("Range", 0, net("Gather", net("Shape", x), -1), 1)
    return net("Add", x, net("Mul", net("Cast", places, to=onnx.TensorProto.FLOAT), 0.125))


def masked_selection(net, x):
    """x[mask] = -x[mask], as PyTorch writes it. The mask comes from an input, which both engines see alike."""
    need(net.shape(x) and (x in net.feeds or not net.open_sizes))
    source = x if x in net.feeds else net.new_input(net.shape(x))
    places = net("Transpose", net("NonZero", net("Greater", source, 0.0)))
    return net("ScatterND", x, places, net("Neg", net("GatherND", x, places)))


MOTIFS = {attention_operator: 3, rotary_embedding: 3, positions: 0.7, masked_selection: 0.7}
