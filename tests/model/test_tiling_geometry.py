"""Tiles give the result of one piece. These tests compute both with the NumPy references, and build no kernel."""

import random
from functools import cache

import numpy as np
import pytest

from kernelwright.model.tiling.grid import Tilings
from kernelwright.model.workload import read_model
from kernelwright.ops.sizes import symbols
from tests.support.models import Builder, random_inputs, saved

IMAGE, SIGNAL, POOL = ("n", 2, "h", "w"), ("n", 2, "length"), {"kernel_shape": [2, 2], "strides": [2, 2]}
NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def conv(net, x, kernel=3, inputs=2, outputs=2, **geometry):
    return net("Conv", x, net.random(outputs, inputs, kernel, kernel, spread=0.3), net.random(outputs), **geometry)


def same(net, x, **options):
    return conv(net, x, pads=[1] * 4, **options)


def resize(net, x, scale, **conventions):
    return net("Resize", x, "", [1.0, 1.0, scale, scale], **conventions)


def resize_to(net, x, other, **conventions):
    return net("Resize", x, "", "", net("Shape", other), **conventions)


def sides(net, x):
    return net("Slice", net("Shape", x), [2], [4])


def strides_and_dilations(net, x):
    y = conv(net, conv(net, x, 4, strides=[2, 3], pads=[0, 3, 2, 1]), dilations=[2, 1], auto_pad="VALID")
    return conv(net, y, strides=[1, 2], auto_pad="SAME_LOWER")


def no_padding(net, x):
    y = conv(net, x)
    return net("Add", conv(net, y, 5), net("Slice", y, [2, 2], [-2, -2], [2, 3]))


def transposed(net, x):
    y = net("ConvTranspose", x, net.random(2, 2, 1, 3), strides=[2, 1], dilations=[1, 2], output_padding=[1, 0])
    return net.up(y, 2, 2, 5, 2, pad=2, extra=1)


def poolings(net, x):
    y = net("MaxPool", same(net, x), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1)
    return net("AveragePool", y, kernel_shape=[3, 3], pads=[1] * 4)


def unpooling(net, x):
    y, indices = net.several("MaxPool", 2, same(net, x), **POOL)
    return same(net, net("MaxUnpool", same(net, y), indices, net("Shape", x), **POOL))


def resizes(net, x):
    y = resize(net, same(net, resize(net, x, 1.5, mode="linear")), 2 / 3)
    return y, resize(net, y, 0.5, mode="linear", coordinate_transformation_mode="pytorch_half_pixel")


def filtered_resizes(net, x):
    y = resize(net, same(net, x), 2.5, mode="cubic")
    return y, resize(net, y, 0.4, mode="cubic", exclude_outside=1)


def shuffles(net, x):
    y = net("DepthToSpace", same(net, x, outputs=18), blocksize=3, mode="CRD")
    return same(net, net("SpaceToDepth", same(net, y), blocksize=3), inputs=18)


def paddings(net, x):
    y = conv(net, net("Pad", x, [0, 0, 4, 1, 0, 0, 2, 5], mode="reflect"), 5)
    return same(net, net("Pad", net("Pad", y, [0, 0, -1, 2, 0, 0, 3, -2], mode="edge"), [0, 0, 1, 0, 0, 0, 0, 1], 2.0))


def pad_to_a_skip_connection(net, x):
    up = net.up(same(net, net("MaxPool", x, **POOL)), 2, 2, 2, 2)
    missing = net("Sub", sides(net, x), sides(net, up))
    pads = net("Concat", [0, 0], net("Div", missing, 2), [0, 0], net("Sub", missing, net("Div", missing, 2)), axis=0)
    return same(net, net("Concat", x, net("Pad", up, pads), axis=1), inputs=4)


def pad_to_a_multiple_and_crop(net, x):
    missing = net("Mod", net("Sub", 6, net("Mod", sides(net, x), 6)), 6)
    y = same(net, net("Pad", x, net("Concat", [0] * 6, missing, axis=0), mode="edge"), strides=[2, 2])
    return net("Slice", resize(net, y, 2.0, mode="linear"), [0, 0], sides(net, x), [2, 3])


def feature_pyramid(net, x):
    half = same(net, x, strides=[2, 2])
    top = net("Add", half, resize_to(net, same(net, half, strides=[2, 2]), half, **NEAREST))
    return net("Add", x, resize_to(net, top, x, **NEAREST)), top


def channel_statistics(net, x):
    y = net("LayerNormalization", net("Transpose", same(net, x, outputs=4), perm=[0, 2, 3, 1]), net.random(4))
    y = net("Transpose", net("Relu", net("MatMul", y, net.random(4, 2))), perm=[0, 3, 1, 2])
    return net("Softmax", net("Mul", same(net, y), net("ReduceMax", y, axes=[1])), axis=1)


