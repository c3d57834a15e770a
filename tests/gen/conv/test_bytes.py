"""The C kernels for 8-bit data, on the values and shapes that random draws seldom reach."""

import dataclasses
import itertools

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.cpu import CpuDevice, host
from kernelwright.gen.conv.c.gemm import Gemm
from kernelwright.gen.conv.c.whole_blocks import factored, whole_blocks
from kernelwright.gen.conv.geometry import geometry
from kernelwright.gen.conv.transforms import MAX_POINTS, transform, whole_transform
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.scaled import ScaledConv
from kernelwright.tuner.check import Case
from tests.support.draws import c_profiles, fault
from tests.support.stand_ins import StandInDevice
from tests.support.standalone import arm_tools, standalone_fault

needs_avx2 = pytest.mark.skipif(not host().target.has("avx2"), reason="these kernels are for AVX2 and later")
TO_BYTES = {"fused": [["round_to_u8", "input0"]], "output_dtype": "u8"}


def layer(channels, out_channels, size, **fields):
    usual = {"kernel": 3, "padding": 1, "dtype": "u8", "layout": "NHWC", **TO_BYTES}
    return ScaledConv(input=(1, channels, *size), out_channels=out_channels, **usual | fields)


def variant_of(problem, target, algorithm, params):
    guess = next(each for each in VariantSpace(problem, target).guesses() if each.algorithm == algorithm)
    return Variant(algorithm, {**guess.params, **params})


def check(problem, algorithm, device=None, case=None, **params):
    device = device or CpuDevice(2)
    assert not fault(device, device.target, problem, variant_of(problem, device.target, algorithm, params), case)


def with_data(problem, x, **operands):
    constants = problem.prepare(**problem.sample_operands(np.random.default_rng(0)) | operands)
    return Case([x], constants, problem.reference([x], constants), tolerance=0)


def blocks_of_four(channels, symmetric):
    shape = geometry(kw.Conv(input=(1, channels, 8, 8), out_channels=8, kernel=3))
    return whole_blocks(shape, transform(shape.y, 4), transform(shape.x, 4), symmetric)


@pytest.mark.parametrize("small_weights", [False, True])
def test_whole_transforms_give_the_convolution_times_their_gain(small_weights):
    rng = np.random.default_rng(0)
    for taps, outputs in itertools.product(range(2, 8), range(1, 7)):
        if taps + outputs - 1 <= MAX_POINTS:
            axis = geometry(kw.Conv(input=(1, 1, 1, 20), out_channels=1, kernel=(1, taps))).x
            one = whole_transform(transform(axis, outputs), small_weights)
            x, w = rng.integers(-255, 256, taps + outputs - 1), rng.integers(-128, 128, taps)
            got = np.array(one.output_matrix) @ ((one.weight_matrix @ w) * (one.input_matrix @ x))
            assert got.dtype.kind == "i"
            np.testing.assert_array_equal(got, one.gain * np.correlate(x, w))

            parts, results = factored(one.input_matrix)
            values = {"x": x}
            for name, code in parts.items():
                values[name] = eval(code.replace("in[", "x["), values)
            assert [eval(name.replace("in[", "x["), values) for name in results] == list(one.input_matrix @ x)


@pytest.mark.parametrize(("symmetric", "most"), [(True, 1827), (False, 917)])
def test_winograd_is_exact_on_the_largest_sums_and_points_that_it_accepts(symmetric, most):
    assert not blocks_of_four(most + 1, symmetric)
    blocks = blocks_of_four(most, symmetric)

    # Each block of the image, and each filter, has the signs that make one point as large as it can be.
    def extremes(y, x):
        signs = np.einsum("ai,bj->abij", y, x).reshape(-1, len(y[0]), len(x[0]))
        leaning = np.where(signs.sum((1, 2), keepdims=True) < 0, -1, 1)
        return np.concatenate([signs * leaning > 0, np.ones_like(signs[:1], bool)])

    images = extremes(blocks.y.input_matrix, blocks.x.input_matrix)
    filters = extremes(blocks.y.weight_matrix, blocks.x.weight_matrix)
    problem = ScaledConv(
        input=(len(images), most, 6, 6),
        out_channels=len(filters),
        kernel=3,
        dtype="u8",
        weight_symmetric=symmetric,
        layout="NHWC",
        output_dtype="f32",
    )
    x = np.repeat(255 * images[..., None], most, -1).astype(np.uint8)
    weights = np.repeat(np.where(filters, -128, 127)[:, None], most, 1).astype(np.int8)
    ones = np.ones(len(filters))
    case = with_data(problem, x, weights=weights, scale=ones, bias=0 * ones, quant=(0, 0 if symmetric else 127))
    assert case.expected[0].min() < -0.999 * 2**29
    check(problem, "winograd", case=case, block_y=4, block_x=4)


