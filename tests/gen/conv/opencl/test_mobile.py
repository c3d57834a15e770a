"""The variants for mobile GPUs: half arithmetic, weights in images and dot products. See tests/support/mobile.py."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.gen.conv.opencl.arithmetic import DOT_PRODUCTS
from kernelwright.gen.conv.opencl.weight_image import MAX_SIDE
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops import problem_from_dict
from kernelwright.ops.sizes import symbol
from kernelwright.tuner.check import Case
from tests.support.mobile import TARGETS, mobile_fault

MALI, ADRENO, POWERVR = TARGETS
UP = {"kernel": 3, "stride": 2, "padding": 1, "output_padding": 1}
SAME = {"kernel": 3, "padding": 1}
HALF = {"dtype": "f16", "precision": "half"}
TILE = {"rows": 2, "width": 4, "vectors": 1, "local_rows": 16, "local_columns": 2}
OPEN = (1, 8, symbol("h", 6), symbol("w", 7))


@pytest.fixture
def check(on_mobile_driver):
    def run(target, problem, algorithm, case=None, **params):
        wrong = on_mobile_driver(mobile_fault, target, problem, Variant(algorithm, params), case)
        assert not wrong, wrong

    return run


def target_with(arithmetic):
    return next(target for target in TARGETS if target.has(DOT_PRODUCTS[arithmetic].extension))


@pytest.mark.parametrize(
    ("problem", "params"),
    [
        (kw.Conv(input=(1, 24, 6, 7), out_channels=20, **SAME, **HALF, layout="NHWC"), {"image_weights": True}),
        (kw.ConvTranspose(input=(2, 5, 4, 5), out_channels=3, **UP, **HALF, activation="relu"), {"width": 1}),
        (kw.Conv(input=OPEN, out_channels=8, **SAME, **HALF, layout="NHWC"), {"image_weights": True}),
    ],
    ids=["in an image", "scalars", "open sizes"],
)
def test_half_arithmetic_matches_the_reference(check, problem, params):
    check(MALI, problem, "direct", **TILE | params, arithmetic="half")


def test_half_arithmetic_matches_the_reference_in_a_depthwise_layer(check, layout):
    problem = kw.Conv(input=(1, 8, 6, 8), out_channels=8, groups=8, **SAME, **HALF, layout=layout)
    check(ADRENO, problem, "depthwise", width=4 if layout == "NHWC" else 1, columns=2, arithmetic="half")


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8"])
def test_weights_in_an_image_of_several_rows_match_the_reference(check, dtype):
    problem = kw.ConvTranspose(input=(1, 40, 4, 5), out_channels=44, groups=2, **UP, dtype=dtype, layout="NHWC")
    params = TILE | {"vectors": 3, "image_weights": True}
    assert render(problem, ADRENO, Variant("direct", params)).images[0].height > 1
    check(ADRENO, problem, "direct", **params)


def test_winograds_product_reads_its_weights_from_an_image(check):
    problem = kw.Conv(input=(1, 16, 8, 8), out_channels=16, **SAME)
    check(MALI, problem, "winograd", outputs_y=2, outputs_x=2, **TILE, image_weights=True)


@pytest.mark.parametrize("arithmetic", DOT_PRODUCTS)
@pytest.mark.parametrize(
    ("problem", "params"),
    [
        (kw.Conv(input=(1, 32, 5, 6), out_channels=12, **SAME, dtype="u8", layout="NHWC"), {"image_weights": True}),
        (
            kw.ConvTranspose(input=(2, 14, 3, 4), out_channels=6, groups=2, **UP, dtype="i8", weight_dtype="u8"),
            {"fold": "xy", "width": 2, "vectors": 2},
        ),
    ],
    ids=["u8 in words", "i8 gathered, asymmetric"],
)
def test_dot_products_give_the_references_bits(check, arithmetic, problem, params):
    check(target_with(arithmetic), problem, "direct", **TILE | params, arithmetic=arithmetic)


def test_dot_products_take_open_sizes_volumes_and_the_upscaled_image(check):
    params = TILE | {"arithmetic": "khr_dot"}
    check(POWERVR, kw.ConvTranspose(input=OPEN, out_channels=8, **UP, dtype="i8", layout="NHWC"), "direct", **params)
    check(POWERVR, kw.Conv(input=(1, 3, 3, 4, 5), out_channels=8, **SAME, dtype="u8"), "direct", **params)
    check(POWERVR, kw.ConvTranspose(input=(1, 4, 3, 3), out_channels=8, **UP, dtype="u8"), "upscale", **params)


def test_the_deepest_dot_product_of_extreme_bytes_does_not_saturate(check):
    def deep(channels):
        return kw.Conv(
            input=(1, channels, 1, 2), out_channels=4, kernel=1, dtype="u8", weight_dtype="u8", layout="NHWC"
        )

    problem, params = deep(20_000), TILE | {"arithmetic": "qcom_dot"}
    weights = np.broadcast_to(np.array([0, 255, 0, 255], np.uint8).reshape(4, 1, 1, 1), problem.weights_shape)
    x = np.broadcast_to(np.array([0, 255], np.uint8).reshape(1, 1, 2, 1), problem.input_shape).copy()
    quants = {"input_quant": kw.Quant(1, 255), "weight_quant": kw.Quant(1, 255), "output_quant": kw.Quant(2.0**23, 0)}
    constants = problem.prepare(weights=weights, **quants)
    check(ADRENO, problem, "direct", Case([x], constants, problem.reference([x], constants), 0), **params)
    assert not VariantSpace(deep(20_004), ADRENO).admit(Variant("direct", params))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.profile)
def test_defaults_use_half_arithmetic_only_where_allowed_and_dot_products_always(target):
    def arithmetic(**fields):
        problem = kw.Conv(input=(1, 64, 56, 56), out_channels=64, layout="NHWC", **{"kernel": 1} | fields)
        return VariantSpace(problem, target).default().params.get("arithmetic", "plain")

    assert arithmetic(dtype="f16") == "plain"
    assert arithmetic(**HALF) == arithmetic(**HALF, **SAME, groups=64) == "half"
    assert arithmetic(dtype="u8") == {"mali": "arm_dot_acc", "adreno": "qcom_dot", "powervr": "khr_dot"}[target.profile]


@pytest.mark.parametrize(("target", "images"), [(MALI, True), (ADRENO, True), (POWERVR, False)])
def test_defaults_read_images_where_the_texture_unit_is_quicker(target, images):
    problem = kw.Conv(input=(1, 128, 28, 28), out_channels=128, kernel=1, **HALF, layout="NHWC")
    kernel = render(problem, target, VariantSpace(problem, target).default())
    assert bool(kernel.images) == images
    assert Kernel.from_dict(kernel.to_dict()) == kernel


def test_no_image_is_offered_for_weights_that_are_too_many_or_computed():
    variant = Variant("direct", TILE | {"image_weights": True})
    largest = kw.Conv(input=(1, 4096, 2, 2), out_channels=4096, kernel=1)
    assert render(largest, MALI, variant).images[0][2:] == (MAX_SIDE, MAX_SIDE)
    assert not VariantSpace(largest.replace(out_channels=4100), MALI).admit(variant)
    fields = kw.Conv(input=(1, 16, 8, 8), out_channels=16, **SAME).to_dict() | {"computed_weights": True}
    space = VariantSpace(problem_from_dict(fields), MALI)
    assert "winograd" in space.algorithms
    assert not any(
        True in each.space(space.problem, MALI).get("image_weights", ()) for each in space.algorithms.values()
    )


def test_an_entry_without_the_new_parameters_keeps_its_kernel():
    problem, stored = kw.Conv(input=(1, 16, 8, 8), out_channels=16, **SAME, dtype="u8"), Variant("direct", TILE)
    assert render(problem, MALI, stored).body == render(problem, PROFILES["mobile-gpu"], stored).body
