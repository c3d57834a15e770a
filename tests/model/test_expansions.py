"""Nodes that are written as others: sequences, loops, function bodies, transforms, and outdated versions."""

import io
import warnings

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from tests.support.models import Builder, assert_agree, expected, onnx, random_inputs, reference_outputs

parse_graph = onnx.parser.parse_graph


def agree(model, *shapes):
    """One network, by its references, gives ONNX Runtime's results for an `x` of each shape."""
    network = read_model(model).network("NHWC")
    for shape in shapes:
        inputs = random_inputs({"x": shape})
        assert_agree(reference_outputs(network, inputs), expected(model.SerializeToString(), inputs))
    return network


def built(build, shape, opset=19):
    net = Builder(opset)
    results = build(net, net.input(shape))
    return net.model(*([results] if isinstance(results, str) else results))


def _size(net, x, axis):
    return net("Gather", net("Shape", x), axis)


def _chunks(net, x):
    """`chunk(3, -1)`, whose parts' length follows the open size."""
    parts = net("SplitToSequence", x, net("Div", net("Add", _size(net, x, 2), 2), 3), axis=-1)
    return [net("SequenceAt", parts, position) for position in (0, -1)]


def _edited(net, x):
    parts = net("SequenceInsert", net("SequenceEmpty"), net("Neg", x))
    parts = net("SequenceInsert", net("SequenceInsert", parts, x, -1), net("Abs", x), 1)
    parts = net("SequenceErase", net("Identity", parts), 0)
    return net("ConcatFromSequence", parts, axis=-1, new_axis=1)


def _last_by_length(net, x):
    parts = net("SplitToSequence", x, [1, 0, 3], axis=1)
    return net("SequenceAt", parts, net("Sub", net("SequenceLength", parts), 1))


def _mapped(net, x):
    body = parse_graph("body (float[] part, float[] whole) => (float[] y) { y = Sub (whole, part) }")
    return net("ConcatFromSequence", net("SequenceMap", net("SplitToSequence", x, axis=1), x, body=body), axis=1)


