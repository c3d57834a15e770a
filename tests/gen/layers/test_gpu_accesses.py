"""The ways in which a GPU's memory-bound kernels widen their accesses. The stand-in faults on a misaligned one."""

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.arrays import Concat, Copy, Elementwise
from kernelwright.ops.reduction import Moments, Norm, Reduce
from tests.support.cuda import on_stand_in
from tests.support.draws import fault

SCALED = [["multiply_add", "input0", "constant0", "constant1"]]
GROUPS = {"input": (2, 150, 6, 4), "axes": (1, 3), "dtype": "f16"}
CASES = {
    "a slice that starts within a vector": (Copy(input=(4, 32), shape=(4, 16), strides=(32, 1), start=4), "sweep", {}),
    "a join with an odd input": (Concat(input=(3, 16), others=(3, 16), axis=1, dtype="f16"), "sweep", {}),
    "rows that are whole vectors": (
        Elementwise(input=(5, 24), formula=SCALED, constant_shapes=[(1, 24), (5, 1)], dtype="bf16"),
        "sweep",
        {},
    ),
    "few channels to planes": (
        Copy(input=(2, 700, 3), shape=(2, 3, 700), strides=(2100, 1, 3), dtype="f16", output_dtype="f32"),
        "transpose",
        {},
    ),
    "many planes to channels": (Copy(input=(70, 99), shape=(99, 70), strides=(1, 99)), "transpose", {}),
    "moments of two groups in a vector": (Moments(**GROUPS, copies=4), "teams", {"team": 8, "items": 64, "parts": 4}),
    "a norm of two groups in a vector": (
        Norm(**GROUPS, formula=SCALED, constant_shapes=[(1, 1, 6, 4), (1, 150, 6, 4)]),
        "teams",
        {"team": 4, "items": 64, "parts": 2},
    ),
    "a search through folded lanes": (
        Reduce(input=(3, 200), axes=(1,), operation="last_argmax", dtype="f16"),
        "teams",
        {"team": 2, "items": 64},
    ),
}


@pytest.mark.parametrize("case", CASES)
@on_stand_in
def test_wide_accesses_give_the_references_result(case):
    (problem, algorithm, params), device = CASES[case], open_device("cuda")
    lanes = {} if algorithm == "transpose" else {"lanes": 8}
    assert fault(device, device.target, problem, Variant(algorithm, lanes | params)) is None


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@on_stand_in
def test_a_depthwise_tile_that_loads_early_is_right(dtype):
    problem = kw.Conv(input=(1, 8, 7, 9), out_channels=8, groups=8, kernel=3, padding=1, dtype=dtype, layout="NHWC")
    device, variant = open_device("cuda"), Variant("depthwise", {"width": 4, "rows": 2, "columns": 4, "local": 128})
    assert "__launch_bounds__(128, 1)" in render(problem, device.target, variant).source
    assert fault(device, device.target, problem, variant) is None


def test_a_sweep_of_halves_takes_16_bytes_at_once_on_nvidia():
    problem = Elementwise(input=(1, 512, 512, 64), formula=[["relu", "input0"]], dtype="f16")
    target = PROFILES["nvidia"]
    source = render(problem, target, VariantSpace(problem, target).default()).source
    assert "*(__global const uint4 *)(&input0[" in source
    assert "*(__global uint4 *)(&y[" in source


@pytest.mark.parametrize(
    ("problem", "width"),
    [
        (kw.DepthToSpace(input=(1, 256, 64, 64), block=2, order="CRD", layout="NHWC"), 2),
        (kw.DepthToSpace(input=(1, 256, 64, 64), block=2, order="DCR", layout="NHWC"), 4),
        (kw.DepthToSpace(input=(1, 256, 64, 64), block=2, order="CRD"), 4),
        (kw.SpaceToDepth(input=(1, 3, 64, 64), block=2, dtype="f16"), 2),
        (kw.SpaceToDepth(input=(1, 3, 64, 64), block=2, dtype="u8"), 4),
    ],
)
def test_a_gather_takes_narrow_vectors_only_where_its_lanes_lie_apart(problem, width):
    assert VariantSpace(problem, PROFILES["nvidia"]).default().params["width"] == width


@pytest.mark.parametrize(
    ("shape", "axes", "lanes"), [((1, 128, 128, 64), (1, 2), 4), ((1, 128, 128, 32, 16), (1, 2, 4), 8)]
)
def test_moments_take_fewer_lanes_where_each_is_a_set_to_merge(shape, axes, lanes):
    problem = Moments(input=shape, axes=axes, dtype="f16")
    assert VariantSpace(problem, PROFILES["cuda-sm90a"]).default().params["lanes"] == lanes