@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_vectors_that_are_narrowed_together_saturate_and_round_as_single_ones(dtype):
    problem = layer(4, 64, (1, 7), kernel=1, padding=0, fused=[[f"round_to_{dtype}", "input0"]], output_dtype=dtype)
    sizes = [0.5, 1.5, 2.5, 126.5, 127.5, 128.5, 254.5, 255.5, 256, 32768, 65536, 65600, 2**31, 1e30, np.inf, np.nan]
    bias = np.tile([*sizes, *np.negative(sizes)], 2)
    case = with_data(problem, np.zeros(problem.input_shape, np.uint8), bias=bias, quant=(0, 0))
    check(problem, "gemm", case=case, direct=True)


@needs_avx2
@pytest.mark.parametrize("profile", {c_profiles()[0].profile: None, "avx2": None})
def test_layers_of_a_mobile_network_are_right_at_ragged_edges(profile):
    device = CpuDevice(2, PROFILES[profile])
    check(layer(3, 21, (9, 11), stride=2, dtype="i8"), "gemm", device, join=True, direct=True)
    check(layer(20, 103, (3, 5), kernel=1, padding=0), "gemm", device, direct=True)  # the last panel overlaps
    check(layer(21, 21, (6, 23), kernel=5, padding=2, groups=21, dtype="i8"), "stacked", device, cells=7)
    check(layer(24, 20, (9, 10)), "winograd", device, block_y=4, block_x=4)


@needs_avx2
def test_packed_bytes_are_looked_up_in_every_row_of_a_table():
    fused = [["round_to_u8", "input0"], ["look_up", "step0", "table0"]]
    problem = layer(1, 32, (1, 256), kernel=1, padding=0, fused=fused)
    x, ones = np.arange(256, dtype=np.uint8).reshape(problem.input_shape), np.ones(32)
    operands = {"weights": np.ones(problem.weights_shape, np.int8), "scale": ones, "bias": np.arange(-16, 16)}
    case = with_data(problem, x, **operands, table0=np.random.default_rng(0).permutation(256), quant=(0, 0))
    check(problem, "gemm", CpuDevice(2, PROFILES["avx2"]), case, direct=True)


@needs_avx2
@pytest.mark.parametrize("zero_point", [0, 9])
def test_an_atrous_layer_skips_padding_only_where_that_adds_nothing(zero_point):
    device, problem = StandInDevice("avx2-vnni"), layer(64, 16, (6, 7), dilation=5, padding=5, weight_dtype="u8")
    variant = variant_of(problem, device.target, "gemm", {"multiply": "dot", "cells": 4, "vectors": 2, "join": False})
    assert Gemm().schedule(problem, device.target, variant.params).needed_share < 1
    (x,) = problem.sample_inputs(np.random.default_rng(0))
    assert not fault(device, device.target, problem, variant, with_data(problem, x, quant=(zero_point, 120)))


@needs_avx2
def test_avx_vnni_takes_the_same_ways_as_avx_512():
    device = StandInDevice("avx2-vnni")
    check(layer(6, 16, (4, 5), weight_dtype="u8"), "gemm", device, multiply="dot", cells=4, vectors=2)
    check(layer(9, 9, (5, 9), groups=9), "stacked", device)
    check(layer(8, 8, (6, 6)), "winograd", device)


def test_a_classifier_whose_classes_fill_no_whole_panels_still_uses_every_core():
    problem, target = layer(1280, 1000, (1, 1), kernel=1, padding=0), PROFILES["avx512-vnni"]
    assert VariantSpace(problem, target).default().params["split"] >= target.cores


@pytest.mark.parametrize(
    ("profile", "problem", "algorithm"),
    [
        ("avx2", layer(64, 64, (40, 40)), "winograd"),
        ("avx512-vnni", layer(128, 128, (40, 40)), "winograd"),
        ("avx512-vnni", layer(512, 512, (7, 7)), "gemm"),
        ("avx512-vnni", layer(96, 96, (40, 40), groups=96), "stacked"),
    ],
)
def test_the_default_is_the_algorithm_that_suits_the_layer(profile, problem, algorithm):
    assert VariantSpace(problem, dataclasses.replace(PROFILES[profile], cores=2)).default().algorithm == algorithm


@pytest.mark.parametrize(
    ("profile", "weight_dtype", "algorithm", "params"),
    [
        ("neon", "u8", "winograd", {"block_y": 4, "block_x": 4}),
        ("neon32", "i8", "winograd", {}),
        ("neon32", "i8", "gemm", {"join": True, "direct": True, "multiply": "lane"}),
        ("neon-dot", "u8", "gemm", {"join": True, "direct": True, "multiply": "dot", "cells": 4, "vectors": 4}),
        ("neon-i8mm", "i8", "gemm", {"join": True, "direct": True, "multiply": "matrix", "cells": 4, "vectors": 4}),
    ],
)
def test_arm_has_winograd_and_joined_taps_too(profile, weight_dtype, algorithm, params, tmp_path):
    problem, target = layer(9, 22, (7, 9), weight_dtype=weight_dtype), PROFILES[profile]
    kernel = render(problem, target, variant_of(problem, target, algorithm, params))
    assert not standalone_fault(kernel, Case.draw(problem), tmp_path, *arm_tools(target))
