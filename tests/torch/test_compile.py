"""torch.compile with our back end against eager PyTorch."""

import copy
import gc
import os
import subprocess
import sys
import tomllib
import warnings
from importlib.metadata import EntryPoint

import pytest

import kernelwright as kw
from tests.support.checkout import ROOT

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from kernelwright.torch.compiler import backend, parts  # noqa: E402

IMAGE = 2, 16, 24, 20


def block():
    return nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True)).eval()


def assert_alike(fast, original, *inputs):
    got, wanted = fast(*inputs), original(*inputs)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4, check_stride=True)
    return got


@pytest.fixture
def models(monkeypatch):
    """Those that parts have built."""
    built, build = [], parts.Part._build
    monkeypatch.setattr(parts.Part, "_build", lambda *arguments: built.append(build(*arguments)) or built[-1])
    return built


def test_the_entry_point_names_the_back_end():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["torch_dynamo_backends"]
    assert EntryPoint("kernelwright", points["kernelwright"], "").load() is backend.compile_graph


def test_a_channels_last_network_is_one_kernel_with_no_copy(compiled, models):
    net, x = block().to(memory_format=torch.channels_last), torch.randn(IMAGE)
    assert_alike(compiled(net), net, x.to(memory_format=torch.channels_last))
    assert [problem.op for problem in models[0].problems] == ["conv"]
    assert compiled.calls == 1


def test_after_dynamos_second_compile_no_size_builds_a_kernel(compiled, builds):
    fast = compiled(net := block())
    for shape in (IMAGE, (3, 16, 12, 30)):
        assert_alike(fast, net, torch.randn(shape))
    builds.clear()
    for shape in ((2, 16, 5, 7), (4, 16, 33, 9)):
        assert_alike(fast, net, torch.randn(shape))
    assert not builds
    assert compiled.calls == 4


def test_with_dynamic_true_one_model_serves_all_sizes(compiled, on_references, models):
    fast = compiled(net := nn.Sequential(block(), nn.Upsample(scale_factor=2.0), nn.LeakyReLU(0.2)), dynamic=True)
    for shape in (IMAGE, (3, 16, 5, 7)):
        assert_alike(fast, net, torch.randn(shape))
    assert (len(models), compiled.calls) == (1, 2)


def test_a_size_from_outside_a_part_is_passed_in_and_a_refused_call_runs_in_pytorch(compiled, on_references, caplog):
    def function(x, other):
        return F.interpolate(x, other.shape[2:], mode="bilinear")[:, :, 3:].exp()

    x, other = torch.randn(1, 3, 4, 5), torch.randn(1, 1, 6, 7)
    torch._dynamo.mark_dynamic(other, [2, 3])
    fast = compiled(function)
    for each in (other, torch.randn(1, 1, 9, 11)):
        assert_alike(fast, function, x, each)
    assert compiled.calls == 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts.Model, "for_arrays", lambda *_: kw.Runtime("abacus"))
        assert_alike(fast, function, x, other)
    assert "PyTorch runs one call" in caplog.text


def test_changed_weights_are_noticed(compiled, models):
    fast, x = compiled(net := block()), torch.randn(IMAGE)
    changes = [
        lambda: net[0].weight.mul_(2),
        lambda: net[0].weight.data[3, 2, 1].neg_(),
        lambda: net[0].weight.data.copy_(net[0].weight.flip(0)),
        lambda: net[1].running_mean.numpy().fill(0.5),
        lambda: setattr(net[0].bias, "data", torch.randn(16)),
        lambda: net.load_state_dict(block().state_dict()),
        lambda: net.load_state_dict(block().state_dict(), assign=True),
    ]
    for change in [lambda: None, *changes]:
        change()
        for _ in range(2):
            assert_alike(fast, net, x)
    assert (len(models), compiled.calls) == (8, 16)


def test_weights_made_under_inference_mode_may_change(compiled, on_references):
    with torch.inference_mode():
        fast, x = compiled(net := block()), torch.randn(IMAGE)
        assert_alike(fast, net, x)
        net[0].weight.neg_()
        assert_alike(fast, net, x)
    assert compiled.calls == 2


def test_instances_that_share_a_graph_keep_a_model_each_while_they_live(compiled, on_references, monkeypatch):
    seen, model_for = set(), parts.Part.model_for
    monkeypatch.setattr(parts.Part, "model_for", lambda part, weights: seen.add(part) or model_for(part, weights))
    fast, x, nets = compiled(lambda net, x: net(x)), torch.randn(IMAGE), [block(), block()]
    for net in nets * 2:
        torch.testing.assert_close(fast(net, x), net(x), rtol=1e-4, atol=1e-4)
    (part,) = seen
    assert (len(part._packed), compiled.calls) == (2, 4)
    del net, nets[1]
    gc.collect()
    assert len(part._packed) == 1


