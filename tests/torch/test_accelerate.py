"""kernelwright.torch against the layers that it replaces."""

import copy
import pickle
from pathlib import Path

import pytest

import kernelwright as kw

torch = pytest.importorskip("torch")
nn = torch.nn

from kernelwright.torch import accelerate  # noqa: E402

IMAGE, SIGNAL = (2, 8, 5, 6), (2, 8, 9)


def up():
    torch.manual_seed(0)
    return nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1)


def kernel_count(layer):
    return len(layer._kernels.plans)


def assert_alike(original, fast, *inputs, **options):
    with torch.no_grad():
        got, wanted = fast(*inputs, **options), original(*inputs, **options)
    torch.testing.assert_close(got, wanted, rtol=1e-5, atol=1e-5)
    return got


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (up(), IMAGE[1:]),
        (nn.ConvTranspose1d(8, 4, 4, stride=2, padding=1, dilation=2, groups=2, bias=False), SIGNAL),
        (nn.ConvTranspose3d(8, 4, (3, 2, 2), stride=2, padding=(1, 0, 0), output_padding=(1, 0, 0)), (8, 3, 4, 5)),
        (nn.Upsample(scale_factor=1.5, mode="bilinear"), IMAGE),
        (nn.Upsample(scale_factor=1.5, mode="bilinear", recompute_scale_factor=True), IMAGE),
        (nn.Upsample(size=(7, 16), mode="nearest-exact"), IMAGE),
        (nn.Upsample(size=20, mode="linear", align_corners=True), SIGNAL),
        (nn.UpsamplingBilinear2d(scale_factor=2), IMAGE),
        (nn.Upsample(size=(3, 7, 9), mode="trilinear"), (1, *IMAGE)),
        (nn.PixelShuffle(2), (3, *IMAGE)),
    ],
    ids=str,
)
def test_swapped_layer_gives_pytorchs_result(layer, shape):
    fast = accelerate(copy.deepcopy(layer))
    assert_alike(layer, fast, torch.randn(shape))
    assert kernel_count(fast) == 1


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
        self.rest = nn.Sequential(up(), nn.ReLU(inplace=True), nn.PixelShuffle(2), nn.BatchNorm2d(1))
        self.cubic = nn.Upsample(scale_factor=2, mode="bicubic")

    def forward(self, x):
        return self.cubic(self.rest(self.unpool(*self.pool(x), output_size=x.shape)))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_module_keeps_its_state_and_its_memory_format(memory_format):
    original, x = Decoder(), torch.randn(IMAGE).contiguous(memory_format=memory_format)
    fast = accelerate(copy.deepcopy(original), x)
    assert fast.training and type(fast.cubic) is nn.Upsample
    torch.testing.assert_close(fast.state_dict(), original.state_dict())
    assert [kernel_count(layer) for layer in (fast.unpool, fast.rest[0], fast.rest[2])] == [1, 1, 1]
    for module in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert_alike(original.eval(), module.eval(), x)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_kernel_reads_and_writes_the_tensors_own_memory(memory_format):
    x = torch.randn(IMAGE).contiguous(memory_format=memory_format)
    fast = accelerate(up(), x)
    y = assert_alike(up(), fast, x)
    (plan,) = fast._kernels.plans.values()
    assert plan._sequence.pointers[:2] == [x.data_ptr(), y.data_ptr()]
    assert y.is_contiguous(memory_format=memory_format)


def test_a_volume_keeps_its_channels_last():
    layer = nn.ConvTranspose3d(8, 4, 2, stride=2)
    x = torch.randn(2, 8, 3, 4, 5).contiguous(memory_format=torch.channels_last_3d)
    assert assert_alike(layer, accelerate(copy.deepcopy(layer)), x).is_contiguous(memory_format=torch.channels_last_3d)


def test_a_volume_is_unpooled_at_any_size_by_one_kernel():
    fast = accelerate(nn.MaxUnpool3d(2))
    for x in (torch.randn(1, 2, 4, 6, 5), torch.randn(2, 2, 7, 2, 8)):
        assert_alike(nn.MaxUnpool3d(2), fast, *nn.MaxPool3d(2, return_indices=True)(x), output_size=x.shape)
    assert kernel_count(fast) == 1


