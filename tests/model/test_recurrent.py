"""RNN, GRU and LSTM agree with ONNX Runtime in every option."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from kernelwright.ops.recurrent import FUNCTIONS, GATES
from tests.support.models import Builder, assert_agree, expected, kernels, onnx, reference_outputs

STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 6
OPTIONS = [
    {},
    {"direction": "reverse", "given": "B sequence_lens"},
    {"direction": "bidirectional", "given": "B sequence_lens initial_h initial_c P"},
    {"given": "B initial_c P", "clip": 0.4, "input_forget": 1},
    {"given": "B initial_h", "linear_before_reset": 1, "clip": 0.4},
    {"activations": "HardSigmoid Softsign Relu", "activation_alpha": [0.3], "activation_beta": [0.4]},
    {"activations": "ScaledTanh Affine Elu", "activation_alpha": [0.9, 0.5, 0.7], "activation_beta": [0.6, 0.1]},
    {"activations": "ThresholdedRelu Softplus LeakyRelu", "activation_alpha": [0.2, 0.1]},
    {"direction": "bidirectional", "activations": "Sigmoid Relu Tanh Softsign Tanh Sigmoid"},
]


def layer(op, *, live="", opens=False, given="", activations="", **attributes):
    """(a Builder that has the node, the node's outputs, the model's inputs). `live` names inputs besides X."""
    net, schema, directions = Builder(), onnx.defs.get_schema(op), 1 + (attributes.get("direction") == "bidirectional")
    units = GATES[op.lower()] * HIDDEN
    arrays = {
        "X": net.random(STEPS, BATCH, FEATURES),
        "W": net.random(directions, units, FEATURES, spread=0.4),
        "R": net.random(directions, units, HIDDEN, spread=0.3),
        "B": net.random(directions, 2 * units, spread=0.3),
        "sequence_lens": np.int32([2, STEPS, 0]),
        "initial_h": net.random(directions, BATCH, HIDDEN),
        "initial_c": net.random(directions, BATCH, HIDDEN),
        "P": net.random(directions, 3 * HIDDEN, spread=0.3),
    }
    names = [formal.name * (formal.name in ["X", "W", "R", *given.split()]) for formal in schema.inputs]
    feeds = {name: arrays[name] for name in names if name in ["X", *live.split()]}
    for name, array in feeds.items():
        shape = [{STEPS: "steps", BATCH: "batch"}.get(size, size) if opens else size for size in array.shape]
        net.input(shape, name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    attributes = {name: value for name, value in attributes.items() if name in schema.attributes}
    if activations:
        attributes["activations"] = activations.split()[: directions * len(FUNCTIONS[op.lower()])]
    inputs = [name if name in ("", *feeds) else arrays[name] for name in names]
    return net, net.several(op, len(schema.outputs), *inputs, hidden_size=HIDDEN, **attributes), feeds


@pytest.mark.parametrize("live", ["", "W R B sequence_lens initial_h initial_c P"], ids=["constant", "computed"])
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: " ".join(options))
@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_layer_agrees_with_onnx_runtime(op, options, live):
    net, outputs, feeds = layer(op, live=live, opens=bool(live), **options)
    model = net.model(*outputs)
    results = reference_outputs(read_model(model).network("NHWC"), feeds)
    assert_agree(results, expected(model.SerializeToString(), feeds))


def test_batch_first_layout_swaps_the_axes_of_the_input_the_states_and_the_outputs():
    """ONNX Runtime lacks this layout."""
    net, outputs, feeds = layer("LSTM", live="initial_h", direction="bidirectional", given="B initial_h")
    y, *last = expected(net.model(*outputs).SerializeToString(), feeds).values()
    feeds, net.inputs = {name: array.swapaxes(0, 1) for name, array in feeds.items()}, []
    for name, array in feeds.items():
        net.input(array.shape, name)
    net.nodes[0].attribute.append(onnx.helper.make_attribute("layout", 1))
    wanted = dict(zip(outputs, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)], strict=True))
    assert_agree(reference_outputs(read_model(net.model(*outputs)).network("NCHW"), feeds), wanted)


def test_layer_as_pytorch_writes_it_is_two_kernels_and_no_copy():
    net, (y, *_), _ = layer("GRU", opens=True, direction="bidirectional", given="B", linear_before_reset=1)
    joined = net("Reshape", net("Transpose", y, perm=[0, 2, 1, 3]), np.int64([0, 0, -1]))
    network = read_model(net.model(joined)).network("NHWC")
    assert len(network.problems) == 2 and kernels(network) == ["conv", "recurrent"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"activations": "Gelu Tanh"}, "each activation"), ({"activations": "Tanh"}, "needs 2 activations")],
)
def test_wrong_activations_are_refused(options, cause):
    net, outputs, _ = layer("GRU", **options)
    with pytest.raises(kw.InputError, match=cause):
        read_model(net.model(*outputs))


def test_one_model_serves_any_length_and_batch(device, monkeypatch):
    """With a launch for each step, whose count then changes from call to call."""
    monkeypatch.setattr("kernelwright.gen.recurrent.opencl.Slices.guesses", lambda *_: [{"stepwise": True}])
    net, outputs, _ = layer("LSTM", opens=True, direction="bidirectional", given="B")
    model = net.model(*outputs)
    loaded = kw.Runtime(device).load_model(model, layout="NHWC")
    for steps, batch in (4, 1), (1, 9), (11, 2), (4, 1):
        feeds = {"X": net.random(steps, batch, FEATURES)}
        assert_agree(loaded(feeds), expected(model.SerializeToString(), feeds))
