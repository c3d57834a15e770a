"""Models whose convolutions are 3-D."""

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export import samples
from kernelwright.gen.export.library import fallback
from kernelwright.gen.export.project import write_project
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from tests.support import exported
from tests.support.models import Builder, assert_agree, expected, kernels, lowered, random_inputs, saved


def conv(net, x, inputs, outputs, **attributes):
    return net("Conv", x, net.random(outputs, inputs, 3, 3, 3, spread=0.2), net.random(outputs), **attributes)


def down_and_up(shape):
    net = Builder()
    y = net("Relu", conv(net, net.input(shape), 2, 8, pads=[1] * 6, strides=[2, 2, 2]))
    return net.model(net("ConvTranspose", y, net.random(8, 2, 2, 2, 2), strides=[2, 2, 2]))


def test_norms_padding_and_joins_copy_nothing_between_the_convolutions(tmp_path):
    net = Builder()
    skip = conv(net, net.input((1, 2, 4, 6, 8)), 2, 8, pads=[1] * 6)
    y = net("LeakyRelu", net("InstanceNormalization", skip, net.random(8), net.random(8)))
    y = conv(net, net("Pad", y, [0, 0, 2, 1, 1, 0, 0, 0, 1, 1], mode="edge"), 8, 8)
    grouped = net("InstanceNormalization", net("Reshape", y, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0])
    y = net("Mul", net("Reshape", grouped, [1, 8, 4, 6, 8]), net.random(8, 1, 1, 1))
    network = lowered(net.model(conv(net, net("Concat", y, skip, axis=1), 16, 2)), tmp_path)
    assert "copy" not in [problem.op for problem in network.problems[1:-1]]


def test_zeros_scales_and_idle_taps_fold_into_a_convolution(tmp_path):
    net = Builder()
    x = net("Mul", net.input((1, 4, 1, 5, 6)), net.random(4, 1, 1, 1))
    y = conv(net, net("Pad", x, [0, 0, 2, 1, 0, 0, 0, 0, 1, 2]), 4, 6)
    network = lowered(net.model(net.norm(y, 6)), tmp_path)
    assert kernels(network) == ["conv"]
    (problem,) = (problem for problem in network.problems if problem.op == "conv")
    assert (problem.kernel, problem.pads) == ((1, 3, 3), (0, 1, 0, 0, 1, 2))


def test_output_shape_sets_a_transposed_convolutions_padding(tmp_path):
    net = Builder()
    x, weights = net.input((1, 2, 3, 4, 5)), net.random(2, 3, 3, 3, 3)
    lowered(net.model(net("ConvTranspose", x, weights, strides=[2, 2, 2], output_shape=[6, 9, 10])), tmp_path)


def test_open_volumes_run_whole_or_in_tiles(tmp_path):
    path, runtime = saved(down_and_up(("n", 2, "d", "h", "w")), tmp_path), kw.Runtime("cpu", threads=1)
    whole = runtime.load_model(path, layout="NCHW")
    whole(random_inputs({"x": (1, 2, 16, 16, 16)}))
    model = runtime.load_model(path, layout="NCHW", memory_limit=whole.arena_bytes + 400_000)
    for shape, fits in (((2, 2, 1, 3, 5), True), ((1, 2, 70, 61, 56), False)):
        inputs = random_inputs({"x": shape})
        assert_agree(model(inputs), expected(path, inputs), 1e-5)
        assert (model._geometry.ports.inputs[0].shape == shape) == fits


def test_an_export_passes_its_self_test_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLE", 2000)
    network = read_model(saved(down_and_up((1, 2, 14, 17, 20)), tmp_path)).network("NCHW")
    write_project(tmp_path / "out", model_project(network, [fallback("c")], "kw", FLAGS)[1])
    assert "model on the CPU" in exported.make(tmp_path / "out", "check", flags="-O0")
