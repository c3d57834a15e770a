"""What is not supported is refused by name when the problem is built, with no device."""

import random

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.ops import problem_from_dict
from kernelwright.ops.problem import MAX_ELEMENTS
from tests.support.problems import OPS, draw_problem

CONVOLUTION = {"out_channels": 4, "kernel": 2}


@pytest.mark.parametrize(
    ("op", "fields", "words"),
    [
        ("conv", CONVOLUTION | {"dtype": "i16"}, "does not support dtype i16"),
        ("conv", CONVOLUTION | {"dtype": "u8", "activation": "tanh"}, "'tanh' is not supported for u8"),
        ("conv", CONVOLUTION | {"input": (1, 1, 4, 4, 4, 4)}, "3-D data has five"),
        (
            "conv",
            CONVOLUTION | {"input": (1, 1, 4, 4, 4), "kernel": (3, 3)},
            "kernel must be one whole number or three",
        ),
        ("conv", CONVOLUTION | {"input": (1, 1, 4, 4, 4), "padding": (1, 1, 0, 0)}, "front, top, left"),
        ("depth_to_space", {"input": (1, 4, 4, 4, 4), "block": 2}, "3-D data is not supported"),
        ("conv_transpose", CONVOLUTION | {"input": (1, 1, 2, 2), "stride": 2, "padding": 2}, "would be empty"),
        ("conv", CONVOLUTION | {"stride": (1, 4096), "padding": (0, 2**31 - 1)}, "makes an axis 4,294,967,300 long"),
        ("max_pool", {"kernel": 2, "dtype": "u16"}, "does not support dtype u16"),
        ("max_pool", {"kernel": 7}, "would be empty"),
        ("max_pool", {"kernel": 2, "padding": 2}, "only padding"),
        ("max_pool", {"input": (1, 1, 2, 2), "kernel": 2, "dilation": 3, "padding": 1}, "only padding"),
        ("max_pool", {"kernel": 2, "index_mode": "plain"}, "did you mean 'plane'"),
        ("max_unpool", {"kernel": 2, "dilation": 2}, "no key 'dilation'"),
        ("max_unpool", {"kernel": 2, "size": (4, 4, 12, 12)}, r"size must be one whole number or two"),
        ("upsample", {}, "either scale or size, and has neither"),
        ("upsample", {"scale": 2, "size": 4}, "has both"),
        ("upsample", {"scale": float("inf")}, "scale must be above 0"),
        ("upsample", {"scale": 0.1}, "would be empty"),
        ("upsample", {"scale": 2, "mode": "cubic"}, "'cubic' is not supported"),
        ("upsample", {"scale": 2, "antialias": True}, "no key 'antialias'"),
        ("upsample", {"scale": 2, "coordinates": "tf_crop_and_resize"}, "'tf_crop_and_resize' is not supported"),
        ("upsample", {"scale": 2, "mode": "bilinear", "dtype": "i32"}, "does not support dtype i32"),
        ("upsample", {"scale": 2, "mode": "bilinear", "rounding": "ceil"}, "rounding is for mode 'nearest'"),
        ("upsample", {"scale": 2, "align_corners": True, "coordinates": "half_pixel"}, "contradicts"),
        ("upsample", {"scale": 1.5, "mode": "zeros"}, "needs a whole scale"),
        ("upsample", {"size": 8, "mode": "zeros"}, "cannot spread"),
        ("batch_to_space", {"block": 3}, r"the batch \(4\) must be a multiple of 9"),
        ("batch_to_space", {"block": 2, "crop": 6}, "would be empty"),
        ("space_to_batch", {"block": 4}, r"padded size \(6 × 6\) must be a multiple of 4 × 4"),
        ("depth_to_space", {"block": 3}, r"channels \(4\) must be a multiple of 9"),
        ("space_to_depth", {"block": 0}, "block must be at least 1"),
        ("space_to_depth", {"block": 2, "order": "CDR"}, "order 'CDR' is not supported"),
    ],
)
def test_an_unsupported_combination_is_named(op, fields, words):
    with pytest.raises(kw.InputError, match=words):
        problem_from_dict({"op": op, "input": (4, 4, 6, 6)} | fields)


def test_the_size_limit_is_stated_and_above_4k_video_at_64_channels():
    assert kw.Upsample(input=(1, 128, 1080, 1920), scale=2).output == (1, 128, 2160, 3840)
    for build in (
        lambda: kw.Upsample(input=(1, 64, 2160, 3840), scale=4),
        lambda: kw.MaxUnpool(input=(1, 64, 4, 4), kernel=2, size=2**15),
        lambda: kw.ConvTranspose(input=(8, 8, 1080, 1920), out_channels=64, kernel=2, stride=2),
    ):
        with pytest.raises(kw.InputError, match=f"the limit is {MAX_ELEMENTS:,}"):
            build()


def test_a_quantization_is_refused_for_floats_and_checked_for_integers():
    with pytest.raises(kw.InputError, match="takes no input_quant"):
        kw.upsample(np.zeros((1, 1, 2, 2), np.float32), 2, mode="zeros", input_quant=kw.Quant(1, 3))
    with pytest.raises(kw.InputError, match="at most 127"):
        kw.upsample(np.zeros((1, 1, 2, 2), np.int8), 2, mode="zeros", input_quant=kw.Quant(1, 128))


@pytest.mark.parametrize("op", OPS)
def test_a_problem_survives_its_form_for_files(op):
    rng = random.Random(0)
    for problem in (draw_problem(rng, op) for _ in range(50)):
        assert problem_from_dict(problem.to_dict()).key == problem.key