def swapped_axes(net, x):
    return conv(net, net("Transpose", conv(net, x, strides=[2, 1]), perm=[0, 1, 3, 2]), dilations=[1, 2])


def guide_at_twice_the_scale(net, x):
    return net("Add", same(net, x), same(net, net.input(("n", 2, "h2", "w2"), "guide"), strides=[2, 2]))


def repeated_level(net, x):
    level = net("Expand", net.input((1, 2, 1, 1), "level"), net("Shape", x))
    return same(net, net("Concat", x, same(net, level), axis=1), inputs=4)


def vocoder(net, x):
    y = net("ConvTranspose", net("Conv", x, net.random(2, 2, 7), pads=[3, 3]), net.random(2, 2, 8), strides=[4])
    y = net("Add", y, net("Conv", y, net.random(2, 2, 3), dilations=[5], pads=[10, 0]))
    shuffled = net("Reshape", net("Transpose", y, perm=[0, 2, 1]), [0, 1, -1])
    return net("Conv", shuffled, net.random(1, 1, 5), pads=[2, 2])


TILEABLE = [
    strides_and_dilations,
    no_padding,
    transposed,
    poolings,
    unpooling,
    resizes,
    filtered_resizes,
    shuffles,
    paddings,
    pad_to_a_skip_connection,
    pad_to_a_multiple_and_crop,
    feature_pyramid,
    channel_statistics,
    swapped_axes,
    guide_at_twice_the_scale,
    repeated_level,
    vocoder,
]


class Case:
    def __init__(self, build, shape, folder):
        net = Builder()
        results = build(net, net.input(SIGNAL if len(shape) == 3 else IMAGE))
        workload = read_model(saved(net.model(*[results] if isinstance(results, str) else results), folder))
        self.network = network = workload.network("NCHW")
        shapes = {"x": shape, "guide": (*shape[:2], *(2 * n - 1 for n in shape[2:])), "level": (1, 2, 1, 1)}
        self.inputs = random_inputs({network.buffers[i].name: shapes[network.buffers[i].name] for i in network.inputs})
        self.values = {
            name: length
            for i, array in zip(network.inputs, self.inputs.values(), strict=True)
            for size, length in zip(network.buffers[i].shape, array.shape, strict=True)
            for name in symbols(size)
        }
        self.at = cache(lambda *values: network.at(dict(values)))
        self.wanted = self.run(self.values, self.inputs)
        self.tilings = Tilings(workload.graph, network.requirements, self.values)

    def run(self, values, inputs):
        arrays = self.at(*values.items()).reference([np.ascontiguousarray(array) for array in inputs.values()])
        return {self.network.buffers[i].name: array for i, array in zip(self.network.outputs, arrays, strict=True)}

    def assert_exact(self, grid):
        results = {name: np.full_like(array, np.nan) for name, array in self.wanted.items()}
        for tile in grid.tiles():
            crops = {name: array[tile.reads[name]] for name, array in self.inputs.items()}
            for name, array in self.run(grid.values, crops).items():
                results[name][tile.writes[name]] = array[tile.keeps[name]]
        for name, wanted in self.wanted.items():
            np.testing.assert_allclose(results[name], wanted, rtol=1e-6, atol=1e-6, err_msg=str(grid.values))

    def assert_all_exact(self):
        """Tries each direction alone with its smallest tiles, and a coarse grid in all."""
        grids = self.tilings.grids
        for split in grids[-1].splits:
            self.assert_exact(grids[-1]._replace(splits=[split]))
        self.assert_exact(next(grid for grid in grids if len(grid.splits) == len(grids[-1].splits)))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("build", TILEABLE)
def test_tiles_give_the_result_of_one_piece(build, seed, tmp_path):
    rng = random.Random(f"{build.__name__} {seed}")
    shape = (2, 2, rng.randint(38, 50), rng.randint(42, 54))
    case = Case(build, shape[:3] if build is vocoder else shape, tmp_path)
    assert not case.tilings.obstacles
    assert len(case.tilings.grids[-1].splits) == (2 if build is vocoder else 3)
    case.assert_all_exact()


LAYERS = [
    lambda net, x, r: conv(
        net, x, r.randint(1, 4), strides=[r.randint(1, 3), 1], pads=[r.randint(0, 3) for _ in range(4)]
    ),
    lambda net, x, r: conv(net, x, r.randint(2, 3), strides=[r.randint(1, 3), 1], auto_pad="SAME_UPPER"),
    lambda net, x, r: net.up(x, 2, 2, r.randint(1, 5), 2, r.randint(0, 2), r.randint(0, 1)),
    lambda net, x, r: net("MaxPool", x, kernel_shape=[3, 1], strides=[r.randint(1, 3), 1], ceil_mode=r.randint(0, 1)),
    lambda net, x, r: net("AveragePool", x, kernel_shape=[3, 1], strides=[2, 1], pads=[1, 0, 1, 0], ceil_mode=1),
    lambda net, x, r: net("Pad", x, [0, 0, r.randint(0, 4), 0, 0, 0, r.randint(-2, 4), 0], mode="reflect"),
    lambda net, x, r: net("Slice", x, [r.randint(0, 3)], [-r.randint(1, 3)], [2], [r.randint(1, 3)]),
    lambda net, x, r: net(
        "Resize",
        x,
        "",
        [1.0, 1.0, r.choice([0.5, 0.6, 1.25, 4 / 3, 2.0, 3.0]), 1.0],
        mode=r.choice(["nearest", "linear"]),
        nearest_mode=r.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        coordinate_transformation_mode=r.choice(["half_pixel", "asymmetric", "pytorch_half_pixel"]),
    ),
]