def test_weights_that_change_at_every_call_are_not_packed_again_and_again(compiled, on_references, models):
    fast, x = compiled(net := block()), torch.randn(IMAGE)
    for _ in range(8):
        net[0].bias.add_(0.1)
        assert_alike(fast, net, x)
    assert len(models) == compiled.calls == 4
    assert_alike(fast, net, x)
    assert compiled.calls == 5


def test_what_we_lack_runs_in_pytorch_between_our_parts(compiled, on_references, caplog):
    net = block()

    def function(x):
        y = net(net(x).cumprod(1) + x.sort(2).values)
        torch._dynamo.graph_break()
        return net(y)

    assert_alike(compiled(function), function, torch.randn(IMAGE))
    assert compiled.calls == 3
    assert "PyTorch runs 1 × aten.sort.default: kernelwright does not take this operator" in caplog.text


def test_a_node_that_the_importer_refuses_stays_in_pytorch(compiled, on_references, caplog):
    def function(x):
        return F.avg_pool2d(x.exp(), 2).sin()

    x = torch.randn(IMAGE)
    torch._dynamo.mark_dynamic(x, 1)
    assert_alike(compiled(function), function, x)
    assert "PyTorch runs 1 × aten.avg_pool2d" in caplog.text
    assert compiled.calls == 2


def test_a_small_part_stays_in_pytorch(compiled, caplog):
    assert_alike(compiled(net := block()), net, torch.randn(1, 16, 2, 2))
    assert not compiled.calls
    assert "too little work" in caplog.text


def test_writes_and_aliases_are_as_in_eager(compiled, on_references):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.block, self.total = block(), nn.Buffer(torch.zeros(16, 1, 1))

        def forward(self, x):
            x[:, :3].relu_()
            y = self.block(x + self.total)
            self.total += y.mean((0, 2, 3))[:, None, None]
            y[:, 0] = 1
            z = y.exp()
            return x[0], z, z.view(2, -1), z.transpose(1, 3), z.clone()

    net, x = Net(), torch.randn(IMAGE)
    twin, own, fast = copy.deepcopy(net), x.clone(), compiled(net)
    for _ in range(2):
        torch.testing.assert_close(got := fast(own), twin(x), rtol=1e-4, atol=1e-4, check_stride=True)
        torch.testing.assert_close((own, net.total), (x, twin.total))
    assert got[0].data_ptr() == own.data_ptr()
    assert got[1].data_ptr() == got[2].data_ptr() == got[3].data_ptr() != got[4].data_ptr()
    assert compiled.calls >= 2


