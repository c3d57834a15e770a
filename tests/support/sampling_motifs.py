"""Motifs of random graphs that sample images at coordinates, and the rarer poolings."""

import numpy as np

from tests.support.graphs import need


def _small_image(net, x):
    """Coordinates are f32, so two engines differ by more as the image grows."""
    need(len(shape := net.shape(x)) == 4 and max(shape[2:]) <= 32)
    return shape


def warp(net, x):
    """By a constant grid: the image's slopes would multiply the rounding error of a computed one."""
    need(net.opset >= 16)
    batch = _small_image(net, x)[0]
    grid = net.exact(net.rng.uniform(-1.2, 1.2, (batch, net.draw.randint(1, 9), net.draw.randint(1, 9), 2)))
    padding = net.pick("zeros", "border", "reflection")
    return net("GridSample", x, grid, padding_mode=padding, align_corners=net.pick(0, 1))


def affine_grid(net, x):
    need(net.opset >= 20)
    size = np.int64([2, 1, net.draw.randint(2, 9), net.draw.randint(2, 9)])
    return net("AffineGrid", net.new_input((2, 2, 3)), size, align_corners=net.pick(0, 1))


def regions(net, x):
    need(net.opset < 22)  # ONNX Runtime lacks the later versions, here and of GlobalLpPool
    batch, _, height, width = _small_image(net, x)
    rois = net.exact(np.sort(net.rng.uniform(0, [width - 1, height - 1], (3, 2, 2)), axis=1).reshape(3, 4))
    bins = {"output_height": 2, "output_width": 3, "sampling_ratio": net.pick(0, 2)}
    return net("RoiAlign", x, rois, net.rng.integers(0, 1 if net.open_sizes else batch, 3), **bins)


def power_pooling(net, x):
    need(net.opset < 22)
    kernel, p = [min(2, side) for side in _small_image(net, x)[2:]], net.pick(1, 2)
    return net("GlobalLpPool", x, p=p) if net.chance(0.5) else net("LpPool", x, kernel_shape=kernel, p=p)


MOTIFS = {warp: 0.7, affine_grid: 0.4, regions: 0.4, power_pooling: 0.5}
