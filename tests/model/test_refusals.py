"""A model that cannot run is refused at load, with everything that is at fault."""

import random

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from tests.support.models import Builder, networks, onnx, saved

SHAPE = (1, 4, 6, 6)


def refusal(path, shapes=None, **options):
    with pytest.raises(kw.InputError) as raised:
        kw.Runtime().load_model(path, shapes, **options)
    return str(raised.value)


def faulty():
    net = Builder(19)
    x = net("Dropout", net.conv(net.input(SHAPE), 4, 4, 1), 0.5, True)
    x = net("Resize", net.conv(x, 4, 4, 3), "", [1.0, 1, 2, 2], mode="area")
    x = net("Mystery", net("Relu", x, slope=3))
    return net.model(net("Det", net("Tanh", x)))


def test_every_node_at_fault_is_named_and_no_other(tmp_path):
    _, *lines = refusal(saved(faulty(), tmp_path)).splitlines()
    causes = {"dropout1": "training", "resize3": "area", "relu4": "slope", "mystery5": "no such", "det7": "Det"}
    assert len(lines) == len(causes)
    assert all(name in line and cause in line for line, (name, cause) in zip(lines, causes.items(), strict=True))


def test_nodes_with_one_cause_share_a_line_and_consequences_have_none(tmp_path):
    net = Builder(20)
    x = net.input(("batch", 4, 6, 6))
    for block in range(30):
        # Shape arithmetic that folds once the batch is known, and a tensor of a type that has no kernels.
        sizes = net("Concat", net("Gather", net("Shape", x), [0]), [4, 6, 6], axis=0)
        y = net("Reshape", x, net("Where", net("Equal", sizes, -1), 1, sizes))
        mask = net("Cast", net("Identity", net("Cast", x, to=onnx.TensorProto.FLOAT8E5M2)), to=onnx.TensorProto.FLOAT)
        x = net("Add", net("Gelu", x, approximate=f"form{block % 3}"), net("Mul", y, mask))
    path = saved(net.model(x), tmp_path)
    _, mask, form = refusal(path, {"x": SHAPE}).splitlines()
    assert mask == "  30 nodes, such as 'cast6' (Cast): a cast to float8e5m2 is not supported"
    assert form.startswith("  30 nodes, such as 'gelu9' (Gelu): approximate") and "form0" in form
    assert refusal(path).splitlines()[1:] == [mask, form]


def test_partial_model_keeps_the_layers_around_the_faults(tmp_path):
    workload = read_model(saved(faulty(), tmp_path), partial=True)
    assert [problem.name for problem in workload.problems("NCHW")] == ["conv0", "conv2"]
    assert len(workload.skipped) == 6


