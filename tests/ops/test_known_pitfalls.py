"""Cases from other libraries' bug reports, through the one-call functions, on both back ends and in both layouts."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.tuner.check import Case, difference


@pytest.fixture
def run(device, layout):
    """Calls a one-call function in the layout, with NCHW arrays in and out."""
    there, back = ((0, 2, 3, 1), (0, 3, 1, 2)) if layout == "NHWC" else ((0, 1, 2, 3),) * 2

    def call(function, *images, **options):
        y = function(*(image.transpose(there) for image in images), layout=layout, device=device, **options)
        return [part.transpose(back) for part in y] if isinstance(y, tuple) else y.transpose(back)

    return call


def image(rows, dtype=np.float32):
    return np.array(rows, dtype, ndmin=4)


@pytest.mark.parametrize(
    ("shape", "out_channels", "fields", "size", "pads"),
    [
        ((1, 1, 2, 2), 1, {"kernel": 3}, (4, 4), 0),
        ((1, 128, 32, 48), 64, {"kernel": 3, "stride": 2, "padding": "same_upper"}, (64, 96), (0, 0, 1, 1)),
        ((1, 2, 5, 5), 3, {"kernel": 3, "stride": 2, "padding": (1, 1, 2, 2)}, (8, 8), (1, 1, 2, 2)),
        (
            (1, 1, 50, 50),
            3,
            {"kernel": (3, 5), "stride": (2, 1), "padding": (4, 2), "dilation": (3, 1)},
            (97, 50),
            (4, 2),
        ),
        ((1, 1, 2, 2), 1, {"kernel": 3, "padding": "same_upper"}, (2, 2), 1),
        ((1, 3, 28, 28), 6, {"kernel": 3, "stride": 2, "padding": 1, "output_padding": 1}, (56, 56), 1),
        ((1, 2, 2, 1100), 2, {"kernel": 4, "stride": 2, "padding": 1, "dtype": "f16"}, (4, 2200), 1),
        ((1, 3, 32, 32), 64, {"kernel": 3, "padding": 1, "dtype": "i8"}, (32, 32), 1),
        ((1, 256, 6, 6), 256, {"kernel": 4, "stride": 2, "padding": 1, "groups": 256}, (12, 12), 1),
    ],
    ids=[
        "large kernel",
        "same_upper",
        "uneven pads",
        "dilated",
        "same, tiny",
        "output_padding",
        "wide f16",
        "per-channel scales",
        "depthwise",
    ],
)
def test_transposed_convolution_has_the_right_size_and_values(run, shape, out_channels, fields, size, pads):
    explicit = kw.ConvTranspose(input=shape, out_channels=out_channels, **fields | {"padding": pads})
    rng = np.random.default_rng(0)
    inputs, operands = explicit.sample_inputs(rng), explicit.sample_operands(rng)
    y = run(kw.conv_transpose, *inputs, **operands, **{k: v for k, v in fields.items() if k not in ("kernel", "dtype")})
    assert y.shape[2:] == size
    (expected,) = explicit.reference(inputs, explicit.prepare(**operands))
    assert difference(np.ascontiguousarray(y), expected, explicit.tolerance) is None


def test_dilation_and_output_padding_in_one_dimension(run):
    options = {"stride": (1, 2), "padding": (0, 1), "output_padding": (0, 1), "dilation": (1, 2)}
    y = run(kw.conv_transpose, image([1] * 6), weights=image([1] * 3), **options)
    assert y.ravel().tolist() == [0, 2, 0, 3, 0, 3, 0, 3, 0, 3, 0, 2, 0, 1]


def test_an_empty_output_is_an_error(run):
    with pytest.raises(kw.InputError, match="empty"):
        run(kw.conv_transpose, image([[1, 1], [1, 1]]), weights=image([[1, 1], [1, 1]]), stride=2, padding=2)


def test_dilated_pooling_skips_its_padding(run):
    options = {"kernel": (1, 2), "stride": 1, "padding": (0, 1), "dilation": (1, 2), "indices": True}
    y, indices = run(kw.max_pool, image([1, 9, 2, 8, 3, 7, 4, 6, 5]), **options)
    assert y.ravel().tolist() == [9, 2, 9, 3, 8, 4, 7, 5, 6]
    assert indices.ravel().tolist() == [1, 2, 1, 4, 3, 6, 5, 8, 7]


def test_a_window_of_minus_infinity_has_its_first_index(run):
    y, indices = run(kw.max_pool, image([[-np.inf] * 2] * 2), kernel=2, indices=True)
    assert (y.item(), indices.item()) == (-np.inf, 0)


def test_ceil_mode_adds_no_window_of_padding(run):
    y = run(kw.max_pool, image(np.arange(25).reshape(5, 5)), kernel=2, stride=2, padding=1, ceil_mode=True)
    assert y[0, 0].tolist() == [[0, 2, 4], [10, 12, 14], [20, 22, 24]]


def test_unpooling_indices_address_the_given_size(run):
    y = run(kw.max_unpool, image([[5, 6], [7, 8]]), image([[5, 7], [13, 15]], np.int64), kernel=2, size=(5, 5))
    assert y.shape[2:] == (5, 5)
    assert {int(at): y.ravel()[at] for at in np.flatnonzero(y)} == {5: 5, 7: 6, 13: 7, 15: 8}


def test_unpooling_restores_a_size_that_windows_do_not_fill(run):
    x = np.random.default_rng(0).random((1, 3, 10, 10), np.float32)
    y, indices = run(kw.max_pool, x, kernel=3, indices=True)
    np.testing.assert_array_equal(
        run(kw.max_unpool, y, indices, kernel=3, size=(10, 10)), np.where(np.isin(x, y), x, 0)
    )


@pytest.mark.parametrize("index", [2**32 + 3, 4, -1])
def test_an_index_out_of_range_is_an_error_before_it_is_narrowed(run, index):
    with pytest.raises(kw.InputError, match=f"index {index} at .* is out of range"):
        run(kw.max_unpool, image([1]), image([index], np.int64), kernel=2)


def test_batch_to_space_crops_the_far_sides(run):
    case = Case.draw(kw.BatchToSpace(input=(4, 728, 33, 33), block=2, crop=(0, 0, 1, 1)))
    y = run(kw.batch_to_space, *case.inputs, block=2, crop=(0, 0, 1, 1))
    assert y.shape == (1, 728, 65, 65)
    assert np.array_equal(y, case.expected[0])


@pytest.mark.parametrize(("order", "reads"), [("DCR", [0, 3, 6, 9]), ("CRD", [0, 1, 2, 3])])
def test_depth_to_space_orders_its_channels(run, order, reads):
    y = run(kw.depth_to_space, np.arange(12, dtype=np.int32).reshape(1, 12, 1, 1), block=2, order=order)
    assert y[0, 0].ravel().tolist() == reads


def test_nearest_rounds_exact_ties_as_asked(run):
    y = run(kw.upsample, image(range(20)), size=(1, 6), coordinates="half_pixel", rounding="round_prefer_ceil")
    assert y.ravel().tolist() == [1, 5, 8, 11, 15, 18]


def test_a_fractional_scale_sets_the_step(run):
    y = run(kw.upsample, image([range(7)] * 7), scale=1.5, mode="bilinear")
    assert y.shape[2:] == (10, 10)
    np.testing.assert_allclose(y[0, 0, 0], np.clip((np.arange(10) + 0.5) / 1.5 - 0.5, 0, 6), atol=1e-5)


def test_8_bit_bilinear_rounds_to_nearest(run):
    y = run(kw.upsample, image([0, 4], np.uint8), size=(1, 4), mode="bilinear", align_corners=True)
    assert y.ravel().tolist() == [0, 1, 3, 4]


def test_bilinear_clamps_at_the_edges(run):
    y = run(kw.upsample, image([[5, 1], [1, 5]]), size=10, mode="bilinear")
    np.testing.assert_allclose(y[0, 0, 0], [5, 5, 5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1], atol=1e-5)
