"""With a fallback, ONNX Runtime runs the nodes that we cannot, and every model gives its result."""

import warnings

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.fallback import cutting
from tests.support.cli import succeed
from tests.support.graphs import RandomGraph, distance, need
from tests.support.models import Builder, assert_agree, expected, onnx, random_inputs, saved
from tests.support.motifs import MOTIFS

IMAGE = (1, 96, 32, 32)


def load(model, device="cpu", **options):
    return kw.Runtime(device).load_model(model, fallback="onnxruntime", **options)


def engines(model):
    """Who runs each part."""
    rows = ["theirs" if row.variant.algorithm == "onnxruntime" else "ours" for row in model.profile(1)]
    return [row for row, before in zip(rows, [None, *rows], strict=False) if row != before]


def foreign(net, x, op="QuickGelu"):
    return net(op, x, domain="com.microsoft")


def finished(net, *outputs):
    model = net.model(*outputs)
    del model.graph.value_info[:]
    return model


def check(model, inputs, device="cpu", **options):
    loaded = load(model, device, **options)
    assert_agree(loaded(inputs), expected(model.SerializeToString(), inputs))
    return loaded


def sandwich(shape=IMAGE):
    """Two heavy layers with a foreign node between them, and a skip connection and shape arithmetic across it."""
    net = Builder()
    skip = net.conv(net.input(shape), 96, 96, 3)
    x = net.conv(net("Add", foreign(net, skip), skip), 96, 96, 3)
    return finished(net, net("Reshape", x, net("Concat", [1, -1], net("Shape", skip, start=3), axis=0)))


def test_ours_runs_what_it_can_on_both_sides_of_a_foreign_node(device):
    model = check(sandwich(), random_inputs({"x": IMAGE}), device)
    assert engines(model) == ["ours", "theirs", "ours"]
    assert model.inputs == {"x": IMAGE} and list(model.outputs.values()) == [(1, 3072, 32)]
    (row,) = (row for row in model.profile(1) if row.variant.algorithm == "onnxruntime")
    assert row.problem.name == "quickgelu1" and "domain 'com.microsoft'" in row.origin and row.seconds > 0


def test_without_the_option_nothing_falls_back_and_the_refusal_offers_it():
    with pytest.raises(kw.InputError, match=r'fallback="onnxruntime", or --fallback onnxruntime(.|\n)*QuickGelu'):
        kw.Runtime().load_model(sandwich())


def test_sizes_stay_open_across_the_fallback(builds):
    proto = sandwich((1, 96, "height", "width"))
    model, built = load(proto), len(builds)
    assert engines(model) == ["ours", "theirs", "ours"]
    for shape in ((1, 96, 5, 7), (1, 96, 12, 3)):
        inputs = random_inputs({"x": shape})
        with warnings.catch_warnings(action="error"):
            assert_agree(model(inputs), expected(proto.SerializeToString(), inputs))
    assert len(builds) == built


def test_a_part_too_small_to_gain_stays_in_onnx_runtime():
    net = Builder()
    x = foreign(net, net("Relu", foreign(net, net.conv(net.input(IMAGE), 96, 96, 3))))
    model = check(finished(net, net("Neg", x)), random_inputs({"x": IMAGE}))
    assert engines(model) == ["ours", "theirs"] and cutting.TOO_SMALL in model.profile(1)[-1].origin


def test_parallel_branches_share_their_parts():
    net = Builder()
    x = net.input(IMAGE)
    branches = [net.conv(foreign(net, net.conv(x, 96, 96, 3)), 96, 96, 3) for _ in range(3)]
    assert engines(check(finished(net, net("Sum", *branches)), random_inputs({"x": IMAGE}))) == [
        "ours",
        "theirs",
        "ours",
    ]


def test_a_condition_on_the_data_goes_to_the_fallback_with_what_its_branches_read():
    net = Builder()
    x, flag = net.conv(net.input(IMAGE), 96, 96, 3), net.input((), "flag", onnx.TensorProto.BOOL)
    branches = {
        f"{side}_branch": onnx.helper.make_graph(
            [onnx.helper.make_node(op, [x], [side])], side, [], [onnx.helper.make_tensor_value_info(side, 1, None)]
        )
        for side, op in (("then", "Relu"), ("else", "Neg"))
    }
    proto = finished(net, net.conv(net("If", flag, **branches), 96, 96, 3))
    for value in (True, False):
        model = check(proto, random_inputs({"x": IMAGE}) | {"flag": np.array(value)})
    assert engines(model) == ["ours", "theirs", "ours"]


