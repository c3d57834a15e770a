"""What random graphs are made of. A motif takes a `RandomGraph` and a tensor, adds nodes and returns their result.

To put a new operator under the net, add it to a motif here, or add a motif to MOTIFS.
"""

import math

import numpy as np

from tests.support import indexing_motifs, quantized, rewrite_motifs, sampling_motifs, sequence_motifs, typed_motifs
from tests.support.graphs import need
from tests.support.models import onnx

# Operators with their first opset.
ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Erf", "Softplus", "Elu", "Selu", "HardSigmoid"), 11),
    **{"LeakyRelu": 11, "Identity": 11, "Dropout": 11, "HardSwish": 14, "Mish": 18, "Gelu": 20, "Swish": 24},
}
REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceLogSumExp")


def _axis(net, x):
    """Any axis, counted from either end."""
    rank = len(net.shape(x))
    need(rank)
    return net.draw.randrange(-rank, rank)


def _with_axes(net, op, x, axes, **attributes):
    """The axes are an attribute in older opsets, and an input in newer ones."""
    if net.opset >= (13 if op in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
        return net(op, x, np.int64(axes), **attributes)
    return net(op, x, axes=list(axes), **attributes)


def _constant(net, value):
    """An initializer, or nodes that fold to the value."""
    value = np.asarray(value, np.float32)
    match net.draw.randrange(12):
        case 0:
            return net("Constant", value=onnx.numpy_helper.from_array(value))
        case 1 if value.ndim:
            return net("Transpose", np.ascontiguousarray(value.T))
        case 2:
            return net("Reshape", value.ravel(), np.int64(value.shape)) if value.ndim else net("Neg", -value)
        case 3:
            return net("Mul", value * 2, 0.5)
    return net.constant(value)


def _weights(net, shape, terms):
    spread = net.pick(1e-4, 2e-3, 0.05, terms**-0.5) if net.wide else terms**-0.5
    return _constant(net, net.random(*shape, spread=spread))


def _factors(net, shape):
    """Constants away from zero."""
    scale = net.pick(1, 1, 1e-4, 1 / 255, 255, 4096, 32768) if net.wide else 1
    return scale * net.rng.uniform(0.5, 1.5, shape) * net.rng.choice([1, 1, -1], shape)


def _broadcast_shape(net, shape):
    per_channel = (shape[1], *(1,) * (len(shape) - 2)) if len(shape) > 1 else ()
    return net.pick((), (), per_channel, per_channel, shape[-1:], tuple(net.pick(size, 1) for size in shape))


def activation(net, x):
    op = net.pick("Relu", "LeakyRelu", *(op for op, first in ACTIVATIONS.items() if first <= net.opset))
    attributes = {
        "LeakyRelu": {"alpha": net.pick(0.1, 0.2, 0.01)},
        "Elu": {"alpha": 0.5},
        "HardSigmoid": {"alpha": 1 / 6},
        "Gelu": {"approximate": net.pick("none", "tanh")},
    }
    return net(op, x, **attributes.get(op, {}) if net.chance(0.7) else {})


def formula(net, x):
    """Functions with a limited domain, and activations that exporters spell out."""
    match net.draw.randrange(8):
        case 0:
            return net("Clip", x, *net.pick((0.0, 6.0), (-0.5,), ("", 0.25)))
        case 1:
            return net(net.pick("Sqrt", "Reciprocal"), net("Add", net("Abs", x), 0.5))
        case 2:
            return net("Exp", x if net.peak(x) < 5 else net("Neg", net("Abs", x)))
        case 3:
            return net("Pow", x, net.exact(net.pick(2, 3)))
        case 4:
            return net("Mul", x, net("Sigmoid", x))
        case 5:
            return net("Mul", net("Mul", x, net("Add", net("Erf", net("Div", x, 2**0.5)), 1.0)), 0.5)
        case 6:
            return net("Div", net("Mul", x, net("Clip", net("Add", x, 3.0), 0.0, 6.0)), 6.0)
    return net("PRelu", x, net.rng.uniform(0.05, 0.5, _broadcast_shape(net, net.shape(x))))


def with_constant(net, x):
    op = net.pick("Add", "Sub", "Mul", "Mul", "Div", "Div", "Min", "Max")
    operands = [x, _constant(net, _factors(net, _broadcast_shape(net, net.shape(x))))]
    return net(op, *operands[:: -1 if op != "Div" and net.chance(0.3) else 1])


def _broadcasts(first, second):
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def join_branches(net, x):
    """A residual sum, a gate or the like, with an earlier tensor or a new input."""
    others = [name for name in net.live if name != x and _broadcasts(net.shape(name), net.shape(x))]
    if not others or net.chance(0.15):
        need(len(net.inputs) < 3)
        others = [net.new_input(net.pick(net.shape(x), _broadcast_shape(net, net.shape(x))) or (1,))]
    op, operands = (
        net.pick("Add", "Add", "Add", "Sub", "Mul", "Min", "Max", "Div", "Sum", "Mean"),
        [x, net.pick(*others)],
    )
    net.draw.shuffle(operands)
    if op == "Div":
        operands[1] = net("Add", net("Abs", operands[1]), 1.0)
    return net(op, *operands, *[net.pick(*operands)] * (op in ("Sum", "Mean")))


def _image(net, x):
    shape = net.shape(x)
    need(len(shape) in (3, 4))
    return shape[1], shape[2:]


def convolution(net, x):
    channels, sizes = _image(net, x)
    groups = net.pick(1, 1, 1, channels, math.gcd(channels, 2))
    outputs = channels if net.chance(0.5) else groups * net.pick(1, 2, 3, 8 if groups < 3 else 1)
    if net.chance(0.6):
        kernel = [net.pick(1, 3)] * len(sizes)
        geometry = {"pads": [kernel[0] // 2] * 2 * len(sizes)}
    else:
        kernel, strides, dilations = ([net.draw.randint(1, most) for _ in sizes] for most in (4, 2, 2))
        geometry = {"strides": strides, "dilations": dilations, "pads": [net.pick(0, 1, 2) for _ in sizes * 2]}
        need(all(size > (taps - 1) * step for size, taps, step in zip(sizes, kernel, dilations, strict=True)))
    weights = _weights(net, (outputs, channels // groups, *kernel), channels // groups * math.prod(kernel))
    return net("Conv", x, weights, *[net.random(outputs)] * net.chance(0.7), group=groups, **geometry)


def transposed_convolution(net, x):
    channels, sizes = _image(net, x)
    kernel, stride, pad, extra = net.pick((2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (3, 1, 1, 0), (3, 3, 0, 0))
    groups, outputs, axes = net.pick(1, 1, math.gcd(channels, 2), channels), net.pick(1, 2, 4), len(sizes)
    weights = _weights(net, (channels, outputs, *[kernel] * axes), channels // groups)
    geometry = {"strides": [stride] * axes, "pads": [pad] * 2 * axes, "output_padding": [extra] * axes}
    return net("ConvTranspose", x, weights, *[net.random(groups * outputs)] * net.chance(0.7), group=groups, **geometry)


def batch_norm(net, x):
    need(len(net.shape(x)) > 1)
    channels = net.shape(x)[1]
    # A trained network's statistics are those of its data.
    spread = net.pick(1, max(float(net.value(x).std()), 1e-3))
    variance = net.exact(net.rng.uniform(0.5, 2, channels) * spread**2)
    scale, bias, mean = _factors(net, channels), net.random(channels), net.random(channels, spread=spread / 2)
    return net("BatchNormalization", x, scale, bias, mean, variance)


def block(net, x):
    """What folding and fusion look for around a convolution or a matrix product."""
    y = net.pick(with_constant, with_constant, pad, activation)(net, x) if net.chance(0.6) else x
    y = net.pick(convolution, convolution, convolution, transposed_convolution, product)(net, y)
    for _ in range(net.draw.randint(1, 3)):
        y = net.pick(batch_norm, with_constant, with_constant, activation, blocks, resize)(net, y)
    return net("Add", y, x) if net.shape(y) == net.shape(x) else y


def pooling(net, x):
    _, sizes = _image(net, x)
    if net.chance(0.25):
        return net(net.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    kernel = [min(size, net.pick(2, 2, 3)) for size in sizes]
    window = {"kernel_shape": kernel, "strides": [net.pick(1, 2, 2) for _ in sizes]}
    window |= net.pick({}, {"pads": [(taps - 1) // 2 for taps in kernel * 2]}, {"ceil_mode": int(min(kernel) > 1)})
    if net.chance(0.5):
        return net("MaxPool", x, **window)
    return net("AveragePool", x, count_include_pad=net.pick(0, 1) if "pads" in window else 0, **window)


def unpooling(net, x):
    """Only of an input in f32: elsewhere a rounding error can move a maximum to another pixel."""
    _, sizes = _image(net, x)
    need(net.dtype == "f32" and x in net.feeds and not any(size % 2 for size in sizes))
    window = {"kernel_shape": [2] * len(sizes), "strides": [2] * len(sizes)}
    values, indices = net.several("MaxPool", 2, x, **window)
    return net("MaxUnpool", activation(net, values), indices, **window)


def resize(net, x):
    need(len(net.shape(x)) == 4)
    unused = "" if net.opset >= 13 else net.exact([])
    if net.chance(0.5):
        conventions = net.pick({}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"})
        return net("Resize", x, unused, net.exact([1, 1, net.pick(1, 2, 3), 2]), **conventions)
    need(max(net.shape(x)[2:]) <= 32)  # ONNX Runtime's coordinates are f32, so its error grows with the image
    coordinates = net.pick("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
    sizes = np.int64([*net.shape(x)[:2], net.draw.randint(2, 14), net.draw.randint(2, 14)])
    mode = net.pick("linear", "linear", "cubic")
    return net("Resize", x, unused, unused, sizes, mode=mode, coordinate_transformation_mode=coordinates)


def blocks(net, x):
    need(len(shape := net.shape(x)) == 4)
    if shape[1] % 4 == 0:
        return net("DepthToSpace", x, blocksize=2, mode=net.pick("DCR", "CRD"))
    need(shape[2] % 2 == shape[3] % 2 == 0)
    return net("SpaceToDepth", x, blocksize=2)


def concat(net, x):
    axis, shape = _axis(net, x), net.shape(x)

    def fits(other):
        return len(other) == len(shape) and (np.delete(other, axis) == np.delete(shape, axis)).all()

    others = [name for name in net.live if fits(net.shape(name))]
    parts = [x, *net.draw.choices(others, k=net.pick(1, 1, 2)), *[net.random(*shape)] * net.chance(0.15)]
    return net("Concat", *net.draw.sample(parts, len(parts)), axis=axis)


def pad(net, x):
    need(shape := net.shape(x))
    mode = net.pick("constant", "constant", "reflect", "edge", *["wrap"] * (net.opset >= 19))
    first, least = net.pick(0, 2, 2), -1 if mode == "constant" and net.chance(0.2) else 0
    amounts = [net.draw.randint(least * (size > 2), min(2, size - 1)) for size in shape * 2]
    pads = np.int64([amount * (place % len(shape) >= first) for place, amount in enumerate(amounts)])
    return net("Pad", x, pads, *[0.5] * (mode == "constant" and net.chance(0.3)), mode=mode)


def reshape(net, x):
    shape, axis = net.shape(x), _axis(net, x)
    match net.draw.randrange(6):
        case 0:
            return net("Flatten", x, axis=axis)
        case 1 if len(shape) < 5:
            return _with_axes(net, "Unsqueeze", x, [axis])
        case 2 if 1 in shape:
            return _with_axes(net, "Squeeze", x, [shape.index(1)])
        case 3:  # x.view(x.size(0), -1, x.size(-1)) as it is exported
            first, last = (net("Gather", net("Shape", x), np.int64([end])) for end in (0, len(shape) - 1))
            need(len(shape) > 1)
            return net("Reshape", x, net("Concat", first, np.int64([-1]), last, axis=0))
    sizes, rest = [], math.prod(shape)
    for _ in range(net.pick(1, 2, 3, 3, 3)):
        sizes.append(net.pick(*(size for size in range(1, 13) if rest % size == 0)))
        rest //= sizes[-1]
    return net("Reshape", x, np.int64([*sizes, -1]))


def view(net, x):
    shape, axis = net.shape(x), _axis(net, x)
    size = shape[axis]
    match net.draw.randrange(7):
        case 0:
            start, end, step = net.pick((1, 99, 1), (0, -1, 1), (0, size, 2), (-1, -99, -1), (-2, -99, -2))
            return net("Slice", x, *np.int64([[start], [end], [axis], [step]]))
        case 1 if size > 1:
            lengths = [size // 2, size - size // 2]
            inputs, attributes = ([np.int64(lengths)], {}) if net.opset >= 13 else ([], {"split": lengths})
            first, second = net.several("Split", 2, x, *inputs, axis=axis, **attributes)
            net.live.append(first)
            return second
        case 2:
            return net("Gather", x, np.int64(net.pick(-1, [size // 2], range(0, size, 2))), axis=axis)
        case 3:
            return net("Expand", x, np.int64([net.pick(1, 3) if own == 1 else own for own in shape]))
        case 4:
            return net("Tile", x, np.int64([net.pick(1, 1, 2) for _ in shape]))
    return net("Transpose", x, perm=net.draw.sample(range(len(shape)), len(shape)))


def reduction(net, x):
    need(rank := len(net.shape(x)))
    axes = net.draw.sample(range(rank), min(rank, net.pick(1, 1, 2, 3)))
    axes = [axis - net.pick(0, rank) for axis in axes]
    op = net.pick(*REDUCTIONS) if net.chance(0.8) else net.pick("ReduceSumSquare", "ReduceProd", "ReduceLogSum")
    x = x if op in REDUCTIONS else net("Add", net("Sigmoid", x), 0.5)
    return _with_axes(net, op, x, axes, keepdims=net.pick(0, 1, 1))


def softmax(net, x):
    axis = _axis(net, x)
    if net.chance(0.75):
        op = net.pick("Softmax", "Softmax", "LogSoftmax")
        return net(op, x, **{} if len(net.shape(x)) > 1 and net.chance(0.3) else {"axis": axis})
    powers = net("Exp", net("Sub", x, _with_axes(net, "ReduceMax", x, [axis])))
    return net("Div", powers, _with_axes(net, "ReduceSum", powers, [axis]))


def _need_spread(values, axes, epsilon):
    """A norm of a nearly constant set magnifies ONNX Runtime's own rounding errors, so its result is no reference."""
    need((np.abs(values.mean(tuple(axes))) <= 50 * np.sqrt(values.var(tuple(axes)) + epsilon)).all())


def _instance_norm(net, x, scale, bias, epsilon):
    _need_spread(net.value(x), range(2, len(net.shape(x))), epsilon)
    return net("InstanceNormalization", x, scale, bias, epsilon=epsilon)


def norm(net, x):
    need(len(shape := net.shape(x)) > 1)
    epsilon, groups = net.pick(1e-5, 1e-3), math.gcd(shape[1], net.pick(2, 3, 4))
    match net.draw.randrange(5):
        case 0 if net.opset >= 17:
            axis = net.pick(-1, -1, 1)
            scale, bias = net.random(2, *shape[axis:])
            return net("LayerNormalization", x, scale, *[bias] * net.chance(0.7), axis=axis, epsilon=epsilon)
        case 1 if net.opset >= 21 and len(shape) > 2:
            return net("GroupNormalization", x, *net.random(2, shape[1]), num_groups=groups, epsilon=epsilon)
        case 2 if net.opset >= 23:
            axis = net.pick(-1, -1, 1)
            return net("RMSNormalization", x, net.random(*shape[axis:]), axis=axis, epsilon=epsilon)
        case 3:  # PyTorch's GroupNorm
            grouped = net("Reshape", x, np.int64([0, groups, -1]))
            grouped = _instance_norm(net, grouped, np.ones(groups), np.zeros(groups), epsilon)
            scale, bias = net.random(2, shape[1], *(1,) * (len(shape) - 2))
            return net("Add", net("Mul", net("Reshape", grouped, net("Shape", x)), scale), bias)
    need(len(shape) > 2)
    return _instance_norm(net, x, *net.random(2, shape[1]), epsilon)


def spelled_out_norm(net, x):
    """A layer, instance or RMS norm as reductions and arithmetic. Its squares may be far beyond f16's range."""
    need((rank := len(net.shape(x))) > 1)
    axes = net.pick([-1], [1], list(range(min(2, rank - 1), rank)))
    _need_spread(net.value(x), axes, 1e-5)
    with net.in_f32():
        centred = net("Sub", x, _with_axes(net, "ReduceMean", x, axes)) if net.chance(0.7) else x
        squares = net("Pow", centred, 2.0) if net.chance(0.5) else net("Mul", centred, centred)
        deviation = net("Sqrt", net("Add", _with_axes(net, "ReduceMean", squares, axes), 1e-5))
        factor = net.pick("", "Reciprocal", "Div")
        inverse = factor and net(factor, *[1.0] * (factor == "Div"), deviation)
    y = net("Mul", centred, inverse) if inverse else net("Div", centred, deviation)
    scale, bias = net.random(2, *net.shape(x)[-1:])
    return net("Add", net("Mul", y, scale), bias) if net.chance(0.6) else y


def attention(net, x):
    """Over the last axis but one. The scores are scaled to stay small, as a trained layer's do."""
    need(len(shape := net.shape(x)) > 1 and net.peak(x) > 0)
    axes, q = list(range(len(shape))), net("Div", x, net.peak(x))
    scores = net("MatMul", q, net("Transpose", net("Tanh", x), perm=axes[:-2] + axes[:-3:-1]))
    scores = net("Mul", scores, shape[-1] ** -0.5)
    if not net.open_sizes and net.chance(0.4):
        scores = net("Add", scores, net.random(shape[-2], shape[-2]))
    return net("MatMul", net("Softmax", scores, axis=-1), x)


def product(net, x):
    need(shape := net.shape(x))
    columns = net.pick(1, 3, 8, shape[-1])
    if net.opset >= 12 and net.chance(0.15):
        return net("Einsum", x, _weights(net, (columns, shape[-1]), shape[-1]), equation="...i,oi->...o")
    if len(shape) > 1 and net.chance(0.15):
        return net("MatMul", _weights(net, (columns, shape[-2]), shape[-2]), x)
    if len(shape) != 2 or net.chance(0.3):
        if len(shape) > 1 and net.chance(0.3):  # as in attention
            rows = list(range(len(shape)))
            return net("MatMul", x, net("Transpose", activation(net, x), perm=rows[:-2] + rows[:-3:-1]))
        return net("MatMul", x, _weights(net, (shape[-1], columns), shape[-1]))
    flags = {
        "transA": net.pick(0, 0, 1),
        "transB": net.pick(0, 1),
        "alpha": net.pick(1.0, 0.5),
        "beta": net.pick(1.0, 2.0),
    }
    terms = shape[1 - flags["transA"]]
    weights = _weights(net, (columns, terms) if flags["transB"] else (terms, columns), terms)
    return net("Gemm", x, weights, *[net.random(columns)] * net.chance(0.7), **flags)


def recurrent(net, x):
    """The tensor as (steps, batch, features). Large inputs would only saturate the gates."""
    need(len(net.shape(x)) == 3 and net.peak(x) < 10)
    (op, gates), hidden = net.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), net.pick(1, 3, 8)
    direction, count = net.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [net.random(count, gates * hidden, n, spread=0.5 * n**-0.5) for n in (net.shape(x)[2], hidden)]
    return net(op, x, *weights, net.random(count, 2 * gates * hidden), hidden_size=hidden, direction=direction)


def modulated_convolution(net, x):
    """Its weights are scaled by a second input, and its bias is a third."""
    channels, sizes = _image(net, x)
    need(not net.wide and not net.open_sizes)
    op, shape = net.pick("Conv", "ConvTranspose"), (channels, channels, *(net.pick(1, min(3, n)) for n in sizes))
    weights = net("Mul", _weights(net, shape, math.prod(shape[1:])), net.new_input((channels, *(1 for _ in sizes))))
    return net(op, x, weights, *([net.new_input((channels,))] if net.chance(0.3) else []))


def _size(net, x, axis):
    """As a tensor of one element, in the forms that exporters write."""
    match net.draw.randrange(3):
        case 0 if net.opset >= 15:
            return net("Shape", x, start=axis, end=axis + 1)
        case 1:
            return _with_axes(net, "Unsqueeze", net("Gather", net("Shape", x), np.int64(axis)), [0])
    return net("Slice", net("Shape", x), np.int64([axis]), np.int64([axis + 1]))


def _rescaled(net, x):
    """The tensor at about half its size, or at about its own after that."""
    channels, sizes = _image(net, x)
    need(len(sizes) == 2 and min(sizes) > 1)
    down = net.pick({"kernel_shape": [2, 2]}, {"kernel_shape": [3, 3], "pads": [1] * 4})
    y = net("MaxPool", x, strides=[2, 2], **down)
    if net.chance(0.3):
        return y
    return net("ConvTranspose", y, net.random(channels, channels, 2, 2, spread=channels**-0.5), strides=[2, 2])


def skip_connection(net, x):
    """Brings a tensor to the size of x by padding, cropping or resizing, or relies on it to have that size."""
    y, zeros = _rescaled(net, x), np.int64([0, 0])
    wanted, own = (net("Concat", _size(net, t, 2), _size(net, t, 3), axis=0) for t in (x, y))
    unused = "" if net.opset >= 13 else net.exact([])
    match net.draw.randrange(4):
        case 0:
            missing = net("Sub", wanted, own)
            before = net("Div", missing, np.int64(2))
            y = net("Pad", y, net("Concat", zeros, before, zeros, net("Sub", missing, before), axis=0))
        case 1:
            y = net("Slice", y, zeros, wanted, np.int64([2, 3]))
        case 2:
            sizes = net("Concat", _size(net, y, 0), _size(net, y, 1), wanted, axis=0)
            y = net("Resize", y, unused, unused, sizes, mode="linear")
    need(net.shape(y) == net.shape(x))
    return net("Add", x, y) if net.chance(0.5) else net("Concat", x, y, axis=1)


def computed_size(net, x):
    """Pads, slices or repeats by an amount that comes from a size."""
    need(rank := len(net.shape(x)))
    axis, number = net.draw.randrange(rank), np.int64([net.draw.randint(2, 5)])
    size = _size(net, x, axis)
    match net.draw.randrange(5):
        case 0:
            amount = net("Mod", net("Neg", size), number)
        case 1:
            amount = net("Div", net("Sub", number, size), np.int64([net.pick(2, -3)]))
        case 2:
            with net.in_f32():
                scaled = net("Mul", net("Cast", size, to=onnx.TensorProto.FLOAT), net.pick(0.5, 0.7, -0.25))
                amount = net("Cast", net(net.pick("Floor", "Ceil", "Identity"), scaled), to=onnx.TensorProto.INT64)
        case 3:
            amount = net("Where", net(net.pick("Less", "Equal", "Greater"), size, number), size, -number)
        case _:
            amount = net("Sub", net(net.pick("Min", "Max"), size, number) if net.opset > 11 else size, number // 2)
    match net.draw.randrange(3):
        case 0:
            need(net.value(amount)[0] > -net.shape(x)[axis])
            pads = net("Mul", np.int64(np.arange(2 * rank) == axis + net.pick(0, rank)), amount)
            return net("Pad", x, pads)
        case 1:
            step = net.pick(1, 1, 2, -1)
            ends = (
                [amount, np.int64([2**62 * np.sign(step)])] if net.chance(0.5) else [np.int64([min(0, step)]), amount]
            )
            return net("Slice", x, *ends, np.int64([axis]), np.int64([step]))
    half = onnx.numpy_helper.from_array(np.float32([0.5]))
    filled = net("ConstantOfShape", net("Shape", x), value=half)
    mean = net("Expand", _with_axes(net, "ReduceMean", x, [axis]), net("Shape", x))
    return net("Concat", x, net.pick(filled, mean), axis=axis)


def tokens(net, x):
    """An image as a row for each pixel, and back."""
    need(len(net.shape(x)) == 4)
    channels = net.shape(x)[1]
    flat = net("Reshape", x, net.pick(np.int64([0, 0, -1]), net("Concat", _size(net, x, 0), [channels, -1], axis=0)))
    rows = net("MatMul", net("Transpose", flat, perm=[0, 2, 1]), _weights(net, (channels, channels), channels))
    sizes = net("Concat", _size(net, x, 0), [-1], _size(net, x, 2), _size(net, x, 3), axis=0)
    return net("Reshape", net("Transpose", activation(net, rows), perm=[0, 2, 1]), sizes)


# How often each is drawn.
MOTIFS = {
    **{block: 5, join_branches: 5, activation: 3, with_constant: 3, view: 3, convolution: 2, formula: 2, reshape: 2},
    **dict.fromkeys((concat, pooling, reduction, norm, spelled_out_norm, softmax, product), 1.5),
    **dict.fromkeys((attention, transposed_convolution, batch_norm, unpooling, resize, blocks, pad), 1),
    **dict.fromkeys((recurrent, modulated_convolution), 1),
    **indexing_motifs.MOTIFS,
    **quantized.MOTIFS,
    **rewrite_motifs.MOTIFS,
    **sampling_motifs.MOTIFS,
    **sequence_motifs.MOTIFS,
    **typed_motifs.MOTIFS,
}
OPEN_MOTIFS = MOTIFS | {skip_connection: 8, computed_size: 6, tokens: 2}
