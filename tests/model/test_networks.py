"""Whole networks on both back ends, against ONNX Runtime."""

import pytest

import kernelwright as kw
from kernelwright.model.arena import plan_arena
from kernelwright.model.workload import read_model
from tests.support.models import (
    assert_agree,
    expected,
    lowered,
    networks,
    onnx,
    random_inputs,
    saved,
)

# Few distinct layers, because building is most of these tests' time.
SMALL = {
    "unet": lambda: networks.unet(size=16, width=8, depth=1),
    "segnet": lambda: networks.segnet(size=12, widths=(8, 8), classes=8),
    "fsrcnn": lambda: networks.fsrcnn(size=11, features=12, shrunk=4, maps=2),
    "espcn": lambda: networks.espcn(size=13, width=8),
    "dcgan": lambda: networks.dcgan(batch=2, width=8, doublings=2),
    "mobile_fpn": lambda: networks.mobile_fpn(16, [(24, 16, 3, 1, False), (24, 8, 5, 2, True)], width=8),
}


def check(path, device, shapes=None, tolerance=1e-4, **options):
    model = kw.Runtime(device).load_model(path, shapes, **options)
    inputs = random_inputs(model.inputs)
    assert_agree(model(inputs), expected(path, inputs), tolerance)
    return model


@pytest.mark.parametrize("name", SMALL)
def test_network_agrees_with_onnx_runtime(name, device, tmp_path):
    check(saved(SMALL[name](), tmp_path), device)


@pytest.mark.parametrize("name", SMALL)
def test_network_is_right_in_either_layout(name, tmp_path):
    assert lowered(SMALL[name](), tmp_path).layout == "NHWC"


def test_normalization_keeps_its_digits_beside_a_large_mean_and_its_range_in_f16(tmp_path):
    net = networks.Builder()
    path = saved(net.model(net("InstanceNormalization", net.input((1, 3, 20, 21)), *net.random(2, 3))), tmp_path)
    x = random_inputs({"x": (1, 3, 20, 21)})["x"]
    for dtype, given, tolerance in (("f32", x + 100, 1e-4), ("f16", x * 3000, 3e-3)):
        model = kw.Runtime().load_model(path, dtype=dtype, layout="NCHW")
        assert_agree(model({"x": given}), expected(path, {"x": x}), tolerance)


def test_classifier_agrees_with_onnx_runtime(device, tmp_path):
    net = networks.Builder(20)
    x = net("Flatten", net("GlobalMaxPool", net.input((3, 5, 4, 4))))
    x = net("Gelu", net("Gemm", x, net.random(21, 5, spread=3), net.random(21), transB=1))
    check(saved(net.model(net("Softmax", x)), tmp_path), device)


def test_f16_inside_keeps_the_files_dtype_outside(device, tmp_path):
    model = check(saved(SMALL["dcgan"](), tmp_path), device, tolerance=5e-3, dtype="f16")
    assert {problem.dtype for problem in model.problems if problem.flops} == {"f16"}


@pytest.mark.parametrize("name", SMALL)
def test_arena_of_the_full_size_network_is_near_the_live_peak(name, tmp_path):
    network = read_model(saved(getattr(networks, name)(), tmp_path)).network("NHWC")
    scratch = [problem.outputs[0].nbytes // 7 for problem in network.problems]
    arena = plan_arena(network, scratch, 64)
    sizes = [network.buffers[buffer].nbytes for buffer in arena.buffers] + scratch
    assert arena.peak(sizes) <= arena.stack.offsets(sizes)[1] <= 1.2 * arena.peak(sizes)


@pytest.fixture(scope="module")
def voice():
    hub = pytest.importorskip("huggingface_hub")
    from examples.piper_voice import REPOSITORY, VOICE

    try:
        return hub.hf_hub_download(REPOSITORY, VOICE)
    except OSError as error:
        pytest.skip(f"the Piper voice cannot be downloaded: {error}")


def test_piper_vocoder_agrees_with_onnx_runtime(voice, device, tmp_path):
    from bench.models import vocoder_of

    model = check(saved(vocoder_of(onnx.load(voice)), tmp_path), device, {"latent": (1, 192, 6)})
    assert {problem.op for problem in model.problems} <= {"conv", "conv_transpose", "copy"}
