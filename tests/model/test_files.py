"""What the ONNX format allows around the operators: functions, subgraphs, sparse and external constants."""

import shutil

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from tests.support.models import expected, lowered, networks, onnx, random_inputs, saved


def parsed(nodes, functions=""):
    head = '<ir_version: 9, opset_import: ["": 17, "local": 1]> graph (float[2, 3] x) => (float[2, 3] y)'
    return onnx.parser.parse_model(f"{head} {{ {nodes} }} {functions}")


@pytest.mark.parametrize("opset", [16, 17])
@pytest.mark.parametrize("call", ["local.leaky", "local.leaky <slope = 0.25>", "local.outer"])
def test_function_keeps_its_default_attributes_and_may_have_another_opset(call, opset, tmp_path):
    head = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    leaky = f"{head} leaky <slope: float = 0.5> (p) => (q) {{ q = LeakyRelu <alpha: float = @slope> (p) }}"
    lowered(parsed(f"y = {call} (x)", f"{leaky} {head} outer (p) => (q) {{ q = local.leaky (p) }}"), tmp_path)


def test_branches_of_two_nodes_may_use_the_same_names(tmp_path):
    def choice(x):
        branch = f"branch () => (float[2, 3] result) <float one = {{1}}> {{ t = Tanh ({x}) result = Sub (t, one) }}"
        return f"If (yes) <then_branch = {branch}, else_branch = {branch}>"

    lowered(parsed(f"yes = Constant <value = bool {{1}}> () a = {choice('x')} y = {choice('a')}"), tmp_path)


def test_loop_over_constants_may_read_those_around_it(tmp_path):
    constants = "n = Constant <value = int64 {2}> () k = Constant <value = float {3}> () go = Cast <to = 9> (n)"
    body = "body (int64 i, bool on, float v) => (bool more, float sum) { more = Identity (on) sum = Add (v, k) }"
    lowered(parsed(f"{constants} w = Loop (n, go, k) <body = {body}> y = Mul (x, w)"), tmp_path)


def test_standard_domain_may_be_spelt_out(tmp_path):
    model = parsed("two = Constant <value_float = 2.0> () w = Neg (two) y = Mul (x, w)")
    for entry in (model.opset_import[0], *model.graph.node):
        entry.domain = "ai.onnx"
    lowered(model, tmp_path)


@pytest.mark.parametrize("listed", [[("", 11), ("", 13)], [("", 13), ("", 11)], [("ai.onnx", 11), ("", 13)]])
def test_highest_version_of_an_opset_that_is_listed_twice_wins(listed, tmp_path):
    net = networks.Builder(13)
    model, inputs = net.model(net("Softmax", net.input((2, 3, 4)), axis=1)), random_inputs({"x": (2, 3, 4)})
    (wanted,) = expected(saved(model, tmp_path), inputs).values()
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in listed)
    (result,) = read_model(saved(model, tmp_path)).network("NCHW").reference([inputs["x"]])
    np.testing.assert_allclose(result, wanted, rtol=1e-5)


def test_data_with_a_second_hard_link_is_to_be_copied_and_is_not_called_damaged(tmp_path):
    first = tmp_path / "first"
    first.mkdir()
    onnx.save(networks.espcn(8, 4), first / "model", save_as_external_data=True, location="data", size_threshold=0)
    (tmp_path / "second").hardlink_to(first / "data")
    with pytest.raises(kw.InputError, match=r"data has a second hard link.*on purpose; copy") as raised:
        read_model(first / "model")
    assert "damaged" not in str(raised.value)
    assert read_model(shutil.copytree(first, tmp_path / "copy") / "model").problems("NCHW")


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_constants_may_be_sparse(indices, tmp_path):
    values, places = onnx.numpy_helper.from_array(np.float32([5, 7]), "w"), np.array(indices)
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(places), [2, 3])
    model = parsed("a = Add (x, w) y = Mul (a, v)")
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["v"], sparse_value=sparse))
    lowered(model, tmp_path)


def test_model_and_its_data_may_be_links_into_one_folder_but_not_into_two(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    onnx.save(networks.espcn(8, 4), snapshot / "model", save_as_external_data=True, location="data", size_threshold=0)
    for name in ("model", "data"):
        (snapshot / name).symlink_to((snapshot / name).rename(blobs / name[::-1]))
    assert read_model(snapshot / "model").problems("NCHW")
    (snapshot / "data").unlink()
    (snapshot / "data").symlink_to((blobs / "atad").rename(tmp_path / "elsewhere"))
    with pytest.raises(kw.InputError, match="symbolic link"):
        read_model(snapshot / "model")


@pytest.mark.parametrize("limit", [None, "1MB"])
def test_model_may_be_given_as_bytes_or_parsed_and_is_not_changed(limit):
    model = parsed("like = CastLike (x, x) y = Relu (like)")
    content, inputs = model.SerializeToString(), random_inputs({"x": (2, 3)})
    for source in (content, bytearray(content), model):
        outputs = kw.Runtime("cpu").load_model(source, memory_limit=limit)(inputs)
        np.testing.assert_array_equal(outputs["y"], np.maximum(inputs["x"], 0))
    assert model.SerializeToString() == content


def test_model_in_memory_is_refused_without_its_content_in_the_message(tmp_path):
    onnx.save(networks.espcn(8, 4), tmp_path / "model", save_as_external_data=True, size_threshold=0)
    for source, message in [
        ((tmp_path / "model").read_bytes(), "^the model keeps its constant .* in another file.*give the model's path"),
        (b"model.onnx", "^the model is damaged, or is not an ONNX file"),
        (parsed("y = local.unknown (x)"), "^cannot load the model[^:]*:\n  node 'y'"),
    ]:
        with pytest.raises(kw.InputError, match=message):
            read_model(source)
    assert read_model(onnx.load(tmp_path / "model")).problems("NCHW")
