"""One model at many sizes."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.network import Network, Step
from kernelwright.model.profiles import Profile
from kernelwright.model.runner import Model
from kernelwright.ops import Tensor
from kernelwright.ops.arrays import Concat, Elementwise
from kernelwright.ops.reduction import Softmax
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.sizes import symbol
from tests.support.models import Builder, assert_agree, expected, onnx, random_inputs, saved

ROWS, COLUMNS = symbol("rows", 16), symbol("columns", 32)
WHOLE = ROWS, COLUMNS, 3


def network():
    """Two inputs that share a symbol, a skip connection, and a softmax whose scratch depends on the size."""
    scale = Elementwise(name="scale", input=WHOLE, others=[(ROWS, 1, 1)], formula=[("mul", "input0", "input1")])
    softmax = Softmax(name="softmax", input=WHOLE, axes=[1])
    join = Concat(name="join", input=WHOLE, axis=1, others=[COLUMNS])
    square = Elementwise(name="square", input=join.output_shape, formula=[("mul", "input0", "input0")])
    shapes = {"x": WHOLE, "gain": (ROWS, 1, 1), "a": WHOLE, "b": WHOLE, "c": join.output_shape, "y": join.output_shape}
    steps = (scale, (0, 1, 2)), (softmax, (2, 3)), (join, (3, 2, 4)), (square, (4, 5))
    return Network(
        "NCHW",
        "f32",
        [Step(problem, {}, buffers) for problem, buffers in steps],
        [Tensor(name, shape, "f32") for name, shape in shapes.items()],
        inputs=[0, 1],
        outputs=[5],
        symbols={"rows": 16, "columns": 32},
        requirements=[Requirement(COLUMNS, ">=", 2, "softmax: the columns")],
    )


def case(rows, columns):
    """The inputs and the output."""
    rng = np.random.default_rng([rows, columns])
    x, gain = (rng.standard_normal(shape, np.float32) for shape in ((rows, columns, 3), (rows, 1, 1)))
    return {"x": x, "gain": gain}, network().at({"rows": rows, "columns": columns}).reference([x, gain])[0]


def check(model, rows, columns):
    inputs, y = case(rows, columns)
    np.testing.assert_allclose(model(inputs)["y"], y, rtol=1e-4, atol=1e-7)


@pytest.fixture
def runtime(device):
    return kw.Runtime(device)


@pytest.fixture
def model(runtime):
    return Model(runtime, network())


def test_every_size_runs_without_another_build(runtime, model, monkeypatch):
    monkeypatch.setattr(runtime, "_load", None)
    assert model.inputs == {"x": (None, None, 3), "gain": (None, 1, 1)} and model.outputs == {"y": (None, None, 3)}
    for size in [(1, 2), (7, 33), (2, 5000), (40, 3), (1, 2), (300, 41), (7, 33), (2, 5000), (40, 3), (1, 2)]:
        check(model, *size)


def test_sizes_that_alternate_are_computed_once(model, monkeypatch):
    sizes = [(9, 40), (2, 7), (5, 5)]
    for size in sizes * 2:
        check(model, *size)
    monkeypatch.setattr(model._sizer, "_program", None)
    for launches in getattr(model._sequence, "_kept", ()):  # OpenCL's kernels keep their arguments too
        monkeypatch.setattr(launches, "resize", None)
    for size in sizes * 2:
        check(model, *size)


def test_a_rising_stream_of_sizes_keeps_one_arena_and_seldom_replaces_it(runtime, model, monkeypatch):
    arenas, empty = [], runtime._device.empty

    def allocate(shape, dtype):
        array = empty(shape, dtype)
        if model._sequence.arena is None and dtype == "u8":
            assert all(arena() is None for arena in arenas)
            arenas.append(weakref.ref(array))
        return array

    monkeypatch.setattr(runtime._device, "empty", allocate)
    for columns in range(200, 400):
        model({"x": np.ones((4, columns, 3), np.float32), "gain": np.ones((4, 1, 1), np.float32)})
    assert 1 < len(arenas) <= 8
    assert model._peak_bytes <= model.arena_bytes <= 1.2 * model._peak_bytes
    assert len(model._sizer._known) < 100


def test_a_refused_size_names_the_rule_and_leaves_the_model_usable(model):
    def call(x, gain):
        return model({"x": np.broadcast_to(np.float32(1), x), "gain": np.broadcast_to(np.float32(1), gain)})

    check(model, 3, 4)
    for x, gain, words in (
        ((3, 1, 3), (3, 1, 1), "softmax: the columns must be at least 2, not 1"),
        ((3, 4, 3), (2, 1, 1), "axis 0 of input 'gain' has length 2, but axis 0 of input 'x' has 3"),
        ((3, 4), (3, 1, 1), r"'x' has shape \(3, 4\), but it must have \(None, None, 3\)"),
        ((3, 4, 2), (3, 1, 1), r"'x' has shape \(3, 4, 2\)"),
        ((3, 0, 3), (3, 1, 1), "at least 1"),
        ((2**15, 2**14, 3), (2**15, 1, 1), "join: the number of elements in a tensor must be at most"),
        ((2**10, 2**40, 3), (2**10, 1, 1), "scale: the number of elements"),
    ):
        with pytest.raises(kw.InputError, match=words):
            call(x, gain)
    with pytest.raises(kw.InputError, match="'x' must be a NumPy array, not list"):
        model({"x": [1.0], "gain": np.ones((3, 1, 1), np.float32)})
    with pytest.raises(kw.InputError, match=r"out \(y\) has shape \(3, 8, 3\), but .* needs \(3, 10, 3\)"):
        model(case(3, 5)[0], out={"y": np.empty((3, 8, 3), np.float32)})
    check(model, 3, 4)
    check(model, 3, 5)


@pytest.mark.parametrize("limit", ["memory", "max_allocation"])
def test_a_size_beyond_the_memory_is_refused(runtime, model, monkeypatch, limit):
    monkeypatch.setattr(runtime._device, limit, 2**20)
    with pytest.raises(kw.DeviceError, match=r"\(100, 300, 3\).* needs .* (join|square) needs the most"):
        check(model, 100, 300)
    assert model.arena_bytes == 0
    check(model, 10, 30)


def test_threads_call_with_different_sizes(model):
    cases = [case(1 + i % 5, 2 + 7 * (i % 12)) for i in range(48)]
    with ThreadPoolExecutor(4) as pool:
        for (_, y), outputs in zip(cases, pool.map(model, [inputs for inputs, _ in cases]), strict=True):
            np.testing.assert_allclose(outputs["y"], y, rtol=1e-4, atol=1e-7)


def test_unawaited_calls_survive_resizes(runtime, model):
    cases = [case(*size) for size in [(3, 4), (60, 90), (3, 4), (200, 300), (60, 90), (5, 2), (3, 4)]]
    given = [{name: runtime.to_device(array) for name, array in inputs.items()} for inputs, _ in cases]
    outs = [{"y": runtime.to_device(np.zeros_like(y))} if i % 2 else None for i, (_, y) in enumerate(cases)]
    results = [model(inputs, out=out)["y"] for inputs, out in zip(given, outs, strict=True)]
    for result, (_, y) in zip(results, cases, strict=True):
        np.testing.assert_allclose(runtime._device.to_host(result), y, rtol=1e-4, atol=1e-7)


def test_a_profile_is_of_the_last_size_or_else_the_typical_one(model):
    assert model.profile(1)[0].problem.input == (16, 32, 3)
    check(model, 5, 6)
    profile = Profile.measure("model", model, 1)
    assert profile.inputs["x"] == profile.layers[0].problem["input"] == [5, 6, 3]
    assert profile.peak_bytes <= profile.arena_bytes < model.arena_bytes
    assert model.problems[0].input == WHOLE


def test_the_first_layer_that_overflows_is_found_at_any_size(model):
    inputs, _ = case(5, 70)
    assert model._first_non_finite(inputs) is None
    for gain, layer in ((1e30, "square"), (3e38, "scale")):
        assert model._first_non_finite(inputs | {"gain": np.full((5, 1, 1), gain, np.float32)}).name == layer


def test_a_file_with_a_skip_connection_runs_at_the_sizes_where_it_meets(runtime, tmp_path, monkeypatch):
    net = Builder()
    x = net.input(("batch", 3, "height", "width"))
    y = net("Add", net.up(net.conv(x, 3, 4, 3, 2), 4, 3, 2, 2), x)
    path = saved(net.model(y), tmp_path)
    model = runtime.load_model(path, {"x": (2, 3, None, None)}, layout="NCHW")
    monkeypatch.setattr(runtime, "_load", None)
    assert model.inputs == {"x": (2, 3, None, None)} and model.outputs == {y: (2, 3, None, None)}
    with pytest.raises(kw.InputError, match=f"{y}.* must be"):
        model(random_inputs({"x": (2, 3, 5, 4)}))
    for size in ((2, 2), (18, 70), (6, 4)):
        inputs = random_inputs({"x": (2, 3, *size)})
        assert_agree(model(inputs), expected(path, inputs))


def test_a_callers_indices_are_checked_against_the_size_of_the_call(tmp_path):
    net, shape = Builder(), (1, 1, 1, "width")
    given = net.input(shape), net.input(shape, "places", onnx.TensorProto.INT64)
    y = net("MaxUnpool", *given, kernel_shape=[2, 2], strides=[2, 2])
    model = kw.Runtime().load_model(saved(net.model(y), tmp_path), layout="NCHW")
    inputs = {"x": np.float32([[[[1, 2, 3]]]]), "places": np.array([[[[0, 9, 5]]]])}
    assert model(inputs)[y].tolist() == [[[[1, 0, 0, 0, 0, 3], [0, 0, 0, 2, 0, 0]]]]
    with pytest.raises(kw.InputError, match=r"index 9 .* out of range"):
        model({name: array[..., :2] for name, array in inputs.items()})
