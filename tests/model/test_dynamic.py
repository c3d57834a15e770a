"""Sizes that are used as data, sizes that are read from the data, and random numbers."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.backends.cpu import host
from kernelwright.gen.export.project import write_project
from kernelwright.gen.target import PROFILES
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from kernelwright.ops.generators import RandomBits
from tests.support import cli
from tests.support.exported import SANITIZERS, attempt, make, require_opencl_for_c, succeed, untuned
from tests.support.models import Builder, assert_agree, expected, onnx, random_inputs, reference_outputs, saved

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


def size(net, x, axis, to=INT64):
    return net("Cast", net("Gather", net("Shape", x), axis), to=to)


def live(net, x, *values):
    """These integers, as a tensor that depends on the data."""
    return net("Add", net("Cast", net("IsNaN", net("ReduceSum", x, keepdims=0)), to=INT64), list(values))


def square(net, x):
    side = net("Unsqueeze", net("Cast", net("Pow", net("Cast", net("Size", x), to=FLOAT), 0.5), to=INT64), [0])
    return net("Reshape", x, net("Concat", [1], side, side, axis=0))


def masked(net, x):
    """x[mask] = 2 * x[mask], as PyTorch writes it."""
    mask = net("Greater", x, 0.0)
    taken = net("GatherND", x, net("Transpose", net("NonZero", mask)))
    return net("ScatterND", x, net("Transpose", net("NonZero", mask)), net("Mul", taken, 2.0))


def selected(net, x):
    return net("Compress", x, net("Greater", net("ReduceMax", x, axes=[1], keepdims=0), 1.0), axis=0)


AS_DATA = {
    "scale": lambda net, x: net("Div", x, net("Sqrt", size(net, x, 1, FLOAT))),
    "centre": lambda net, x: net("Sub", x, net("Div", net("Sub", size(net, x, 0, FLOAT), 1.0), 2.0)),
    "small factors": lambda net, x: net("Mul", x, net("Mul", net("Mul", size(net, x, 0, FLOAT), 1.234567e-7), 3.3e-9)),
    "shape": lambda net, x: net("Shape", x),
    "condition": lambda net, x: net("Where", net("Less", size(net, x, 0), 5), x, net("Neg", x)),
    "range": lambda net, x: net("Range", 0, size(net, x, 0), 1),
    "falling range": lambda net, x: net("Range", size(net, x, 1), -3, -2),
    "float range": lambda net, x: net("Range", 0.5, size(net, x, 1, FLOAT), 0.25),
    "mask": lambda net, x: net(
        "ConstantOfShape", net("Shape", x), value=onnx.numpy_helper.from_array(np.ones(1, bool))
    ),
    "eye": lambda net, x: net("EyeLike", x, k=1),
}
FROM_DATA = {
    "square root": square,
    "reshape": lambda net, x: net("Reshape", x, live(net, x, 0, -1, 1)),
    "slice": lambda net, x: net("Slice", x, live(net, x, -3), live(net, x, 2**63 - 1), [0]),
    "empty slice": lambda net, x: net("Exp", net("Slice", x, live(net, x, 3), live(net, x, 2), [0])),
    "pad": lambda net, x: net("Pad", x, live(net, x, 1, 0, -1, 2)),
    "tile": lambda net, x: net("Tile", x, live(net, x, 2, 1)),
    "expand": lambda net, x: net("Expand", x, live(net, x, 2, 1, 1)),
    "resize": lambda net, x: net(
        "Resize", net("Unsqueeze", x, [0, 1]), "", "", net("Concat", [1, 1], live(net, x, 7, 11), axis=0), mode="linear"
    ),
    "range": lambda net, x: net("Range", *(net("Squeeze", live(net, x, n)) for n in (10, -3, -4))),
    "float range": lambda net, x: net("Range", 0.0, net("ReduceMax", x, keepdims=0), 0.3),
    "non-zero": lambda net, x: net("NonZero", net("Relu", x)),
    "masked": masked,
    "compress": selected,
    "join": lambda net, x: net("Concat", selected(net, x), x, axis=0),
    "twice": lambda net, x: net("NonZero", net("Relu", selected(net, x))),
}


def built(folder, *makers, shape=("n", "m")):
    net = Builder()
    x = net.input(shape)
    return saved(net.model(*(maker(net, x) for maker in makers)), folder)


def feeds():
    """A mask of these selects a part, nothing and everything."""
    for shape, shift in (((4, 9), 0), ((9, 4), -9), ((25, 16), 9), ((4, 9), 0.5)):
        yield {"x": random_inputs({"x": shape})["x"] + np.float32(shift)}


def as_floats(outputs):
    return {name: np.asarray(y, np.float64) for name, y in outputs.items()}


@pytest.mark.parametrize(("cases", "name"), [(cases, name) for cases in (AS_DATA, FROM_DATA) for name in cases])
def test_the_references_agree_with_onnx_runtime(cases, name, tmp_path):
    path = built(tmp_path, cases[name])
    network = read_model(path).network("NCHW")
    assert bool(network.readouts) == (cases is FROM_DATA)
    for inputs in feeds():
        assert_agree(as_floats(reference_outputs(network, inputs)), as_floats(expected(path, inputs)))


def test_a_size_beyond_the_range_of_f16_is_divided_by_in_f32(tmp_path):
    path = built(tmp_path, lambda net, x: net("Div", x, net("Sqrt", net("Cast", net("Size", x), to=FLOAT))))
    inputs = random_inputs({"x": (300, 400)})
    assert_agree(reference_outputs(read_model(path, dtype="f16").network("NCHW"), inputs), expected(path, inputs), 2e-3)


def test_masks_that_are_known_together_share_one_wait(tmp_path):
    network = read_model(built(tmp_path, masked, masked, selected)).network("NCHW")
    assert len(network.readouts) == len(network.stages()) == 2


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    return built(tmp_path_factory.mktemp("staged"), masked, FROM_DATA["join"], FROM_DATA["twice"], shape=("n", 4))


def test_a_model_runs_at_sizes_from_the_data_which_may_be_zero(staged, device):
    runtime = kw.Runtime(device)
    model = runtime.load_model(staged)
    assert list(model.outputs.values()) == [(None, 4), (None, 4), (2, None)]
    assert len(model.profile(1)) == len(model.problems)
    for rows, shift in ((5, 0), (5, -9), (300, 9), (5, 0), (3, -9)):
        inputs = {"x": random_inputs({"x": (rows, 4)})["x"] + np.float32(shift)}
        wanted = expected(staged, inputs)
        assert_agree(model(inputs), wanted)
        out = {name: np.empty_like(y) for name, y in wanted.items()}
        assert all(y is out[name] for name, y in model(inputs, out=out).items())
        assert_agree(out, wanted)
        results = model({"x": runtime.to_device(inputs["x"])})
        assert_agree({name: y if device == "cpu" else y.get() for name, y in results.items()}, wanted)
    assert 0 < len(model.profile(1)) < len(model.problems) and model._first_non_finite(inputs) is None


def counted(folder):
    net = Builder()
    count = net.input((1,), "count", INT64)
    return saved(net.model(net("Tile", net.input((3,)), count)), folder)


def test_a_wild_size_is_refused_by_its_node_and_the_model_goes_on(device, tmp_path):
    model, x = kw.Runtime(device).load_model(counted(tmp_path)), np.arange(3, dtype=np.float32)
    for count, rule in ((-1, "at least 0, not -1"), (2**62, "at most")):
        with pytest.raises(kw.InputError, match=f"'tile0'.*{rule}"):
            model({"count": np.array([count]), "x": x})
        assert model({"count": np.array([2]), "x": x})["tile0"].tolist() == [0, 1, 2] * 2
    with pytest.raises(kw.InputError, match=r"has shape \(5,\), but .* \(6,\)"):
        model({"count": np.array([2]), "x": x}, out={"tile0": np.empty(5, np.float32)})


def test_the_commands_take_a_model_that_reads_its_sizes(tmp_path):
    path, options = built(tmp_path, lambda net, x: net("Neg", square(net, x))), ("--layout", "nchw")
    assert "1×~6×~6" in cli.succeed("tune", path, "--typical", "x=4,9", *options, "--trials", 1).out
    cli.succeed("precompile", path, "--out", tmp_path / "cache")
    np.save(tmp_path / "x.npy", random_inputs({"x": (2, 8)})["x"])
    assert "(1, 4, 4)" in cli.succeed("run", path, tmp_path / "x.npy", "--out", tmp_path / "y.npz", "--profile").out


def test_tiles_are_refused_by_cause(tmp_path):
    runtime = kw.Runtime("cpu")
    with pytest.raises(kw.InputError, match="depend on the values in 'count'"):
        runtime.load_model(counted(tmp_path), memory_limit="1GB")
    noisy = lambda net, x: net("Add", x, net("RandomUniformLike", x))  # noqa: E731
    for maker, cause in ((AS_DATA["centre"], "a size that a tile would change"), (noisy, "random numbers")):
        model = runtime.load_model(
            built(tmp_path, lambda net, x, maker=maker: net("Softmax", maker(net, x)), shape=("n", 64)),
            memory_limit="100KB",
        )
        with pytest.raises(kw.InputError, match=cause):
            model(random_inputs({"x": (4000, 64)}))


def test_the_generator_gives_the_published_first_word_of_philox():
    problem = RandomBits(length=1)
    assert problem.reference([np.zeros(1, np.int64)], problem.prepare(key=0))[0].item() == 0xFF1DAE59 >> 8


def test_random_operators_have_their_distributions_and_are_independent(tmp_path):
    net, count = Builder(), 40_000
    x = net.input((count,))
    draws = [
        net("RandomNormal", shape=[count], mean=3.0, scale=2.0, seed=1.0),
        net("RandomNormalLike", x, seed=1.0),
        net("RandomUniform", shape=[count], low=-1.0, high=5.0),
        net("RandomUniformLike", np.zeros(count, np.int64), dtype=FLOAT),
        net("Bernoulli", x, dtype=BOOL),
        net("Multinomial", np.log([[1.0, 1e-30, 3.0]]), sample_size=count),
    ]
    network = read_model(net.model(*draws)).network("NCHW")
    values = np.stack([y.ravel() for y in network.reference([np.full(count, 0.2, np.float32)])])
    np.testing.assert_allclose(values.mean(1), [3, 0, 2, 0.5, 0.2, 1.5], atol=0.04)
    np.testing.assert_allclose(values.std(1), [2, 1, 3**0.5, 12**-0.5, 0.4, 0.75**0.5], rtol=0.02)
    assert np.abs(np.corrcoef(values) - np.eye(len(draws))).max() < 0.02
    assert abs(np.mean(np.abs(values[1]) > 2) - 0.0455) < 0.005 and set(values[5]) == {0, 2}


def test_each_call_draws_anew_and_each_load_repeats_the_sequence(device):
    def model(seed):
        net = Builder()
        return net.model(net("RandomUniform", shape=[50], seed=seed))

    def calls(seed):
        loaded = kw.Runtime(device).load_model(model(seed))
        return np.stack([loaded({})["randomuniform0"] for _ in range(3)])

    first = calls(1.0)
    assert (first == calls(1.0)).all() and len(np.unique([first, calls(2.0)])) == 2 * first.size
    assert (first[0] == read_model(model(1.0)).network("NCHW").reference([])[0]).all()


@pytest.mark.parametrize("language", ["c", "opencl"])
def test_an_export_gives_its_outputs_shapes_after_the_run(language, tmp_path, request):
    target, environment = host()[1], {}
    if language == "opencl":
        request.getfixturevalue("opencl")
        require_opencl_for_c()
        target, environment = PROFILES["cpu-driver"], {"ASAN_OPTIONS": "detect_leaks=0"}  # the driver's own
    net = Builder()
    x, count = net.input(("n", 4)), net.input((2,), "count", INT64)
    nothing = net("Compress", x, net("IsNaN", net("Gather", x, 0, axis=1)), axis=0)
    outputs = net("Tile", net("Concat", nothing, x, axis=0), count), nothing, net("RandomUniformLike", x)
    network, project = read_model(net.model(*outputs)).network("NCHW"), tmp_path / "project"
    write_project(project, model_project(network, [untuned(target)], "kw", FLAGS)[1])
    assert make(project, "all", "check", flags=SANITIZERS, **environment).count("of shape 0x4") == 2
    if language == "c":
        files = [tmp_path / name for name in ("x", "count", "tiled", "nothing", "noise")]
        command = project / "build/examples/model", "--shape", "2,4", project / "model.weights", *files
        (values := random_inputs({"x": (2, 4)})["x"]).tofile(files[0])
        np.array([3, 2]).tofile(files[1])
        assert succeed(*command).split() == ["6,8", "0,4", "2,4"]
        assert (np.fromfile(files[2], np.float32) == np.tile(values, (3, 2)).ravel()).all()
        np.array([-1, 2]).tofile(files[1])
        assert "(Tile): axis 0 of its output must be at least 0, not -1" in attempt(*command).stderr
