"""ONNX files on the command line."""

import json

import numpy as np
import pytest

import kernelwright as kw
from tests.support import exported
from tests.support.cli import run, succeed
from tests.support.models import Builder, assert_agree, expected, networks, random_inputs, saved

SHAPE = "--shape", "x=1,4,6,6"


@pytest.fixture
def twins(tmp_path):
    """Two equal layers, with an open size and names that could be taken for markup."""
    net = Builder()
    model = net.model(net("Relu", net.conv(net("Relu", net.conv(net.input((1, 4, "h", "w")), 4, 4, 3)), 4, 4, 3)))
    model.graph.node[0].name = "<b>[red]first"
    model.graph.node[-1].output[0] = model.graph.output[0].name = "file"
    return saved(model, tmp_path)


@pytest.fixture
def partial(tmp_path):
    net = Builder()
    training = net("Dropout", net.conv(net.input((1, 4, 6, 6)), 4, 4, 3), 0.5, True)
    return saved(net.model(net.conv(training, 4, 2, 1)), tmp_path)


def test_run_takes_its_shapes_from_the_files_and_profiles_for_the_report(twins, tmp_path):
    inputs = random_inputs({"x": (1, 4, 6, 6)})
    np.save(tmp_path / "x.npy", np.asfortranarray(inputs["x"], ">f8"))
    for given in (tmp_path / "x.npy", f"x={tmp_path / 'x.npy'}"):
        outcome = succeed("run", twins, given, "--out", tmp_path / "y.npz", "--profile")
        assert_agree(dict(np.load(tmp_path / "y.npz")), expected(twins, inputs))
    assert "<b>[red]first + relu1" in outcome.out and "The arena is" in outcome.out
    succeed("report", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("&lt;b&gt;[red]first") == 1 and "<b>" not in page


def test_run_refuses_bad_files_and_keeps_the_users(twins, tmp_path):
    x, out = tmp_path / "x.npy", tmp_path / "y.npz"
    np.save(x, np.zeros((1, 3, 6, 6), np.float32))
    for arguments, words in (
        ([x, "--out", out], "cannot have the shape (1, 3, 6, 6)"),
        ([x, x, "--out", out], "one file for each"),
        ([f"y={x}", "--out", out], "no input 'y'"),
        ([twins, "--out", out], "not one array"),
        ([tmp_path / "absent.npy", "--out", out], "absent.npy"),
        ([x, "--out", x], "a file of its own"),
        ([x, "--out", out, *SHAPE], "--shape gives"),
    ):
        outcome = run("run", twins, *arguments)
        assert outcome.status == 2 and words in outcome.err
    assert not out.exists() and np.load(x).shape == (1, 3, 6, 6)


def test_tune_measures_both_layouts_and_equal_layers_once(twins):
    outcome = succeed("tune", twins, *SHAPE, "--trials", 1, "--threads", 1)
    model = kw.Runtime(threads=1).load_model(twins, {"x": (1, 4, 6, 6)})
    assert f"in NHWC; it was tuned in {model.layout}" in outcome.out and "The arena is" in outcome.out
    assert {layer.origin for layer in model.profile(1)} == {"tuned"}
    assert len(json.loads(succeed("show", "--json").out)) >= len(set(model.problems)) == len(model.problems) - 1


@pytest.mark.parametrize("command", [["generate", "--target", "c", "--variants", 1], ["export"]])
def test_model_with_operators_that_we_lack_gives_its_other_layers(command, partial, tmp_path):
    outcome = succeed(*command, partial, "--out", tmp_path / "out")
    assert "'dropout1' (Dropout)" in outcome.err
    names = " ".join(str(path.relative_to(tmp_path)) for path in (tmp_path / "out").rglob("*.c"))
    assert "conv0" in names and "conv2" in names and "model.c" not in names


def test_exported_unet_runs_from_c_and_matches(tmp_path):
    path, folder = saved(networks.unet(size=16, width=8, depth=1), tmp_path), tmp_path / "out"
    succeed("export", path, "--no-fallback", "--prefix", "unet", "--out", folder)
    assert "model on the CPU" in exported.make(folder, "all", "check")
    inputs = random_inputs({"x": (1, 3, 16, 16)})
    inputs["x"].tofile(folder / "x.raw")
    example = folder / "build/examples/model", "model.weights", "x.raw", "y.raw"
    exported.succeed(*example, cwd=folder)
    ((name, wanted),) = expected(path, inputs).items()
    assert_agree({name: np.fromfile(folder / "y.raw", np.float32).reshape(wanted.shape)}, {name: wanted})

    weights = (folder / "model.weights").read_bytes()
    for damaged in (weights[:-9], weights[:500] + bytes([weights[500] ^ 1]) + weights[501:]):
        (folder / "model.weights").write_bytes(damaged)
        assert "weights file is missing, damaged" in exported.attempt(*example, cwd=folder).stderr


def test_exported_model_with_a_constant_runs_clean_on_both_back_ends(opencl, tmp_path):
    net = Builder()
    y = net.conv(net("Concat", net.input((1, 3, 5, 6)), net.random(1, 1, 5, 6), axis=1), 4, 2, 3)
    path, folder = saved(net.model(y, net("Mul", y, net.input((6,), "gain"))), tmp_path), tmp_path / "out"
    devices = "--device", "cpu", "--device", opencl
    succeed("export", path, *devices, "--layout", "nchw", "--no-fallback", "--out", folder)
    exported.make(folder, "build/check/model", flags=exported.SANITIZERS)
    output = exported.succeed(folder / "build/check/model", cwd=folder, ASAN_OPTIONS="detect_leaks=0")
    assert output.count("model on the CPU") == output.count("model on OpenCL") == 2