def _optional(net, x):
    absent = net("Optional", type=onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    present = net("Optional", net("Neg", x))
    flags = [net("CastLike", net("OptionalHasElement", each), x) for each in (absent, present)]
    return net("Add", net("OptionalGetElement", present), net("Sub", *flags))


def _counted_loop(net, x):
    body = """body (int64 i, bool on, float[] v) => (bool more, float[] w, float[] each) <float one = {1}> {
        more = Identity (on) step = Cast <to = 1> (i) t = Tanh (v) u = Add (t, step) w = Mul (u, x) each = Sub (w, one)
    }"""
    return net.several("Loop", 2, _size(net, x, 1), "", x, body=parse_graph(body))


def _while_loop(net, x):
    """How TorchScript collects results in a list."""
    body = """body (int64 i, bool on, seq(float[]) given) => (bool more, seq(float[]) longer) <int64 two = {2}> {
        more = Less (i, two) row = Gather <axis = 1> (x, i) longer = SequenceInsert (given, row)
    }"""
    rows = net("Loop", 2**63 - 1, True, net("SequenceEmpty"), body=parse_graph(body))
    return net("ConcatFromSequence", rows, axis=0, new_axis=1)


def _scan(net, x):
    body = "body (float[] s, float[] a) => (float[] t, float[] y) { m = Tanh (s) t = Add (m, a) y = Neg (t) }"
    sides = {"scan_input_axes": [-2], "scan_input_directions": [1], "scan_output_axes": [-1]}
    state = net("Gather", x, 0, axis=1)
    return net.several(
        "Scan", 2, state, x, body=parse_graph(body), num_scan_inputs=1, scan_output_directions=[1], **sides
    )


def _rolled_by_nothing(net, x):
    front, back = net("Slice", x, [4], [9], [1]), net("Slice", x, [0], [4], [1])
    return net("Concat", net("Relu", net("Transpose", front, perm=[0, 1, 2])), back, axis=1)


def _assigned_to_nothing(net, x):
    """`x[:, :, -4:-0] = 1`, as in the masks of a Swin transformer whose windows are not shifted."""
    places = net("Slice", net("Range", 0, _size(net, x, 2), 1), [-4], [0])
    updates = net("Expand", 1.0, net("Shape", net("Transpose", net("Slice", x, [-4], [0], [2]))))
    return net("ScatterND", net("Transpose", x), net("Reshape", places, [-1, 1]), updates)


def _folded(net, x):
    image = net("Concat", [3], net("Mul", net("Shape", x, start=2), 2), axis=0)
    return net("Col2Im", x, image, [2, 2], strides=[2, 2], dilations=[1, 3], pads=[0, 1, 0, 1])


def _resized_unless_it_fits(net, x):
    """How vision transformers fit their position embedding to the image."""
    table, length = net.constant(net.random(1, 4, 9)), net("Shape", x, start=2)
    resized = f'y = Resize <mode = "linear", axes = [2]> ({table}, , , {length}) z = Neg (y)'
    branches = {"then_branch": f"z = Identity ({table})", "else_branch": resized}
    branches = {name: parse_graph(f"branch () => (float[] z) {{ {nodes} }}") for name, nodes in branches.items()}
    return net("Add", x, net("If", net("Equal", length, [9]), **branches))


def _squeezed_if_it_can_be(net, x, axis=2):
    squeezed = parse_graph(f"branch () => (float[] y) <int64[1] axes = {{{axis}}}> {{ y = Squeeze (x, axes) }}")
    kept = parse_graph("branch () => (float[] y) { y = Identity (x) }")
    return net("Relu", net("If", net("Equal", _size(net, x, axis), 1), then_branch=squeezed, else_branch=kept))


@pytest.mark.parametrize(
    "build",
    [
        _chunks,
        _edited,
        _last_by_length,
        _mapped,
        _optional,
        _counted_loop,
        _while_loop,
        _scan,
        _rolled_by_nothing,
        _folded,
        _assigned_to_nothing,
        _resized_unless_it_fits,
        _squeezed_if_it_can_be,
        lambda n, x: n("SequenceAt", n("SplitToSequence", x, axis=1, keepdims=0), 2),
        lambda n, x: n("SequenceAt", n("SplitToSequence", x, 3, axis=1), 1),
        lambda n, x: n("ConcatFromSequence", n("SequenceConstruct", x, n("Neg", x)), axis=2),
        lambda n, x: n("CenterCropPad", x, [10, 3], axes=[2, 1]),
        lambda n, x: n("LpNormalization", n("Relu", x), axis=1),
        lambda n, x: n("ReverseSequence", n("Transpose", x, perm=[2, 1, 0]), [3, 1, 9, 0]),
        lambda n, x: n("STFT", n("Flatten", x), 3, "", 8, onesided=0),
        lambda n, x: n("MeanVarianceNormalization", x, axes=[0, 2]),
        lambda n, x: n("LRN", n("Unsqueeze", x, [2]), size=3, alpha=0.5, beta=0.5),
        lambda n, x: n("DFT", n("Unsqueeze", x, [3]), axis=1),
        lambda n, x: n("STFT", n("Reshape", x, [0, -1, 1]), 4, n("HannWindow", 6), 6),
        lambda n, x: n("InstanceNormalization", x, *[n("ReduceMean", x, [0, 2], keepdims=0)] * 2),
    ],
)
def test_expansion_agrees_with_onnx_runtime_at_open_sizes(build):
    agree(built(build, ("batch", 4, "length")), (1, 4, 9), (2, 4, 14))


@pytest.mark.parametrize(("length", "bins"), [(None, 5), (7, 4), (8, 7), (12, 4)])
def test_inverse_of_a_real_transform_agrees_with_numpy(length, bins):
    model = built(lambda n, x: n("DFT", x, length or "", 1, inverse=1, onesided=1), (2, bins, 2), 20)
    inputs = random_inputs({"x": (2, bins, 2)})
    (result,) = reference_outputs(read_model(model).network("NCHW"), inputs).values()
    np.testing.assert_allclose(result[..., 0], np.fft.irfft(inputs["x"] @ [1, 1j], length), atol=1e-6)


def test_squeeze_that_depends_on_an_open_size_never_changes_the_rank_unnoticed():
    network = read_model(built(_squeezed_if_it_can_be, (2, 4, "length"))).network("NCHW")
    with pytest.raises(kw.InputError, match=r"If.*would squeeze"):
        network.at({"length": 1})
    with pytest.raises(kw.InputError, match=r"If.*its condition.*fix axis 0"):
        read_model(built(lambda n, x: _squeezed_if_it_can_be(n, x, 0), ("batch", 4, 5)))


def test_permutation_may_count_axes_from_the_end():
    """PyTorch writes that for `movedim`."""
    model, inputs = built(lambda n, x: n("Transpose", x, perm=[0, -1, 1]), (2, 3, 4)), random_inputs({"x": (2, 3, 4)})
    (result,) = reference_outputs(read_model(model).network("NCHW"), inputs).values()
    np.testing.assert_array_equal(result, inputs["x"].swapaxes(1, 2))


def _torch_patterns(torch):
    """Functions of an image that the exporter writes as many nodes."""
    functional = torch.nn.functional

    def assigned(x):
        y = torch.zeros_like(x)
        y[:, 1:3, 1:-1, ::2] = x[:, :2, 1:-1, ::2]
        return y

    return [
        assigned,
        lambda x: torch.cat([functional.pad(x, (1, 2, 2, 1), mode) for mode in ("reflect", "replicate", "circular")]),
        lambda x: torch.roll(x, (-2, 3), (2, 3)) + torch.roll(x, 0, 1),
        lambda x: functional.unfold(x, 3, padding=1, stride=2),
        lambda x: x.repeat_interleave(2, 1).repeat_interleave(3, 3),
        lambda x: functional.pixel_unshuffle(x, 2),
        lambda x: torch.stack([*x.unbind(1)[::-1], x.chunk(4, 1)[2][:, 0]], -1),
        lambda x: torch.stft(x.flatten(1), 16, 4, window=torch.hann_window(16), return_complex=False),
    ]


@pytest.mark.parametrize("opset", [13, 18])
def test_what_pytorch_spells_out_agrees_with_onnx_runtime_at_open_sizes(opset):
    torch = pytest.importorskip("torch")
    patterns, file = _torch_patterns(torch)[: None if opset > 16 else -1], io.BytesIO()

    class Patterns(torch.nn.Module):
        def forward(self, x):
            return [pattern(x) for pattern in patterns]

    ports = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 2: "height", 3: "width"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Patterns(), (torch.zeros(2, 4, 8, 12),), file, dynamo=False, opset_version=opset, **ports)
    agree(onnx.load_from_string(file.getvalue()), (2, 4, 8, 12), (1, 4, 6, 10))


