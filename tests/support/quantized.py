"""Small networks in 8 bits, as ONNX Runtime's quantizer writes them, and as a motif of random graphs."""

import logging
import warnings

import numpy as np

from tests.support.graphs import distance, need
from tests.support.models import Builder, expected, onnx, random_inputs, saved

# isort: split
from onnxruntime import quantization

from bench.quantizing import Samples

U8, I8 = quantization.QuantType.QUInt8, quantization.QuantType.QInt8
QOPERATOR = {"quant_format": quantization.QuantFormat.QOperator}


class QuantizedFile:
    """`options` are those of `quantize_static`, or with `dynamic` of `quantize_dynamic`."""

    def __init__(self, model, folder, shape=None, dynamic=False, **options):
        self.source, self.path = saved(model, folder, "floats.onnx"), folder / "quantized.onnx"
        declared = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
        self.inputs = random_inputs({"x": shape or declared})
        logging.disable(logging.WARNING)  # it advises a step of preprocessing, which would fold the batch norms
        try:
            with warnings.catch_warnings(action="ignore"):
                if dynamic:
                    quantization.quantize_dynamic(self.source, self.path, **options)
                else:
                    settings = {"activation_type": U8, "per_channel": True} | options
                    quantization.quantize_static(self.source, self.path, Samples([self.inputs]), **settings)
        finally:
            logging.disable(logging.NOTSET)

    @property
    def operators(self):
        return {node.op_type for node in onnx.load(self.path).graph.node}

    def assert_close(self, outputs, inputs=None):
        """Ties may round either way, and later layers spread that. So the yardstick is what quantizing itself costs."""
        floats, theirs = (expected(path, inputs or self.inputs) for path in (self.source, self.path))
        assert list(outputs) == list(floats)
        for name, exact in floats.items():
            assert (outputs[name].shape, outputs[name].dtype) == (exact.shape, exact.dtype)
            cost = distance(theirs[name], exact)
            assert distance(outputs[name], exact) <= 1.2 * cost and distance(outputs[name], theirs[name]) <= 1.2 * cost


def segmenter(size=(1, 3, 16, 16)):
    """It has each kind of operator that stays in 8 bits."""
    net = Builder()
    skip = net("Relu", net.conv(net.input(size), 3, 8, 3))
    x = net.conv(net("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2]), 8, 8, 3, groups=8)
    x = net("Add", x, net.conv(net("Mul", x, net("Sigmoid", x)), 8, 8, 1))
    larger = [net("Resize", x, "", [1.0, 1, 2, 2], mode=mode) for mode in ("nearest", "linear")]
    x = net("Concat", skip, net("LeakyRelu", net.up(x, 8, 4, 2, 2)), *larger, axis=1)
    x = net("Conv", net("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1]), net.random(5, 28, 3, 3, spread=0.1))
    return net.model(net("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))


def classifier():
    net = Builder()
    x = net("HardSwish", net.norm(net.conv(net.input((4, 3, 8, 8)), 3, 8, 3), 8))
    x = net.inverted_residual(x, (8, 16, 8), 3, 1, net.relu6, excite=True)
    x = net("Flatten", net("GlobalAveragePool", net("PRelu", x, net.random(8, 1, 1))))
    x = net("Gemm", x, net.random(12, 8), net.random(12), transB=1, alpha=0.5)
    return net.model(net("Softmax", net("Add", net("MatMul", x, net.random(12, 30, spread=0.3)), net.random(30))))


def vocoder():
    """In 1-D, with a grouped transposed convolution, and a product on three axes that is added to a residual."""
    net = Builder()
    x = net("Conv", net.input((1, 4, 20)), net.random(8, 4, 5, spread=0.3), pads=[2, 2])
    x = net("ConvTranspose", net("LeakyRelu", x), net.random(8, 3, 4, spread=0.4), strides=[2], group=2)
    rows = net("Transpose", x, perm=[0, 2, 1])
    return net.model(net("Tanh", net("Add", rows, net("MatMul", rows, net.random(6, 6, spread=0.4)))))


def volumes():
    net = Builder()
    x = net("Relu", net("Conv", net.input((1, 2, 4, 6, 6)), net.random(4, 2, 3, 3, 3, spread=0.2), pads=[1] * 6))
    x = net("MaxPool", x, kernel_shape=[2] * 3, strides=[2] * 3)
    return net.model(net("ConvTranspose", x, net.random(4, 3, 2, 2, 2), net.random(3), strides=[2] * 3))


def decoder():
    """A group norm as PyTorch exports it, and a SiLU."""
    net = Builder()
    x = net("Reshape", net.conv(net.input((1, 3, 8, 8)), 3, 8, 3), [0, 2, -1])
    x = net("Reshape", net("InstanceNormalization", x, np.ones(2), np.zeros(2)), [1, 8, 8, 8])
    x = net("Add", net("Mul", x, net.random(8, 1, 1)), net.random(8, 1, 1))
    return net.model(net.conv(net("Mul", x, net("Sigmoid", x)), 8, 3, 3))


def quantized_block(net, x):
    """A few layers in 8 bits on an input of their own, which no rounding precedes, so that every engine agrees.

    Scales are powers of two, so all sums are exact, and zero points are even, so a tie rounds one way wherever they
    are added.
    """
    need(len(shape := net.shape(x)) == 4 and net.dtype == "f32")
    number = net.pick(np.uint8, np.int8)

    def rounded(y, scale):
        zero = number(2 * net.draw.randrange(64) + np.iinfo(number).min)
        return net("DequantizeLinear", net("QuantizeLinear", y, scale, zero), scale, zero)

    def projected(y):
        weights = net.rng.integers(-128, 128, (shape[1], net.shape(y)[1], 1, 1), np.int8)
        return net("Conv", y, net("DequantizeLinear", weights, 2.0**-7, np.int8(0)))

    layers = [
        projected,
        projected,
        lambda y: net("Relu", y),
        lambda y: net("Add", y, net.draw.choice(tensors)),
        lambda y: net("Mul", y, net.draw.choice(tensors)),
        lambda y: net("MaxPool", y, kernel_shape=[1, 1]),
        lambda y: projected(rounded(net("Concat", y, net.draw.choice(tensors), axis=1), 2.0**-5)),
    ]
    source = net.new_input(shape)
    with net.in_f32():
        tensors = [rounded(source, 2.0**-6)]
        for layer in net.draw.choices(layers, k=net.draw.randint(1, 5)):
            tensors.append(rounded(layer(tensors[-1]), net.pick(2.0**-5, 2.0**-6)))
    return net("Add", x, tensors[-1])


MOTIFS = {quantized_block: 2}
