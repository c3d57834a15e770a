"""The back end's table of ATen operators against eager PyTorch. Each family is one graph, which is quick to trace."""

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.usefixtures("on_references")
SEEDED = torch.Generator().manual_seed(0)
W, B, M = (torch.nn.Parameter(torch.randn(shape, generator=SEEDED)) for shape in [(4, 2, 3, 3), (4,), (4, 4)])


def elementwise(x):
    unary = [torch.abs, torch.atan, torch.ceil, torch.cos, torch.erf, torch.exp, torch.floor, torch.neg, torch.round]
    unary += [torch.sin, torch.tanh, torch.sigmoid, F.mish, F.relu, F.relu6, F.silu, F.gelu, F.selu, F.softplus]
    unary += [F.hardswish, F.hardsigmoid]
    size = x.abs() + 1
    return [
        *(function(x) for function in unary),
        *(size.log(), size.sqrt(), size.rsqrt(), size.reciprocal(), size**1.3, x**2, x / size, 2 - x),
        *(F.gelu(x, approximate="tanh"), F.elu(x, 0.5), F.leaky_relu(x, 0.2), F.prelu(x, B), x.clamp(max=0.3)),
        *(x.clamp_min(0), x.maximum(-x), torch.sub(x, size, alpha=3), torch.where(x > 0.5, x, size), x <= size),
        *(x.masked_fill(torch.logical_not(x < 0), -2), (x >= 0).float()),
    ]


def views(x):
    pieces = [x.flatten(2).transpose(1, 2), x[:, 1:, ::2, -3:], x[:, -1], x[:, 1], x[:, :1].squeeze(1), x[0, 0].t()]
    pieces += [x.permute(0, 2, 3, -3).reshape(-1, 4), x[:, :1, None].expand(-1, 3, 2, -1, -1), *x.unbind(1)[:2]]
    pieces += [*x.split([1, 3], 1), x.chunk(2, 1)[1], x.flip(1, 3), torch.cat([x, -x], 2), torch.stack([x, -x], -1)]
    pieces += [F.pad(x, (1, 2, -1, 0), value=3), F.pad(x, (1, 2, 2, 0), "reflect"), F.pad(x, (1, 0, 0, 2), "replicate")]
    return [piece * 2 for piece in pieces]


def products_and_norms(x):
    rows = torch.stack([x, x.sin()], 1).flatten(3).transpose(2, 3).contiguous()
    mask = rows[:, :, :, :1] + rows[:, :, :, :1].transpose(2, 3)
    return [
        *(F.linear(rows, M, B), rows @ rows.transpose(2, 3), x.softmax(1), x.log_softmax(-1), F.normalize(x)),
        torch.baddbmm(mask[0], rows[0], rows[1].transpose(1, 2), beta=0.5, alpha=2),
        F.scaled_dot_product_attention(rows, rows, -rows, mask, scale=0.3),
        F.scaled_dot_product_attention(rows, rows, -rows, is_causal=True),
        F.scaled_dot_product_attention(rows[0], rows[0], rows[1]),
        *(F.batch_norm(x, B, B.abs(), B, None), F.group_norm(x, 2, B, B), F.layer_norm(rows, [4], None, B)),
        *(x.mean((2, 3)), x.sum(1, keepdim=True), x.amax(-1), x.amin((0, 1)), x.mean(), F.rms_norm(rows, [4], B)),
    ]


def layers(x):
    pooled, indices = F.max_pool2d(x, 2, return_indices=True)
    return [
        *(F.conv2d(x, W, B, 2, (1, 0), 1, 2), F.conv_transpose2d(x, W, B, 2, 1, 1, 2, 2)),
        *(F.conv1d(x.flatten(2), W[:, :, 0], None, dilation=2, groups=2), F.max_unpool2d(-pooled, indices, 2)),
        *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)),
        *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.adaptive_avg_pool2d(x, 1)),
        F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), padding_mode="border", align_corners=False),
    ]


def resizes(x):
    return [
        *(F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        *(F.interpolate(x, (7, 5), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear")),
        *(F.interpolate(x, scale_factor=0.5), F.interpolate(x, scale_factor=1.75, mode="bilinear")),
        F.interpolate(x[:, :, ::2], x.shape[2:], mode="bilinear", align_corners=True),
        F.interpolate(x.flatten(2), scale_factor=3.0, mode="linear"),
    ]


def fixed_sizes_only(x):
    return [
        *(F.instance_norm(x, weight=B), F.adaptive_avg_pool2d(x, (3, 2)), F.max_pool2d(x, 2, return_indices=True)[1]),
        *(F.avg_pool3d(x[None], 2), F.max_pool3d(x[None], 2), F.interpolate(x[None], (3, 4, 5), mode="trilinear")),
    ]


def assert_all_ours(compiled, caplog, function, *inputs):
    fast = compiled(function)
    for x in inputs:
        torch.testing.assert_close(fast(x), function(x), rtol=1e-4, atol=1e-4)
    assert "PyTorch runs" not in caplog.text
    assert compiled.calls == len(inputs)


@pytest.mark.parametrize("family", [elementwise, views, products_and_norms, layers, resizes, fixed_sizes_only])
def test_operators_run_on_kernelwright_and_give_pytorchs_results(compiled, caplog, family):
    assert_all_ours(compiled, caplog, family, torch.randn(2, 4, 6, 8))


@pytest.mark.seeds(1)
def test_operators_take_dynamic_sizes(compiled, caplog, seed):
    """Tracing with symbols is slow, so all families take `--long 4`."""
    family, first = [resizes, layers, views, products_and_norms][seed % 4], torch.randn(2, 4, 6, 8)
    torch._dynamo.maybe_mark_dynamic(first, [0, 2, 3])
    assert_all_ours(compiled, caplog, family, first, torch.randn(3, 4, 10, 12))


def test_forms_that_would_differ_stay_in_pytorch(compiled):
    def function(x):
        pooled, indices = F.max_pool2d(x[..., :6], 2, return_indices=True)
        return [
            *(x.half().float(), x.double().exp(), x.long() + 0.5, x.long() * 3, x.div(2, rounding_mode="floor")),
            *(F.softplus(x, 2), F.avg_pool2d(x, 2, divisor_override=3), F.adaptive_avg_pool2d(x, 5)),
            *(F.interpolate(x, scale_factor=1.1, mode="bilinear"), F.interpolate(x, scale_factor=1.7)),
            *(F.interpolate(x, 3, mode="bilinear", antialias=True), F.interpolate(x[0], 82), x[:0] + 1),
            *(F.max_unpool2d(pooled, indices, 2, output_size=(6, 7)), F.batch_norm(x, None, None, training=True)),
            torch.native_layer_norm(x, [14], None, None, 1e-5)[1],
        ]

    x = torch.randn(2, 4, 6, 14)
    torch.testing.assert_close(compiled(function)(x), function(x))