def test_a_call_at_a_shape_that_was_wrongly_taken_for_fixed_is_still_right():
    net = Builder()
    x, length = net.input(IMAGE), net.input((1,), "length", onnx.TensorProto.INT64)
    bounds = net("Concat", [0, 0, 0, 0], [0, 0, 0], length, axis=0)
    proto = finished(net, net.conv(net("Pad", x, bounds, domain="com.microsoft"), 96, 96, 3))
    model, inputs = load(proto), random_inputs({"x": IMAGE}) | {"length": np.array([3])}
    with pytest.warns(UserWarning, match="ONNX Runtime runs a call that kernelwright refuses"):
        assert_agree(model(inputs), expected(proto.SerializeToString(), inputs))
        assert "loaded for (1, 96, 32, 33)" in model.profile(1)[-1].origin


def test_a_part_that_is_refused_when_it_is_built_goes_to_the_fallback():
    net = Builder()
    x = net("Conv", net.input(IMAGE), net.random(96, 96, 3, 3, spread=1e6))
    model = check(finished(net, x), random_inputs({"x": IMAGE}), dtype="f16")
    assert engines(model) == ["theirs"] and "too large for f16" in model.profile(1)[0].origin


def test_arrays_pass_between_the_parts_without_copies(monkeypatch):
    model, seen = load(sandwich()), []
    call = type(model._parts[0]).__call__

    def watched(part, inputs):
        seen.append((inputs, outputs := call(part, inputs)))
        return outputs

    monkeypatch.setattr(type(model._parts[0]), "__call__", watched)
    monkeypatch.setattr(np, "require", lambda *_, **__: pytest.fail("an input was staged"))
    model(random_inputs({"x": IMAGE}))
    (_, first), (theirs_in, theirs_out), (last, _) = seen
    assert theirs_in["conv0"] is first["conv0"] is last["conv0"] and last["quickgelu1"] is theirs_out["quickgelu1"]
    assert not theirs_out["quickgelu1"].flags.owndata  # it is ONNX Runtime's own buffer


def test_out_is_filled_and_bad_calls_are_refused():
    model, inputs = load(sandwich()), random_inputs({"x": IMAGE})
    out = {name: np.empty(shape, np.float32) for name, shape in model.outputs.items()}
    assert_agree(model(inputs, out=out), model(inputs), 0)
    assert_agree(out, model(inputs), 0)
    with pytest.raises(kw.InputError, match="no input 'y'"):
        model({"y": inputs["x"]})
    with pytest.raises(kw.InputError, match="has shape"):
        model({"x": inputs["x"][:, :3]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fallback": "openvino"}, "onnxruntime"),
        ({"dtype": "f8"}, "dtype"),
        ({"layout": "CHW"}, "layout"),
        ({"shapes": {"y": (1,)}}, "no input 'y'"),
        ({"shapes": {"x": (1, 3)}}, "cannot have the shape"),
        ({"memory_limit": "1GB"}, "give only one"),
    ],
)
def test_a_mistake_in_the_options_is_not_hidden(options, message):
    with pytest.raises(kw.InputError, match=message):
        kw.Runtime().load_model(sandwich(), **{"fallback": "onnxruntime"} | options)


def test_what_neither_engine_runs_is_refused():
    net = Builder()
    with pytest.raises(kw.InputError, match=r"ONNX Runtime cannot load it.*Nothing"):
        load(finished(net, foreign(net, net.input((2,)), "Nothing")))
    with pytest.raises(kw.InputError, match="damaged"):
        load(b"no model")


def test_the_commands_run_check_and_tune_the_parts(tmp_path):
    path, tables = saved(sandwich(), tmp_path), ("--tables", tmp_path)
    np.save(tmp_path / "x.npy", random_inputs({"x": IMAGE})["x"])
    succeed("tune", path, "--fallback", "onnxruntime", "--trials", 1, "--only", "conv", *tables)
    run = "run", path, tmp_path / "x.npy", "--out", tmp_path / "y.npz", "--profile"
    rows = succeed(*run, "--fallback", "onnxruntime", *tables).out.splitlines()
    assert [row.split()[-1] for row in rows if " conv " in row] == ["tuned", "tuned"]
    assert any("quickgelu1" in row and "com.microsoft" in row for row in rows)
    succeed("report", "--out", tmp_path / "report.html", *tables)
    assert "quickgelu1" in (tmp_path / "report.html").read_text()
    assert "agrees" in succeed("check", path, "--fallback", "onnxruntime").out


def strewn(net, x):
    need(net.value(x).dtype == np.float32)
    return net.pick(foreign, lambda net, x: foreign(net, x, "Gelu"))(net, x)


@pytest.mark.seeds(12)
def test_random_graphs_with_foreign_nodes_strewn_in(seed, monkeypatch):
    if seed % 4:
        monkeypatch.setattr(cutting, "_PER_CUT", -np.inf)  # or no part would be worth it
    graph = RandomGraph(seed, MOTIFS | {strewn: sum(MOTIFS.values()) / 4}, length=8, open_sizes=seed % 2 == 1)
    results = load(finished(graph, *graph.outputs))(graph.feeds)
    for name in graph.outputs:
        assert results[name].shape == graph.shape(name), str(graph)
        assert distance(results[name], graph.value(name)) <= graph.allowed_error(name), str(graph)
