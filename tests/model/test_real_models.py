"""Real architectures, as their own libraries export them, and real pretrained files agree with ONNX Runtime."""

import importlib.metadata
import re
import shlex

import numpy as np
import pytest
from PIL import Image, ImageDraw

import kernelwright as kw
from kernelwright.model.workload import read_model
from tests.support.checkout import ROOT
from tests.support.cli import succeed
from tests.support.models import assert_agree, expected, onnx, reference_outputs

for package in ("torch", "transformers", "diffusers", "monai", "onnxscript", "huggingface_hub"):
    pytest.importorskip(package)

from bench import real_models  # noqa: E402
from bench.library_models import EXAMPLES  # noqa: E402
from kernelwright.model.comparison import relative_error  # noqa: E402
from kernelwright.model.onnx_file import with_outputs  # noqa: E402
from kernelwright.model.onnx_runtime import Session  # noqa: E402

WITH_ATTENTION = {"segformer", "depth_anything", "vae_decoder", "diffusion_unet", "ppocr_recognizer"}


def saved(name, path):
    try:
        return real_models.save(name, path, small=True, open_sizes=True)
    except (OSError, importlib.metadata.PackageNotFoundError) as error:
        pytest.skip(f"{name} cannot be had: {error}")


def twice_as_long(name, inputs):
    axis = -1 if name != "piper_voice" else 1
    return {key: x.repeat(2, axis) if x.ndim > 1 and key != "text" else x for key, x in inputs.items()}


@pytest.mark.parametrize("name", [*EXAMPLES, *real_models.PRETRAINED])
def test_a_model_agrees_at_two_sizes(name, opencl, tmp_path, pytestconfig):
    """The pretrained ones have hundreds of kernels, which PoCL builds slowly, so that takes --long."""
    inputs = saved(name, path := tmp_path / "model.onnx")
    for device in ["cpu", *[opencl] * (name in EXAMPLES or pytestconfig.getoption("long") > 1)]:
        model = kw.Runtime(device).load_model(path, layout="NHWC")
        assert ("attention" in {problem.op for problem in model.problems}) == (name in WITH_ATTENTION)
        for given in (inputs, twice_as_long(name, inputs)):
            assert_agree(model(given), expected(path, given), 1e-3)


@pytest.mark.parametrize("name", ["segformer", "rife_block"])
def test_the_file_from_pytorchs_default_exporter_agrees_too(name, tmp_path):
    example = EXAMPLES[name](True)
    path = example.export(tmp_path / "model.onnx", dynamo=True, open_sizes=True)
    inputs = {key: tensor.numpy() for key, tensor in example.inputs.items()}
    assert_agree(reference_outputs(read_model(path).network("NCHW"), inputs), expected(path, inputs), 1e-3)


def test_the_readmes_command_finds_the_text_in_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = re.search(r"^kernelwright (run \S*_det_\S*\.onnx .*)$", (ROOT / "README.md").read_text(), re.MULTILINE)
    _, _, source, _, out, *flags = shlex.split(command[1], comments=True)
    page = Image.new("RGB", (300, 150), "white")
    ImageDraw.Draw(page).text((20, 20), "Transposed convolution", "black", font_size=22)
    page.save(source)
    try:
        succeed("run", real_models.ppocr_file("det"), source, "--out", out, *flags)
    except importlib.metadata.PackageNotFoundError as error:
        pytest.skip(str(error))
    found = np.asarray(Image.open(out)) > 127
    assert found.shape == (150, 300) and found[20:45, 40:240].any(0).all() and not found[60:].any()


def test_kokoro_agrees_on_both_sides_of_its_phases(pytestconfig):
    """It reads the phases of all but silent frequencies, which rounding decides: ONNX Runtime's own waveform changes
    with its optimizations. So both engines get the same phases here, and give the source signal that those come from.
    Its kernels take minutes to build, so without --long it runs on their references."""
    from huggingface_hub import hf_hub_download

    try:
        model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    except OSError as error:
        pytest.skip(f"Kokoro cannot be downloaded: {error}")
    inputs = {"input_ids": np.array([[0, 50, 157, 0]]), "style": np.zeros((1, 256), "f"), "speed": np.full(1, 2, "f")}
    source = next(node.input[0] for node in model.graph.node if node.op_type == "STFT")
    reader = next(node for node in model.graph.node if "noise_convs.0" in node.name)
    spectrum = reader.input[0]
    inputs["spectrum"] = Session(with_outputs(model, [spectrum]))(inputs)[spectrum]
    for node in model.graph.node:
        node.input[:] = ["spectrum" if name == spectrum else name for name in node.input]
    model.graph.input.append(onnx.helper.make_tensor_value_info("spectrum", onnx.TensorProto.FLOAT, [1, 22, None]))
    model = with_outputs(model, ["waveform", source])
    if pytestconfig.getoption("long") > 1:
        results = kw.Runtime().load_model(model, fallback="onnxruntime")(inputs)
    else:
        results = reference_outputs(read_model(model).network("NHWC"), inputs)
    wanted = Session(model)(inputs)
    assert relative_error(results["waveform"], wanted["waveform"]) < 1e-3
    assert relative_error(results[source], wanted[source]) < 2e-2  # sines of phases in the thousands
