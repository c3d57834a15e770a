"""Paths that a few random draws would seldom take, and the kernels that only NVIDIA's GPUs are offered."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.tuner.check import Case

UP = {"kernel": 3, "stride": 2, "padding": 1, "output_padding": 1}
SHAPE = "warp_rows", "warp_columns", "warps_down", "warps_across", "warps_deep"


def tensor(*shape, **params):
    return dict(zip(SHAPE, shape, strict=True)) | params


@pytest.mark.parametrize(
    ("problem", "params"),
    [
        (
            kw.ConvTranspose(input=(2, 56, 3, 5), out_channels=32, **UP, dtype="f16", layout="NHWC", activation="relu"),
            tensor(16, 16, 1, 1, 2, step_bytes=64, stages=3, staged=True, cached=True, pipelined=True),
        ),
        (
            kw.ConvTranspose(input=(1, 21, 4, 5), out_channels=5, **UP),
            tensor(16, 24, 2, 1, 1, fold="xy", stages=4, local_weights=True),
        ),
        (
            kw.Conv(input=(1, 16, 6, 6), out_channels=16, kernel=3, padding=1, precision="tf32", layout="NHWC"),
            tensor(16, 8, 1, 2, 1, step_bytes=64, split=2),
        ),
        (
            kw.Conv(input=(1, 20, 5, 6), out_channels=32, kernel=3, padding=1, groups=2, dtype="u8", weight_dtype="u8"),
            tensor(16, 16, 2, 1, 1, stages=3, pipelined=True),
        ),
    ],
    ids=["f16, depth shared by warps", "f32, folded and repacked", "tf32, split", "u8, asymmetric groups"],
)
def test_tensor_core_kernels_match_the_reference(fault, problem, params):
    assert fault(problem, "nvidia", "tensor", **params) is None


@pytest.mark.parametrize("params", [{"split": 4, "buffers": 2}, {"fold": "xy", "staged": True}], ids=str)
def test_the_tiled_kernels_ways_out_match_the_reference(fault, params):
    problem = kw.ConvTranspose(input=(1, 18, 5, 5), out_channels=7, **UP, layout="NHWC")
    assert fault(problem, "desktop-gpu", "tiled", **params) is None


def test_winograd_interleaves_the_tiles_of_a_dilated_filter(fault):
    problem = kw.Conv(input=(2, 16, 1, 46), out_channels=20, kernel=(1, 3), dilation=(1, 3), padding=(0, 3))
    assert fault(problem, "cpu-driver", "winograd", outputs_x=4, rows=4, width=4) is None


@pytest.mark.parametrize(("profile", "dtype"), [("cpu-driver", "i8"), ("nvidia", "i8"), ("nvidia", "u8")])
def test_scaling_is_exact_at_every_exponent_on_ties_and_at_the_limits(fault, profile, dtype):
    exponents = np.repeat(np.arange(-32, 30), 8)
    problem = kw.Conv(input=(1, 1, 1, 256), out_channels=exponents.size, kernel=1, dtype=dtype, layout="NHWC")
    # Each sum is an input plus a bias that lies on a tie of the rounding, or next to the end of 32 bits.
    ties = np.tile([0, 1, -1, 3, -3, 127], 62).reshape(-1, 6) * 2.0 ** (-exponents[::8, None] - 1)
    bias = np.column_stack([ties, np.full(62, 2**31), np.full(62, -(2**31))]).clip(300 - 2**31, 2**31 - 300)
    zero = 128 if dtype == "u8" else 0
    constants = problem.prepare(
        weights=np.ones(problem.weights_shape, np.int8),
        bias=bias.ravel().astype(np.int32),
        input_quant=kw.Quant(1, zero),
        weight_quant=kw.Quant(2.0**exponents * np.resize([1, 1, 1, 1.5, 1.999], exponents.size)),
        output_quant=kw.Quant(1, 255 if dtype == "u8" else -9),
    )
    x = (np.arange(-128, 128) + zero).astype(np.uint8 if dtype == "u8" else np.int8).reshape(problem.input_shape)
    case = Case([x], constants, problem.reference([x], constants), 0)
    assert fault(problem, profile, "direct", case, width=4, local_rows=32) is None
