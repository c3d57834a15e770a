import itertools

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.gen.conv.c.tiling import Tile, fit_tile, patch_axis
from kernelwright.gen.conv.geometry import geometry, upscaled_geometry
from kernelwright.gen.conv.transforms import MAX_POINTS, transform


def line(kind=kw.ConvTranspose, size=9, kernel=4, stride=2, pad=1, dilation=1):
    fields = {"kernel": (1, kernel), "stride": (1, stride), "padding": (0, pad), "dilation": (1, dilation)}
    return kind(input=(1, 1, 1, size), out_channels=1, **fields)


def products(axis):
    """(output, input, kernel position) of every product that lands inside both tensors."""
    return sorted(
        (output, source, tap.kernel_index)
        for position in range(axis.positions)
        for phase, taps in enumerate(axis.phases)
        for tap in taps
        if 0 <= (output := position * len(axis.phases) + phase - axis.shift) < axis.outputs
        and 0 <= (source := position * axis.step + tap.offset) < axis.inputs
    )


@pytest.mark.parametrize("share", [False, True])
def test_phases_hold_each_product_of_the_definition_once(share):
    for kernel, stride, pad, dilation in itertools.product((1, 2, 3, 5), (1, 2, 3, 4), (0, 1, 3), (1, 2)):
        problem = line(kernel=kernel, stride=stride, pad=pad, dilation=dilation)
        wanted = [(i * stride + k * dilation - pad, i, k) for i in range(9) for k in range(kernel)]
        assert products(geometry(problem, share, share).x) == sorted(p for p in wanted if 0 <= p[0] < problem.output[3])


def test_sharing_trades_one_cell_for_one_offset():
    plain, shared = geometry(line()).x, geometry(line(), True, True).x
    assert (plain.positions, plain.offsets) == (9, (-1, 0, 1))
    assert (shared.positions, shared.offsets) == (10, (-1, 0))


def test_the_upscaled_form_flips_the_kernel():
    axis = upscaled_geometry(line(kernel=3, dilation=2)).x
    assert [tuple(tap) for tap in axis.phases[0]] == [(2, 0), (1, 2), (0, 4)]


def test_winograd_matrices_compute_the_filter():
    rng = np.random.default_rng(0)
    for taps in range(2, MAX_POINTS):
        for outputs in range(1, MAX_POINTS + 2 - taps):
            one = transform(geometry(line(kw.Conv, 20, taps, 1, 0)).x, outputs)
            inputs, weights = rng.random(one.points), rng.random(taps)
            got = np.array(one.output_matrix) @ ((one.weight_matrix @ weights) * (one.input_matrix @ inputs))
            np.testing.assert_allclose(got, np.correlate(inputs, weights), rtol=1e-12)


def test_a_phase_with_fewer_taps_needs_fewer_products():
    assert [len(live) for live in transform(geometry(line(kernel=3)).x, 4).live] == [4, 5]
    assert [len(live) for live in transform(geometry(line(kernel=4)).x, 4).live] == [5, 5]


@pytest.mark.parametrize(("offsets", "step", "length"), [((-1, 0, 1), 1, 6), ((-1, 0, 1), 2, 9), ((-36, 0, 36), 1, 12)])
def test_a_patch_holds_what_is_read_and_no_more(offsets, step, length):
    one = patch_axis(offsets, step, 4)
    assert one.length == length
    assert all(one.offsets[one.index[o] + position] == o + position * step for o in offsets for position in range(4))


def test_tiles_divide_the_image_evenly_and_take_whole_small_images():
    assert fit_tile(Tile(1, 33, 33), 96, 16) == Tile(1, 7, 11)
    assert fit_tile(Tile(16, 4, 4), 96, 16) == Tile(6, 4, 4)
    assert fit_tile(Tile(1, 1, 1000), 96, 16) == Tile(1, 1, 91)
