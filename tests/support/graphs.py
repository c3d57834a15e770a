"""Seeded random ONNX graphs, with inputs and a fair bound on each output's error.

A graph grows by one motif at a time: a node, or a few nodes as exporters write them. ONNX Runtime evaluates each node
as it is added, once in f32 and a few times with every tensor and weight rounded to f16. The f32 values give the shapes,
and reject a motif that leaves f16's range. The spread of the rounded ones shows how much error f16 itself brings to
this graph on these inputs, with no folding or fusion.
"""

import math
import random
from contextlib import contextmanager

import numpy as np

from kernelwright.ops.dtypes import DTYPES
from tests.support.models import Builder, onnx, session

OPSETS = (11, 12, 13, 14, 17, 18, 19, 20, 21, 22, 23, 24)
ROUNDED_RUNS = 4
LARGEST_VALUE = 60000
LARGEST_TENSOR = 20000


class UnsuitableError(Exception):
    """The motif does not fit its input, or its result is out of range."""


def need(condition):
    if not condition:
        raise UnsuitableError


def distance(got, want):
    return float(np.linalg.norm(np.subtract(got, want, dtype=np.float64).ravel()))


class RandomGraph(Builder):
    """With `wide`, inputs reach ±30,000, weights go down to 1e-4, and constant scales span both.

    With `open_sizes`, the file leaves most of its inputs' dimensions open, but never their channels.
    """

    def __init__(self, seed, motifs, dtype="f32", wide=False, length=12, open_sizes=False):
        self.open_sizes = open_sizes
        self.draw = random.Random(f"{seed} {dtype} {wide}")
        super().__init__(self.draw.choice(OPSETS))
        self.rng, self.dtype, self.wide = np.random.default_rng(self.draw.getrandbits(32)), dtype, wide
        self.narrow = DTYPES["f16" if dtype == "f32" else dtype]  # what the rounded runs are rounded to
        self.runs = {}  # for each tensor, its f32 value and then its rounded ones
        self.feeds, self.live, self._in_f32 = {}, [], False
        self.new_input(self._first_shape())
        wanted = self.draw.randint(2, length)
        for _ in range(20 * wanted):
            if len(self.live) <= wanted:
                self._grow(self.draw.choices(list(motifs), list(motifs.values()))[0])
        read = {name for node in self.nodes for name in node.input}
        inner = [name for name in self.live if name not in self.feeds]
        self.outputs = [name for name in inner if name not in read or self.chance(0.08)] or inner[-1:]

    def _first_shape(self):
        channels, (height, width) = self.pick(1, 3, 4, 6, 8, 16), (self.draw.randint(2, 12) for _ in range(2))
        batch = self.pick(1, 1, 2)
        image = batch, channels, height, width
        return self.pick(image, image, image, image, (batch, channels, 3 * width), (height, 4 * channels))

    def _grow(self, motif):
        """Mostly from the newest tensor, which makes chains; otherwise from any, which makes branches."""
        x = self.live[-1] if self.chance(0.75) else self.draw.choice(self.live)
        lists = self.nodes, self.constants, self.inputs, self.live
        lengths = list(map(len, lists))
        try:
            result = motif(self, x)
            need(result != x)
            self.live.append(result)
        except UnsuitableError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.feeds = {port.name: self.feeds[port.name] for port in self.inputs}

    def pick(self, *options):
        return self.draw.choice(options)

    def chance(self, probability):
        return self.draw.random() < probability

    def value(self, name):
        return self.runs[name][0]

    def shape(self, name):
        return self.value(name).shape

    def peak(self, name):
        return float(np.abs(self.value(name)).max())

    def new_input(self, shape):
        name = f"x{len(self.inputs)}"
        scale = self.pick(1, 300, 9000, 30000) if self.wide else 2
        value = self.rng.uniform(-scale, scale, shape).astype(np.float32)
        half = self.dtype == "f16" and self.chance(0.2)  # ONNX Runtime takes no NumPy array of bf16
        self.feeds[name] = value.astype(np.float16) if half else value
        declared = list(shape)
        for axis, size in enumerate(shape if self.open_sizes else ()):
            if axis != 1 and (size > 1 or name == "x0") and self.chance(0.85):
                declared[axis] = f"{name}_{axis}"
        self.input(declared, name, onnx.TensorProto.FLOAT16 if half else onnx.TensorProto.FLOAT)
        self._store(name, [self.feeds[name]] * (1 + ROUNDED_RUNS))
        self.live.append(self("Cast", name, to=onnx.TensorProto.FLOAT) if half else name)
        return self.live[-1]

    def constant(self, value):
        name = super().constant(value)
        self._store(name, [onnx.numpy_helper.to_array(self.constants[-1])] * (1 + ROUNDED_RUNS))
        return name

    def exact(self, value):
        """A float constant that is a setting rather than data, such as a Resize's scales. It is never rounded."""
        with self.in_f32():
            return self.constant(np.asarray(value, np.float32))

    @contextmanager
    def in_f32(self):
        """For tensors that kernelwright promises not to hold in f16, such as a spelled-out norm's statistics."""
        before, self._in_f32 = self._in_f32, True
        try:
            yield
        finally:
            self._in_f32 = before

    def several(self, op, count, *inputs, **attributes):
        outputs = super().several(op, count, *inputs, **attributes)
        node, helper = self.nodes[-1], onnx.helper
        read = list(dict.fromkeys(filter(None, node.input)))
        given = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(self.value(n).dtype), None) for n in read
        ]
        alone = helper.make_graph([node], "node", given, list(map(helper.make_empty_tensor_value_info, outputs)))
        engine = session(helper.make_model(alone, opset_imports=self.opsets, ir_version=10).SerializeToString())
        results = [engine.run(None, {n: self.runs[n][run] for n in read}) for run in range(1 + ROUNDED_RUNS)]
        for name, values in zip(outputs, zip(*results, strict=True), strict=True):
            need(0 < values[0].size <= LARGEST_TENSOR)
            self._store(name, values)
        return outputs

    def _store(self, name, values):
        exact, *others = values
        if exact.dtype == np.float32 and not self._in_f32:
            need(all((np.abs(value) < LARGEST_VALUE).all() for value in values))
            others = [self._rounded(value, dither=run > 0) for run, value in enumerate(others)]
        self.runs[name] = [exact, *others]

    def _rounded(self, value, dither):
        """Dither of half a unit in the last place makes the runs round differently, as two implementations would."""
        if dither:
            spacing = np.spacing(value.astype(self.narrow.numpy)).astype(np.float32)
            value = value + spacing * self.rng.uniform(-0.5, 0.5, value.shape) * (value != 0)
        return np.asarray(value, self.narrow.numpy).astype(np.float32)

    def other_feeds(self, shapes):
        """Inputs with other sizes where `shapes` has None. Sizes that were equal mostly stay so."""
        moved = {}

        def other(size):
            drawn = self.pick(size, size, size + 1, size + 2, 2 * size, self.draw.randint(1, size))
            return drawn if self.chance(0.1) else moved.setdefault(size, drawn)

        def feed(name, shape):
            sizes = [given or other(size) for given, size in zip(shape, self.shape(name), strict=True)]
            return self.rng.uniform(-2, 2, sizes).astype(np.float32)

        return {name: feed(name, shape) for name, shape in shapes.items()}

    def allowed_error(self, name):
        """The L2 distance from ONNX Runtime's result that an output may have.

        In a narrow dtype that is five times the distance of the file's own nodes in it, and a rounding. That distance
        also shows how ill-conditioned the graph is, so a small share of it serves in f32.
        """
        exact, *rounded = self.runs[name]
        in_half = 5 * max(distance(value, exact) for value in rounded) + self.narrow.precision * distance(exact, 0)
        # Approximations of erf, tanh and exp have an absolute error.
        return in_half * (2**-9 if self.dtype == "f32" else 1) + 3e-7 * math.sqrt(exact.size)

    def __str__(self):
        small = {t.name: self.value(t.name) for t in self.constants if self.value(t.name).size <= 8}
        lines = [f"opset {self.opset}, outputs {self.outputs}"]
        lines += [f"{name}: {value.shape} up to {self.peak(name):.3g}" for name, value in self.feeds.items()]
        for node in self.nodes:
            inputs = ", ".join(str(small[n].tolist()) if n in small else n for n in node.input)
            settings = [onnx.helper.printable_attribute(attribute) for attribute in node.attribute]
            result = f"{self.shape(node.output[0])} up to {self.peak(node.output[0]):.3g}"
            lines.append(f"{', '.join(node.output)} = {node.op_type}({inputs}) {' '.join(settings)}: {result}")
        return "\n".join(lines)