def test_layer_after_an_unknown_shape_says_how_to_get_it_and_other_nodes_share_a_line(tmp_path):
    net = Builder()
    x = net("Mystery", net.conv(net.input(SHAPE), 4, 4, 1))
    path = saved(net.model(net("Tanh", net("Relu", net.conv(net("Relu", x), 4, 4, 3)))), tmp_path)
    _, layer, others = read_model(path, partial=True).skipped
    assert "'conv3'" in layer and "--shape relu2=" in layer
    assert "'relu2'" in others and "2 more" in others
    assert read_model(path, {"relu2": SHAPE}, partial=True).problems("NCHW")[-1].name == "conv3 + relu4 + tanh5"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda n, x: n("Conv", n("Unsqueeze", x, [2, 3]), n.random(2, 4, 1, 1, 1, 1)), "three spatial axes"),
        (lambda n, x: n("Conv", x, n.random(2, 3, 1, 1)), "weights are"),
        (lambda n, x: n("Conv", x, n.random(2, 4, 1, 1), kernel_shape=[3, 3]), "kernel_shape"),
        (lambda n, x: n("Conv", x, n.random(2, 4, 3, 3), auto_pad="VALID", pads=[1] * 4), "pads"),
        (lambda n, x: n("Resize", x, "", [1.0, 1, -2, 1]), "each scale"),
        (lambda n, x: n("Resize", x, "", [1.0, 1, 2, 2], coordinate_transformation_mode="tf_crop_and_resize"), "roi"),
        (lambda n, x: n("LpPool", x, kernel_shape=[2, 2], p=0), "p must"),
        (lambda n, x: n("Cast", x, to=onnx.TensorProto.STRING), "cast to string"),
        (lambda n, x: n.several("BatchNormalization", 3, x, *n.random(4, 4), training_mode=1)[0], "training"),
        (lambda n, x: n("MatMul", x, n.random(5, 2)), "not valid ONNX"),
        (lambda n, x: n("Gather", x, [0, 1, -5], axis=1), "beyond axis 1"),
        (lambda n, x: n("Gather", x, 4, axis=1), "beyond axis 1"),
        (lambda n, x: n("Add", x, n.random(5)), "Incompatible dimensions"),
        (lambda n, x: n("Add", x, "nowhere"), "'nowhere' is written by no node"),
        (lambda n, x: n("Relu", n("Add", x, "relu1")), "depend on one another"),
    ],
)
def test_node_is_refused_with_its_cause(build, words, tmp_path):
    net = Builder(19)
    with pytest.raises(kw.InputError, match=words):
        read_model(saved(net.model(build(net, net.input(SHAPE))), tmp_path))


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"x": (1, None, 6, 6)}, "the shape (batch, 4, height, 6) in the file, so it cannot have the shape (1, None"),
        ({"X": SHAPE}, "no input 'X'; did you mean 'x'"),
        ({"x": (1, 3, 6, 6)}, "cannot have the shape (1, 3, 6, 6)"),
        ({"x": (4, 6, 6)}, "cannot have the shape (4, 6, 6)"),
        ({"x": (0, 4, 6, 6)}, "at least 1"),
        ({"x": SHAPE, "relu0": (2, 2)}, "'relu0' is no input"),
        (SHAPE, "must be a dict"),
    ],
)
def test_open_dimensions_need_shapes_that_fit_the_file(shapes, words, tmp_path):
    net = Builder()
    assert words in refusal(saved(net.model(net("Relu", net.input(("batch", 4, "height", 6)))), tmp_path), shapes)


def test_old_opset_other_dtypes_and_weights_beyond_f16_are_refused(tmp_path):
    old, large = Builder(6), Builder()
    message = refusal(saved(old.model(old("Add", old.input(SHAPE), "x")), tmp_path))
    assert "opset 6" in message and "version_converter" not in message  # it can change a model's results
    path = saved(large.model(large("Conv", large.input(SHAPE), np.full((1, 4, 1, 1), 1e6))), tmp_path)
    assert "choose from f32, f16" in refusal(path, dtype="u8")
    assert "conv0 are too large for f16" in refusal(path, dtype="f16")


def test_missing_empty_cut_and_foreign_files_are_named(tmp_path):
    whole, path = networks.espcn(8, 4).SerializeToString(), tmp_path / "broken.onnx"
    assert "broken.onnx" in refusal(path)
    for content in (b"", whole[: len(whole) // 2], b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        assert "broken.onnx is damaged" in refusal(path)


def test_weights_may_lie_in_another_file_but_not_be_missing(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(networks.espcn(8, 4), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert read_model(path).problems("NCHW")
    (tmp_path / "weights.bin").unlink()
    assert "weights.bin" in refusal(path)


def test_flipped_bytes_give_a_model_or_an_error_but_no_traceback(tmp_path):
    model = networks.mobile_fpn(8, [(4, 2, 3, 1, False), (4, 2, 3, 2, True)], width=4)
    del model.graph.value_info[:]
    whole, path, rng, refused = model.SerializeToString(), tmp_path / "model.onnx", random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole) // 2)] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            read_model(path).network("NHWC")
        except kw.InputError:
            refused += 1
    assert refused > 50