def test_inputs_may_have_any_strides_and_be_float16(compiled):
    fast = compiled(net := block(), dynamic=False)
    assert_alike(fast, net, torch.randn(2, 16, 24, 40)[..., ::2])
    assert_alike(fast, net, torch.randn(2, 16, 1, 20).expand(IMAGE))
    x = torch.randn(IMAGE).half()
    net.half()
    torch.testing.assert_close(fast(x), net(x), rtol=1e-2, atol=1e-2)
    assert compiled.calls == 3


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_runs_in_bf16_and_what_is_float32_does_not(autocast, compiled, on_references, monkeypatch):
    low, high, x = block(), block(), torch.randn(IMAGE)
    wanted = high(low(x))
    x, low = (x, low) if autocast else (x.bfloat16(), low.bfloat16())

    def mixed(x):
        with torch.autocast("cpu", enabled=autocast):
            y = low(x)
        return y, high(y.float())

    networks, model = [], parts.Model
    monkeypatch.setattr(parts, "Model", lambda runtime, network: networks.append(network) or model(runtime, network))
    between, got = compiled(mixed)(x)
    assert compiled.calls == 1 and between.dtype == torch.bfloat16
    dtypes = [problem.dtype for problem in networks[0].problems if problem.op.startswith("conv")]
    assert dtypes == ["bf16"] * (len(dtypes) // 2) + ["f32"] * (len(dtypes) // 2) and dtypes
    torch.testing.assert_close(got, high(between.float()), rtol=1e-4, atol=1e-4)
    assert (got - wanted).norm() <= 1.5 * (mixed(x)[1] - wanted).norm()


@pytest.mark.parametrize(
    "widened",
    [
        lambda x: x.bfloat16().float(),
        lambda x: x - x.bfloat16(),
        lambda x: x.bfloat16().flatten(2).float(),
        lambda x: x.bfloat16().clone().float(),
        lambda x: x.bfloat16()[:, 1:].mT * x[:, 1:].mT,
    ],
)
def test_a_cast_to_bfloat16_rounds_for_readers_in_float32(widened, compiled, on_references):
    x = torch.randn(IMAGE)
    assert torch.equal(compiled(lambda x: widened(x * 2) * 2)(x), widened(x * 2) * 2)
    assert compiled.calls


def test_training_mode_and_random_numbers_are_pytorchs(compiled, on_references):
    net, x = nn.Sequential(block(), nn.Dropout(), block()).train(), torch.randn(IMAGE)
    twin, results = copy.deepcopy(net), []
    for function in (compiled(lambda x: net(x) + torch.rand(20)), lambda x: twin(x) + torch.rand(20)):
        function(x)
        torch.manual_seed(1)
        results.append(function(x))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert net[0][1].num_batches_tracked == 2
    torch.testing.assert_close(net[0][1].running_var, twin[0][1].running_var)
    assert compiled.calls


def test_other_dtypes_and_devices_stay_in_pytorch(compiled, on_references):
    net, x = nn.Sequential(block(), nn.Upsample(scale_factor=2)), torch.randn(IMAGE)
    assert_alike(compiled(net.double()), net, x.double())
    assert compiled(net.to("meta"))(x.double().to("meta")).shape == (2, 16, 48, 40)
    assert not compiled.calls


def test_a_graph_that_needs_gradients_is_left_to_pytorch_with_one_warning(compiled, on_references):
    backend._warn_of_gradients.cache_clear()
    net, x = block(), torch.randn(IMAGE)

    def inference(x):
        with torch.no_grad():
            return net(x)

    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for function in (net, lambda x: 2 * net(x)):
            gradients = [torch.autograd.grad(f(x).sum(), net[0].weight) for f in (compiled(function), function)]
            torch.testing.assert_close(*gradients)
        assert not compiled.calls
        assert_alike(compiled(inference), inference, x)
    assert compiled.calls == 1
    assert sum("need gradients" in str(warning.message) for warning in caught) == 1


def test_kernels_use_pytorchs_number_of_threads(compiled, models):
    fast, x, before = compiled(net := block()), torch.randn(IMAGE), torch.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            assert_alike(fast, net, x)
    finally:
        torch.set_num_threads(before)
    assert [model._device.threads for model in models] == [1, 2]


def test_a_budget_tunes_the_kernels_that_have_no_entry(compiled, models, tmp_path, monkeypatch):
    budgets, tune = [], kw.tune

    def briefly(problems, device, budget, **options):
        budgets.append(budget)
        tune(problems, device, trials=1, **options)

    monkeypatch.setattr("kernelwright.tuner.tune.tune", briefly)
    for _ in range(2):
        torch.compiler.reset()
        assert_alike(compiled(net := block(), options={"budget": 5, "tables": tmp_path}), net, torch.randn(IMAGE))
    assert budgets == [5]
    assert {layer.origin for model in models for layer in model.profile(1)} == {"tuned"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"tabels": "."}}, "no option 'tabels'; did you mean 'tables'"),
        ({"options": {"threads": 0}}, "threads must"),
        ({"options": {"device": "opencl"}}, "device must be 'cpu', 'cuda'"),
        ({"options": {"budget": -1}}, "budget must"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_a_bad_option_is_refused(compiled, arguments, message):
    with pytest.raises(Exception, match=message):
        compiled(torch.relu, **arguments)(torch.ones(2))


def test_a_second_process_needs_no_compiler(compiled):
    compiled(block())(torch.randn(IMAGE))
    program = f"""if True:
        import logging, torch
        from tests.torch.test_compile import assert_alike, backend, block
        logging.basicConfig()
        logging.getLogger("kernelwright.torch").setLevel(logging.INFO)
        torch.set_num_threads({torch.get_num_threads()})
        with torch.no_grad():
            assert_alike(torch.compile(net := block(), backend=backend.compile_graph), net, torch.randn({IMAGE}))
    """
    environment = os.environ | {"PATH": "", "CC": ""}
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "kernelwright runs" in done.stderr
    assert "PyTorch" not in done.stderr


@pytest.mark.parametrize(("name", "library"), [("segformer", "transformers"), ("vae_decoder", "diffusers")])
def test_library_models_run_unchanged_and_wholly_on_kernelwright(compiled, caplog, name, library):
    pytest.importorskip(library)
    from bench.library_models import EXAMPLES

    module, inputs, _ = EXAMPLES[name](True)
    x = next(iter(inputs.values()))
    torch.testing.assert_close(compiled(module)(x), module(x), rtol=1e-3, atol=1e-4)
    assert compiled.calls
    assert "PyTorch runs" not in caplog.text
