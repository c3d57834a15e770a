"""Rewrites that leave a graph less to do, or let more of it fuse."""

from collections.abc import Iterator

import numpy as np

from kernelwright.model.graph import Graph, Layer, Node, Padding, Pointwise, Reshape, per_channel
from kernelwright.ops import Conv, ConvTranspose, DepthToSpace, MaxPool, MaxUnpool, Upsample
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import Array

# Below this slope, a leaky ReLU's negative results would lose digits among float16's subnormals.
_LEAST_INVERTIBLE_SLOPE = 1 / 128


def fold(graph: Graph) -> None:
    for rewrite in (
        _merge_reshapes,
        _hoist_before_reshaping,
        _merge_reshapes,
        _fold_padding,
        _drop_idle_taps,
        _hoist_before_enlarging,
        _fold_into_outputs,
        _fold_into_inputs,
        _keep_only_activated,
        _index_within_windows,
    ):
        rewrite(graph)
        graph.prune()


def is_convolution(node: Node | None) -> bool:
    return isinstance(node, Layer) and isinstance(node.problem, Convolution)


def _convolutions(graph: Graph) -> Iterator[tuple[Layer, Convolution]]:
    for node in list(graph.nodes):
        if isinstance(node, Layer) and isinstance(node.problem, Convolution):
            yield node, node.problem


def _merge_reshapes(graph: Graph) -> None:
    """A run of them is one, and none if it ends in the shape that it began with."""
    sources: dict[str, str] = {}
    for node in graph.nodes:
        for position, name in enumerate(node.inputs):
            if name in sources and (isinstance(node, Reshape) or graph.shapes[sources[name]] == graph.shapes[name]):
                node.inputs[position] = sources[name]
        if isinstance(node, Reshape):
            sources[node.outputs[0]] = node.inputs[0]


def _hoist_before_reshaping(graph: Graph) -> None:
    """A bias or an activation on a convolution's reshaped result goes before the reshaping, and so into the
    convolution. Every matrix product of more than two axes has such a result."""
    producers, nodes = graph.producers(), list[Node]()
    sources: dict[str, str] = {}
    for node in graph.nodes:
        nodes.append(node)
        if isinstance(node, Reshape) and is_convolution(producers.get(node.inputs[0])):
            sources[node.outputs[0]] = node.inputs[0]
        if not isinstance(node, Pointwise):
            continue
        result, tensors = node.outputs[0], [name for name in node.inputs if name not in graph.constants]
        shapes = {(graph.shapes[name], graph.shapes[sources.get(name, name)]) for name in tensors}
        if len(shapes) != 1 or not all(name in sources for name in tensors):
            continue
        ((after, before),) = shapes
        alike = {(), (1,), before[-1:] if before[-1:] == after[-1:] else ()}
        if graph.shapes[result] == after and all(graph.shapes[n] in alike for n in node.inputs if n not in tensors):
            sources[result] = graph.new_tensor(result, before)
            node.inputs, node.outputs = [sources.get(name, name) for name in node.inputs], [sources[result]]
            nodes.append(Reshape(inputs=[sources[result]], outputs=[result]))
    graph.nodes = nodes


def _fold_padding(graph: Graph) -> None:
    """Zeros around a convolution's input become its own padding."""
    producers = graph.producers()
    for layer, problem in _convolutions(graph):
        pad = producers.get(layer.inputs[0])
        if not (isinstance(problem, Conv) and isinstance(pad, Padding) and (pad.mode, pad.fill) == ("constant", 0)):
            continue
        if not any(pad.before[:2] + pad.after[:2]):
            # In 1-D the row's place is taken by the channels, which are not padded.
            added, (n, c, h, w) = pad.before[-2:] + pad.after[-2:], problem.input
            layer.problem = problem.replace(
                input=(n, c, h - added[0] - added[2], w - added[1] - added[3]),
                padding=[own + more for own, more in zip(problem.pads, added, strict=True)],
            )
            layer.inputs, layer.labels = list(pad.inputs), layer.labels + pad.labels