def test_new_sizes_build_no_kernel_and_pack_no_weights(builds):
    original = Decoder().eval()
    fast = accelerate(copy.deepcopy(original), torch.randn(IMAGE))
    assert len(builds) == 3
    for height in range(2, 9):
        assert_alike(original, fast, torch.randn(1 + height % 3, 8, height, 20 - height))
    assert len(builds) == 3 and kernel_count(fast.rest[0]) == 1


def test_strided_inputs_and_output_size_work():
    assert_alike(up(), accelerate(up()), torch.randn(2, 8, 5, 12)[..., ::2], output_size=(10, 12))


def test_changed_weights_are_packed_again():
    original, x = up(), torch.randn(IMAGE)
    fast = accelerate(up(), x)
    for change in (
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: layer.weight[3, 1, 1, 2].fill_(5),
        lambda layer: setattr(layer, "bias", nn.Parameter(torch.ones(4))),
    ):
        with torch.no_grad():
            change(original), change(fast)
        assert_alike(original, fast, x)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("mode", "change"),
    [
        (torch.inference_mode, lambda layer: layer.weight[3, 1, 1, 1].add_(1)),
        (torch.inference_mode, lambda layer: layer.weight[3, 1].copy_(layer.weight[3, 1].flip(0))),
        (torch.no_grad, lambda layer: layer.weight.data[3, 1, 1, 1].add_(1)),
        (torch.no_grad, lambda layer: layer.weight.detach().numpy()[3, 1, 1, 1:2].fill(5)),
    ],
    ids=["inference mode", "a reordering", "data", "numpy"],
)
def test_a_write_that_pytorch_does_not_record_is_seen(mode, change, memory_format):
    with mode():
        original, x = up(), torch.randn(IMAGE)
        fast = accelerate(up().to(memory_format=memory_format), x)
        change(original), change(fast)
        assert_alike(original, fast, x)


@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
def test_accelerating_a_copy_leaves_a_parametrized_module_alone(norm):
    original, x = getattr(nn.utils.parametrizations, norm)(up()).eval(), torch.randn(IMAGE)
    classes = type(original).__mro__
    fast = accelerate(copy.deepcopy(original))
    assert_alike(original, fast, x)
    assert kernel_count(fast) == 1 and type(original).__mro__ == classes
    assert_alike(original, nn.utils.parametrize.remove_parametrizations(fast, "weight"), x)


def test_the_run_on_the_example_changes_neither_it_nor_the_weights():
    class Merging(nn.Sequential):
        def train(self, mode=True):
            self[1].weight.data += -1 if mode else 1
            return super().train(mode)

    module, x = Merging(nn.ReLU(inplace=True), up()), -torch.ones(IMAGE)
    accelerate(module, x)
    assert (x == -1).all() and torch.equal(module[1].weight, up().weight)


def test_weight_norm_stays_and_can_be_removed():
    original, x = nn.utils.parametrizations.weight_norm(up()), torch.randn(IMAGE)
    fast = accelerate(nn.utils.parametrizations.weight_norm(up()), x)
    (plan,) = fast._kernels.plans.values()
    with torch.inference_mode():
        assert_alike(original, fast, x)
    assert list(fast._kernels.plans.values()) == [plan]
    assert_alike(original, nn.utils.parametrize.remove_parametrizations(fast, "weight"), x)


class Plain(nn.PixelShuffle):
    pass


def test_subclass_is_swapped_unless_it_has_its_own_forward():
    class Own(nn.PixelShuffle):
        def forward(self, x):
            return -super().forward(x)

    original = nn.Sequential(Plain(2), Own(1))
    fast = accelerate(copy.deepcopy(original))
    assert_alike(original, fast, torch.randn(2, 4, 10, 12))
    assert kernel_count(fast[0]) == 1 and type(fast[1]) is Own
    assert type(pickle.loads(pickle.dumps(fast[0]))) is type(fast[0])


def test_a_module_that_release_0_1_pickled_loads():
    module = pickle.loads((Path(__file__).parents[1] / "fixtures/format1/accelerated.pickle").read_bytes())
    assert_alike(nn.PixelShuffle(2), module, torch.randn(2, 4, 10, 12))
    assert kernel_count(module) == 1


