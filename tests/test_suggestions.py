import pytest

import kernelwright as kw
from kernelwright.errors import suggestion

KNOWN = [
    *("f32", "f16", "u8", "i8", "i32", "float16", "input", "output", "constant", "relu", "leaky_relu", "plane"),
    *("NCHW", "NHWC", "cpu", "opencl", "avx2", "avx512", "bilinear", "nearest", "kernel", "max_pool", "x", "up1"),
]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("F32", "f32"),
        ("X", "x"),
        ("inptu", "input"),
        ("niput", "input"),
        ("inputs", "input"),
        ("ouput", "output"),
        ("kernal", "kernel"),
        ("plain", "plane"),
        ("leakyrelu", "leaky_relu"),
        ("billinaer", "bilinear"),
        ("avx-512", "avx512"),
    ],
)
def test_a_misspelling_gets_the_word_that_was_meant(typed, meant):
    assert suggestion(typed, KNOWN) == f"did you mean {meant!r}?"


@pytest.mark.parametrize(
    "typed",
    [
        *("f64", "bf16", "bfloat16", "float64", "f8", "i16", "u32", "s8", "inout", "gelu", "elu", "prelu", "relu6"),
        *("NCDHW", "gpu", "opengl", "avx", "trilinear", "min_pool", "avg_pool", "y", "up2", ""),
    ],
)
def test_the_name_of_another_thing_gets_the_whole_list(typed):
    assert suggestion(typed, KNOWN) == f"choose from {', '.join(KNOWN)}"


@pytest.mark.parametrize("dtype", ["f64", "f8"])
def test_an_unsupported_dtype_is_not_offered_a_lookalike(dtype):
    with pytest.raises(kw.InputError, match="choose from"):
        kw.Upsample(input=(1, 1, 2, 2), scale=2, dtype=dtype)