@pytest.mark.seeds(8)
def test_random_layers_keep_their_phase_and_overlap_enough(seed, tmp_path):
    rng = random.Random(seed)

    def build(net, x):
        for layer in rng.choices(LAYERS, k=3):
            x = layer(net, x, rng)
        return x

    case = Case(build, (1, 2, rng.randint(150, 200), 12), tmp_path)
    assert not case.tilings.obstacles
    case.assert_all_exact()


def attention(net, x):
    rows = net("Reshape", x, [0, 2, -1])
    return net("MatMul", rows, net("MatMul", net("Transpose", rows, perm=[0, 2, 1]), rows))


@pytest.mark.parametrize(
    ("build", "node", "reason"),
    [
        (lambda net, x: net("Mul", x, net("GlobalAveragePool", x)), "globalaveragepool0", "statistic"),
        (lambda net, x: net("InstanceNormalization", x, [1.0, 2.0], [0.0, 1.0]), "instancenormalization0", "statistic"),
        (attention, "matmul2", "attention"),
        (
            lambda net, x: resize(net, x, 2.0, coordinate_transformation_mode="align_corners"),
            "resize0",
            "align_corners",
        ),
        (lambda net, x: net("Resize", x, "", "", [8, 8], axes=[2, 3]), "resize0", "size of a tile"),
        (lambda net, x: resize_to(net, net("MaxPool", x, **POOL), x, mode="linear"), "resize2", "10 positions to 21"),
        (lambda net, x: net("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], mode="wrap"), "pad0", "wraps"),
        (lambda net, x: net("Slice", x, [-1, -1], [-(2**31)] * 2, [2, 3], [-1, -1]), "slice0", "reverses"),
        (lambda net, x: net("Slice", x, [0, 0], [5, 5], [2, 3]), "slice0", "size of a tile"),
        (lambda net, x: net("Concat", *[net("Concat", x, x, axis=2)] * 2, axis=3), "concat0", "joins"),
        (lambda net, x: net.several("MaxPool", 2, x, **POOL), "maxpool0.1", "indices"),
    ],
)
def test_the_node_that_prevents_tiling_is_named(build, node, reason, tmp_path):
    def in_a_recent_opset(net, x):
        net.opset = 19
        return build(net, x)

    case = Case(in_a_recent_opset, (1, 2, 21, 23), tmp_path)
    assert not case.tilings.grids
    assert repr(node) in str(first := case.tilings.obstacles[0]) and reason in first.reason


def test_fused_attention_is_cut_along_its_batch_and_its_queries_but_not_its_keys(tmp_path):
    def within_rows(net, x):
        x = net("Transpose", same(net, x), perm=[0, 2, 3, 1])
        return net("MatMul", net("Softmax", net("MatMul", x, net("Transpose", x, perm=[0, 1, 3, 2]))), x)

    def to_constants(net, x):
        scores = net("MatMul", net("Transpose", same(net, x), perm=[0, 2, 3, 1]), net.random(2, 1, 2, 5))
        return net("MatMul", net("Softmax", scores), net.random(2, 1, 5, 3))

    for build, cuts_rows in ((within_rows, False), (to_constants, True)):
        case = Case(build, (2, 2, 21, 23), tmp_path)
        case.assert_all_exact()
        *_, height, width = case.tilings.grids[-1].values.values()
        assert height < 21 and (width < 23) == cuts_rows
        assert cuts_rows or "'softmax4'" in str(case.tilings.obstacles[0])


def test_a_batch_is_split_even_if_its_images_cannot_be(tmp_path):
    case = Case(lambda net, x: net("Flatten", net("GlobalMaxPool", same(net, x))), (3, 2, 8, 8), tmp_path)
    assert [next(grid.tiles()).reads["x"][0] for grid in case.tilings.grids] == [slice(0, 2), slice(0, 1)]
    case.assert_all_exact()


def test_the_overlap_is_the_receptive_field_and_a_batch_is_split_first(tmp_path):
    case = Case(lambda net, x: same(net, same(net, x)), (2, 2, 40, 40), tmp_path)
    assert [list(grid.values.values()) for grid in case.tilings.grids[:3]] == [[1, 40, 40], [1, 22, 40], [1, 22, 22]]
