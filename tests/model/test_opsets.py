"""Every version of every operator that is folded or converted means what it means to ONNX Runtime."""

from contextlib import suppress

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.importer.constant_folding import CHECKED_OPSET, FOLDED
from kernelwright.model.importer.operators import CONVERTERS, EXPANDERS
from kernelwright.model.importer.walk import import_model
from kernelwright.model.onnx_file import FIRST_OPSET
from kernelwright.model.workload import read_model
from kernelwright.ops.dtypes import converted
from tests.support.models import Builder, lowered, onnx, onnxruntime, saved, session
from tests.support.onnx_cases import CASES, floats

helper = onnx.helper


def versions(operators):
    """(operator, opset) for each opset that changed the operator."""
    for op in sorted(operators):
        for opset in range(FIRST_OPSET, CHECKED_OPSET + 1):
            schema = onnx.defs.has(op, opset) and onnx.defs.get_schema(op, opset)
            if schema and not schema.deprecated and opset == max(schema.since_version, FIRST_OPSET):
                yield op, opset


def model_of(node, opset, arrays, live):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[name].dtype), arrays[name].shape)
        for name in live
    ]
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in live]
    graph = helper.make_graph(
        [node], "g", inputs, list(map(helper.make_empty_tensor_value_info, node.output)), constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def onnx_runtime(node, opset, arrays):
    """Where it has no kernel for a version yet, the version before serves."""
    try:
        return session(model_of(node, opset, arrays, arrays).SerializeToString()).run(None, arrays)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        if opset < 11:
            raise
        before, now = (onnx.defs.get_schema(node.op_type, version) for version in (opset - 1, opset))
        assert before.doc == now.doc, "the meaning may have changed"
        return onnx_runtime(node, opset - 1, arrays)


def cases(op, opset):
    """(case, node, its inputs, ONNX Runtime's outputs). The old opsets take fewer types, axes and shapes."""
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    invalid = (errors.Fail, errors.InvalidGraph, errors.InvalidArgument, errors.NotImplemented) if opset < 11 else ()
    for case in CASES[op]:
        if fitted := case.node(onnx.defs.get_schema(op, opset), opset):
            with suppress(*invalid):
                yield case, *fitted, onnx_runtime(fitted[0], opset, fitted[1])


def folded(node, opset, arrays):
    """The node's outputs, which the importer is to compute at load."""
    model = model_of(node, opset, arrays, ())
    for port in model.graph.output:  # a result may be just another name of a constant
        model.graph.node.append(helper.make_node("Identity", [port.name], [port.name + "'"]))
        port.name += "'"
    imported = import_model(model)
    assert all(port.name in imported.graph.constants for port in model.graph.output), imported.faults
    return [imported.graph.constants[port.name] for port in model.graph.output]


def assert_same(results, wanted, case):
    for got, want in zip(results, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), str(case)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=str(case))
        else:
            np.testing.assert_array_equal(got, want, err_msg=str(case))


@pytest.mark.parametrize(("op", "opset"), list(versions({*FOLDED, "If", "Loop"})))
def test_operator_on_constants_agrees_with_onnx_runtime(op, opset):
    schema, given = onnx.defs.get_schema(op, opset), set()
    for case, node, arrays, wanted in cases(op, opset):
        assert_same(folded(node, opset, arrays), wanted, case)
        given |= {*case.named, *(formal.name for formal in schema.inputs[: len(case.inputs)])}
    # Sparse constants have a test of their own, and no operator that is supported reads text.
    untested = {*schema.attributes, *(formal.name for formal in schema.inputs)} - given
    assert given and untested <= {"sparse_value", "value_string", "value_strings"}


@pytest.mark.parametrize(("op", "opset"), list(versions({*CONVERTERS, *FOLDED.intersection(EXPANDERS)})))
def test_operator_on_an_input_agrees_with_onnx_runtime_or_is_refused(op, opset, tmp_path):
    loaded = 0
    for case, node, arrays, wanted in cases(op, opset):
        live = ["in0", "in1"][: 1 + (op == "MaxUnpool")]
        try:
            network = read_model(saved(model_of(node, opset, arrays, live), tmp_path)).network("NHWC")
        except kw.InputError:
            continue
        inputs = [
            converted(arrays[name], network.buffers[i].dtype) for name, i in zip(live, network.inputs, strict=True)
        ]
        results = dict(zip((network.buffers[i].name for i in network.outputs), network.reference(inputs), strict=True))
        assert_same(list(network.as_in_file(results).values()), wanted, case)
        loaded += 1
    assert loaded


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (12, lambda n: n("BatchNormalization", floats(2, 3, 4), *floats(3, 3), np.float32([1, 2, 3]))),
        (12, lambda n: n("LogSoftmax", floats(2, 3, 4), axis=1)),
        (11, lambda n: n("Unsqueeze", floats(2, 4), axes=[2, 0])),
    ],
)
def test_model_folds_constants_by_its_own_opset(opset, build, tmp_path):
    net = Builder(opset)
    lowered(net.model(net("Add", net.input((4,)), build(net))), tmp_path)


@pytest.mark.parametrize("opset", [11, 13, 18, 19, 21])
def test_weights_stored_in_8_bits_are_dequantized_at_load(opset, tmp_path):
    net = Builder(opset)
    weights = net.rng.integers(-128, 128, (3, 4, 3, 3), np.int8)
    per_channel = (
        net("DequantizeLinear", weights, [0.01, 0.02, 0.03], np.int8([0, 3, -9]), axis=0) if opset > 11 else ""
    )
    weights = per_channel or net("DequantizeLinear", weights, 0.01, np.int8(3))
    bias = net("DequantizeLinear", np.int32([100, -200, 300]), 0.001)
    lowered(net.model(net("Conv", net.input((1, 4, 5, 5)), weights, bias)), tmp_path)


def test_operator_or_version_that_was_never_compared_is_refused(tmp_path, monkeypatch):
    net = Builder(13)
    state = net.several("RNN", 2, floats(2, 1, 3), floats(1, 4, 3), floats(1, 4, 4), hidden_size=4, clip=0.1)[1]
    path = saved(net.model(net("Add", net.input((4,)), state), net("Add", "x", net("Softmax", floats(4)))), tmp_path)
    monkeypatch.setattr("kernelwright.model.importer.constant_folding.CHECKED_OPSET", 12)
    with pytest.raises(kw.InputError, match=r"(?s)RNN.*not supported.*Softmax.*opset 13 changed this operator"):
        read_model(path)