def test_forward_works_outside_no_grad_but_backward_is_refused():
    y = accelerate(nn.Sequential(up(), nn.ReLU(inplace=True)))(torch.randn(IMAGE))
    with pytest.raises(kw.Error, match="no gradients"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("layer", "x", "reason"),
    [
        (up().double(), torch.randn(IMAGE).double(), "float64"),
        (nn.PixelShuffle(2), torch.randn(IMAGE).long(), "int64"),
        (nn.ConvTranspose1d(1, 1, 2, stride=5000), torch.randn(1, 1, 2), "too large"),
    ],
)
def test_a_call_that_has_no_kernel_runs_on_pytorch_with_one_warning(layer, x, reason):
    fast = accelerate(copy.deepcopy(layer))
    with pytest.warns(UserWarning, match=reason) as caught:
        for _ in range(2):
            assert_alike(layer, fast, x)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_bfloat16_runs_on_kernelwright_and_so_does_autocast():
    net, x = nn.Sequential(up(), nn.PixelShuffle(2)), torch.randn(IMAGE)
    fast = accelerate(copy.deepcopy(net))
    with torch.no_grad():
        with torch.autocast("cpu"):
            torch.testing.assert_close(fast(x), net(x), rtol=2e-2, atol=2e-2)
        torch.testing.assert_close(fast.bfloat16()(x.bfloat16()), net.bfloat16()(x.bfloat16()), rtol=2e-2, atol=2e-2)
    assert [problem.dtype for layer in fast for problem in layer._kernels.plans] == ["bf16"] * 2


def test_it_says_when_nothing_is_swapped_and_why():
    module = nn.Sequential(nn.Upsample(scale_factor=2, mode="area"), nn.Upsample(scale_factor=2, mode="bicubic"))
    with pytest.warns(UserWarning, match=r"swapped no layer.* Upsample \(mode area\), 1 × Upsample \(mode bicubic\)"):
        accelerate(module, torch.randn(IMAGE), budget=1)
    assert {type(layer) for layer in module} == {nn.Upsample}


def test_it_says_when_no_swapped_layer_serves_the_example():
    with pytest.warns(UserWarning) as caught:
        accelerate(nn.Upsample(scale_factor=2), torch.randn(IMAGE).double(), budget=1)
    assert "no layer of TunedUpsample ran on kernelwright" in str(caught[-1].message)


def test_wrong_arguments_are_refused_at_the_call():
    indices = torch.full((1, 1, 1, 1), 2**32 + 3)
    for layer, inputs, text in (
        (up(), [torch.randn(2, 3, 5, 6)], "takes 8 channels"),
        (nn.MaxUnpool2d(2), [torch.ones(1, 1, 1, 1), indices], "out of range"),
    ):
        with pytest.raises(kw.InputError, match=text):
            accelerate(layer)(*inputs)


def test_an_empty_batch_gives_an_empty_result():
    for original, shape in ((up(), IMAGE), (nn.ConvTranspose1d(8, 4, 3, 2), SIGNAL), (nn.PixelShuffle(2), IMAGE)):
        assert_alike(original, accelerate(copy.deepcopy(original)), torch.empty(0, *shape[1:]))


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused():
    with pytest.raises(kw.InputError, match="cannot be traced"):
        torch.jit.trace(accelerate(up()), torch.randn(IMAGE))


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_goes_round_a_swapped_layer():
    original = nn.Sequential(up(), nn.ReLU())
    fast = accelerate(copy.deepcopy(original))
    compiled = torch.compile(fast, backend="eager")
    for _ in range(2):
        assert_alike(original, compiled, torch.randn(IMAGE))
    assert kernel_count(fast[0]) == 1


def test_budget_tunes_for_the_example(tmp_path):
    with pytest.raises(kw.InputError, match="example"):
        accelerate(up(), budget=1)
    fast = accelerate(nn.PixelShuffle(2), torch.randn(2, 4, 10, 12), budget=1, tables=tmp_path)
    assert [plan.origin for plan in fast._kernels.plans.values()] == ["tuned"]
    for width in (3, 12, 5):
        assert_alike(nn.PixelShuffle(2), fast, torch.randn(2, 4, 10, width))
    assert [plan.problem.has_open_sizes for plan in fast._kernels.plans.values()] == [False, True]