def _drop_idle_taps(graph: Graph) -> None:
    """Taps that only ever meet padding add nothing. On a small image, DeepLab's widest dilations keep one of nine."""
    for layer, problem in _convolutions(graph):
        if not isinstance(problem, Conv):
            continue
        pads, kept = list(problem.pads), []
        for axis, (taps, dilation) in enumerate(zip(problem.kernel, problem.dilation, strict=True)):
            # An outer tap is idle if it is still in the padding for the window at the far end. Its padding goes too.
            travel = (problem.output[2 + axis] - 1) * problem.stride[axis]
            before, after = pads[axis], travel + problem.extent[axis] - pads[axis] - problem.input[2 + axis]
            first, last = (max(0, min(-((travel - pad) // dilation), pad // dilation)) for pad in (before, after))
            kept.append(range(first, taps - last))
            pads[axis], pads[2 + axis] = before - first * dilation, pads[2 + axis] - last * dilation
        if all(kept) and (kernel := tuple(map(len, kept))) != problem.kernel:
            dilations = [dilation if taps > 1 else 1 for taps, dilation in zip(kernel, problem.dilation, strict=True)]
            layer.problem = problem.replace(kernel=kernel, padding=pads, dilation=dilations)
            layer.operands["weights"] = layer.operands["weights"].take(kept[0], 2).take(kept[1], 3)


def _enlarges(node: Node | None) -> bool:
    problem = node.problem if isinstance(node, Layer) else None
    return isinstance(problem, DepthToSpace) or (
        isinstance(problem, Upsample) and problem.mode == "nearest" and problem.output[2:] >= problem.input[2:]
    )


def _hoist_before_enlarging(graph: Graph) -> None:
    """An activation after a pixel shuffle or a nearest resize goes before it, where a convolution can take it in."""
    readers = graph.readers()
    for mover in [node for node in graph.nodes if _enlarges(node)]:
        while len(after := readers[mover.outputs[0]]) == 1 and isinstance(node := after[0], Pointwise):
            moved, source = mover.outputs[0], mover.inputs[0]
            others = [graph.constants.get(name) for name in node.inputs if name != moved]
            if any(other is None or other.size > 1 or other.ndim > len(graph.shapes[moved]) for other in others):
                break
            small = graph.new_tensor(moved, graph.shapes[source])
            mover.inputs, mover.outputs = [small], node.outputs
            node.inputs, node.outputs = [source if name == moved else name for name in node.inputs], [small]
            readers[source] = [node if reader is mover else reader for reader in readers[source]]
            graph.nodes.remove(node)
            graph.nodes.insert(graph.nodes.index(mover), node)


def _affine(graph: Graph, node: Node | None) -> tuple[str, Array, Array] | None:
    """(x, scale, shift) if the node is x·scale + shift, with finite constants for each channel."""
    if not isinstance(node, Pointwise) or node.operator not in ("add", "sub", "mul", "div"):
        return None
    constant_first = node.inputs[0] in graph.constants
    x, other = node.inputs[::-1] if constant_first else node.inputs
    values = per_channel(graph.constants[other], graph.shapes[x]) if other in graph.constants else None
    if values is None or not np.isfinite(values).all():
        return None
    values = values.astype(np.float32)
    ones = np.ones_like(values)
    match node.operator:
        case "add":
            return x, ones, values
        case "sub":
            return (x, -ones, values) if constant_first else (x, ones, -values)
        case "mul":
            return x, values, 0 * ones
    return None if constant_first or np.abs(values).min() < 1e-30 else (x, 1 / values, 0 * ones)


def _scale_weights(layer: Layer, problem: Convolution, scale: Array, *, outputs: bool) -> None:
    """By a factor for each output channel, or for each input channel."""
    if (scale == 1).all():
        return
    weights = layer.operands["weights"]
    grouped = weights.reshape(problem.groups, -1, *weights.shape[1:])
    outer = outputs != isinstance(problem, ConvTranspose)
    factors = scale.reshape(problem.groups, *((-1, 1) if outer else (1, -1)), 1, 1)
    layer.operands["weights"] = (grouped * factors).reshape(weights.shape)


def _fold_into_outputs(graph: Graph) -> None:
    """Batch norm, biases and constant scales after a convolution go into its weights and its bias."""
    readers = graph.readers()
    for layer, problem in _convolutions(graph):
        while len(after := readers[layer.outputs[0]]) == 1 and after[0] and (affine := _affine(graph, after[0])):
            _, scale, shift = affine
            _scale_weights(layer, problem, scale, outputs=True)
            layer.operands["bias"] = layer.operands["bias"] * scale + shift
            layer.outputs, layer.labels = after[0].outputs, layer.labels + after[0].labels
            graph.nodes.remove(after[0])


def _fold_into_inputs(graph: Graph) -> None:
    """A constant scale before a convolution goes into its weights. A shift cannot: the padding stays zero."""
    producers, readers = graph.producers(), graph.readers()
    for layer, problem in _convolutions(graph):
        while len(readers[layer.inputs[0]]) == 1 and (affine := _affine(graph, producers.get(layer.inputs[0]))):
            x, scale, shift = affine
            if shift.any():
                break
            _scale_weights(layer, problem, scale, outputs=False)
            layer.inputs, layer.labels = [x], layer.labels + producers[layer.inputs[0]].labels


def _keep_only_activated(graph: Graph) -> None:
    """Where x feeds both a leaky ReLU and a residual sum, only the activated tensor is stored.

    The sum recovers x by the inverse slope, within one rounding. So the activation has x to itself and fuses
    into the kernel before it, as in each block of a HiFi-GAN.
    """
    producers, readers = graph.producers(), graph.readers()
    for leaky in list(graph.nodes):
        if not isinstance(leaky, Pointwise) or leaky.operator != "leaky_relu":
            continue
        x, producer = leaky.inputs[0], producers.get(leaky.inputs[0])
        others = [reader for reader in dict.fromkeys(readers[x]) if reader is not leaky]
        sums = [node for node in others if isinstance(node, Pointwise) and node.operator in ("add", "sub")]
        fusable = is_convolution(producer) or isinstance(producer, Pointwise)
        if not (producer and fusable and sums and sums == others and _LEAST_INVERTIBLE_SLOPE <= leaky.numbers[0] <= 1):
            continue
        graph.nodes.remove(leaky)
        graph.nodes.insert(graph.nodes.index(producer) + 1, leaky)
        for node in sums:
            recovered = graph.new_tensor(x, graph.shapes[x])
            inverse = Pointwise(operator="leaky_relu", numbers=(1 / leaky.numbers[0],), outputs=[recovered])
            inverse.inputs = list(leaky.outputs)
            node.inputs = [recovered if name == x else name for name in node.inputs]
            graph.nodes.insert(graph.nodes.index(node), inverse)


def _index_within_windows(graph: Graph) -> None:
    """Indices that only go to the unpooling of the same windows need only tell the place in a window.

    Those are cheaper to compute, and let unpooling write each output once.
    """
    readers = graph.readers()
    for layer in graph.nodes:
        if isinstance(layer, Layer) and isinstance(pool := layer.problem, MaxPool) and pool.indices:
            unpools = [n for n in readers[layer.outputs[1]] if isinstance(n, Layer) and _reverses(n.problem, pool)]
            if len(unpools) == len(readers[layer.outputs[1]]):
                for node in (layer, *unpools):
                    node.problem = node.problem.replace(index_mode="window")


def _reverses(unpool: object, pool: MaxPool) -> bool:
    return isinstance(unpool, MaxUnpool) and all(
        getattr(unpool, field) == getattr(pool, field) for field in ("full", "kernel", "extent", "stride", "pads")
    )