def test_style_transfer_of_opset_9_with_weights_among_its_inputs():
    net = Builder(9)
    x = net("Pad", net.input((1, 3, "height", "width")), mode="reflect", pads=[0, 0, 1, 1, 0, 0, 1, 1])
    x = net("Relu", net("InstanceNormalization", net("Conv", x, net.random(4, 3, 3, 3)), *net.random(2, 4)))
    sides = net("Cast", net("Slice", net("Shape", x), starts=[2], ends=[4], axes=[0]), to=onnx.TensorProto.FLOAT)
    scales = net("Concat", [1.0, 1.0], net("Div", net("Floor", net("Mul", sides, 2.0)), sides), axis=0)
    model = net.model(net("Clip", net("Slice", net("Upsample", x, scales), starts=[1], ends=[-1], axes=[3]), max=1.0))
    model.ir_version = 3
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in model.graph.initializer
    )
    assert len(agree(model, (1, 3, 6, 7), (1, 3, 9, 4)).inputs) == 1


@pytest.mark.parametrize("live", [False, True])
def test_group_norm_of_opset_18_scales_each_group(live):
    def model(opset, repeats):
        net = Builder(opset)
        x, data, parameters = net.input((2, 6, 5)), net.random(2, 6, 5), net.random(2, 3).repeat(repeats, 1)
        return net.model(net("Add", x, net("GroupNormalization", x if live else data, *parameters, num_groups=3)))

    inputs = random_inputs({"x": (2, 6, 5)})
    results = reference_outputs(read_model(model(18, 1)).network("NHWC"), inputs)
    assert_agree(results, expected(model(21, 2).SerializeToString(), inputs))


def _loop(net, x, trips, condition):
    body = f"body (int64 i, bool on, float[] v) => (bool more, float[] w) {{ w = Tanh (v) {condition} }}"
    return net("Loop", trips, True, x, body=parse_graph(body))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda n, x: n("SplitToSequence", x), "output .* is a sequence"),
        (lambda n, x: n("SequenceAt", n("SplitToSequence", x), 2), "position 2 is outside its sequence of 2"),
        (lambda n, x: n("SequenceAt", n("SplitToSequence", x, axis=1), 0), "cannot be open.*fix axis 1 of 'x'"),
        (lambda n, x: n("ConcatFromSequence", n("SequenceEmpty"), axis=0), "its sequence is empty"),
        (lambda n, x: _loop(n, x, _size(n, x, 1), "more = Identity (on)"), "trip count.*fix axis 1 of 'x'"),
        (lambda n, x: _loop(n, x, "", "more = Identity (on)"), "too long to unroll"),
        (lambda n, x: _loop(n, x, 3, "s = ReduceSum (w) more = Cast <to = 9> (s)"), "must be known at load"),
        (lambda n, x: _loop(n, x, 3, "d = Det (w) more = Cast <to = 9> (d)"), "the Det inside it: .* not supported"),
        (lambda n, x: n("DFT", x, axis=1), "axis that it transforms cannot be open"),
        (lambda n, x: n("DFT", x, 5000, axis=0), "from 1 to 4096 points"),
        (lambda n, x: n("ReduceSum", n("Slice", x, [0], [0]), [0]), "of an empty tensor"),
    ],
)
def test_what_cannot_be_expanded_is_refused_with_its_cause(build, words, monkeypatch):
    monkeypatch.setattr("kernelwright.model.importer.operators.control.MAX_NODES", 20)
    with pytest.raises(kw.InputError, match=words) as raised:
        read_model(built(build, (2, "length", 2)))
    assert len(str(raised.value).splitlines()) == 2
