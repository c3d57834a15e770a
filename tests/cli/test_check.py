"""`check` says whether a model runs, how right and how fast."""

import re

import numpy as np
import pytest

from kernelwright.cli import check
from kernelwright.model import onnx_runtime
from kernelwright.model.graph import is_convolution
from kernelwright.model.importer.operators import formulas
from kernelwright.model.passes import folding
from kernelwright.model.passes.quantized.convolutions import multiply_bytes
from tests.support.cli import run, succeed
from tests.support.models import Builder, saved
from tests.support.quantized import QuantizedFile


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    for name in ("_TIMING_SECONDS", "_PAUSE_SECONDS"):
        monkeypatch.setattr(check, name, 0)
    monkeypatch.setattr(check, "_TURN_SECONDS", 0.001)


@pytest.fixture
def path(tmp_path):
    net = Builder(18)
    x = net("Relu", net.conv(net.input([1, 3, "height", 8]), 3, 4, 3))
    y = net("Mish", net.conv(x, 4, 4, 1))
    return saved(net.model(net("Tanh", net("Add", x, y))), tmp_path)


def test_it_gives_the_error_and_both_times(path, tmp_path):
    out = succeed("check", path).out
    assert "runs on" in out and "agrees with ONNX Runtime" in out
    assert float(re.search(r"error is (\S+) in", out)[1]) < 1e-5
    assert re.search(r"s in kernelwright, and .*s in ONNX Runtime: [\d.]+× its speed", out)
    np.save(tmp_path / "x.npy", np.ones((1, 3, 5, 8)))
    assert "Inputs: x 1×3×5×8." in succeed("check", path, tmp_path / "x.npy").out


def test_it_finds_a_wrong_node_inside_a_fused_kernel(path, monkeypatch):
    from kernelwright.model.importer.operators import CONVERTERS

    monkeypatch.setitem(CONVERTERS, "Mish", formulas.hard_swish)
    outcome = run("check", path, "--shape", "x=1,3,5,8")
    assert outcome.status == 1 and "differs from ONNX Runtime" in outcome.out
    assert "The first layer that departs is 'mish3' (Mish)" in outcome.out


def test_a_model_that_cannot_run_is_refused_by_cause(tmp_path):
    net = Builder()
    outcome = run("check", saved(net.model(net("Det", net.input([3, 3]))), tmp_path))
    assert outcome.status == 2 and "Det" in outcome.err


def test_without_onnx_runtime_it_gives_our_time_alone(path, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "is_installed", lambda: False)
    outcome = succeed("check", path)
    assert "pip install onnxruntime" in outcome.err and outcome.out.endswith("s in kernelwright.\n")


def test_a_mask_of_next_to_nothing_agrees(tmp_path):
    net = Builder()
    path = saved(net.model(net("Sigmoid", net("Sub", net.input([4, 50]), 16.0))), tmp_path)
    assert "agrees" in succeed("check", path).out


@pytest.fixture
def quantized(tmp_path):
    net = Builder()
    x = net.input([1, 8, 8, 8])
    for _ in range(12):
        x = net.conv(x, 8, 8, 1)
    return QuantizedFile(net.model(x), tmp_path).path


def test_it_finds_a_wrong_layer_that_the_noise_of_roundings_would_hide(quantized, monkeypatch):
    def scaled_wrongly(graph):
        multiply_bytes(graph)
        layer = [node for node in graph.nodes if is_convolution(node)][5]
        layer.operands["scale"] = layer.operands["scale"] * 1.05

    monkeypatch.setattr(folding, "multiply_bytes", scaled_wrongly)
    outcome = run("check", quantized, "--layout", "NHWC")
    assert outcome.status == 1 and "the layer that ends in 'conv5_QuantizeLinear'" in outcome.out
    monkeypatch.setattr(check, "_show_wrong_layer", lambda *_: False)
    assert "agrees with" in succeed("check", quantized, "--layout", "NHWC").out


def test_a_quantized_model_agrees_within_the_noise_of_its_roundings(quantized):
    out = succeed("check", quantized, "--layout", "NHWC").out
    assert float(re.search(r"may move its results by (\S+)\.\n", out)[1]) > 3e-2 and "agrees with" in out
