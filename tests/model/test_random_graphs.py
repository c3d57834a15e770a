"""Random graphs agree with ONNX Runtime. `--long 20` draws twenty times as many, and `--seed N` replays one."""

import pytest

import kernelwright as kw
from kernelwright.model.onnx_import import CONVERTERS
from kernelwright.model.workload import read_model
from tests.support.graphs import RandomGraph, distance
from tests.support.models import expected, saved
from tests.support.motifs import MOTIFS

MODES = {"f32": {"dtype": "f32"}, "f16": {"dtype": "f16"}, "f16-wide": {"dtype": "f16", "wide": True}}


def drawn(seed, mode, folder, **options):
    """(graph, its file, ONNX Runtime's outputs). pytest shows the printed graph if the test fails."""
    graph = RandomGraph(seed, MOTIFS, **MODES[mode], **options)
    path = saved(graph.model(*graph.outputs), folder)
    print(f"{path}\n{graph}")
    return graph, path, expected(path, graph.feeds)


def assert_close(graph, outputs, wanted, layout):
    assert list(outputs) == list(wanted)
    for name, want in wanted.items():
        assert (outputs[name].shape, outputs[name].dtype) == (want.shape, want.dtype), f"{name} in {layout}"
        assert distance(outputs[name], want) <= graph.allowed_error(name), f"{name} in {layout}"


@pytest.mark.seeds(80)
@pytest.mark.parametrize("mode", MODES)
def test_lowered_graph_agrees_with_onnx_runtime(mode, seed, tmp_path):
    """By each problem's NumPy reference: this tests import, folding, fusion and lowering, and builds nothing."""
    graph, path, wanted = drawn(seed, mode, tmp_path)
    workload = read_model(path, dtype=graph.dtype)
    for layout in ("NCHW", "NHWC"):
        network = workload.network(layout)
        results = network.reference([graph.feeds[network.buffers[i].name] for i in network.inputs])
        names = [network.buffers[i].name for i in network.outputs]
        assert_close(graph, dict(zip(names, results, strict=True)), wanted, layout)


def test_graphs_hold_every_operator_that_is_converted():
    """A new converter needs a motif."""
    wanted, seeds = set(CONVERTERS), iter(range(2000))
    while wanted and (seed := next(seeds, None)) is not None:
        wanted -= {node.op_type for node in RandomGraph(seed, MOTIFS, ("f32", "f16")[seed % 2]).nodes}
    assert not wanted


@pytest.mark.seeds(1)
@pytest.mark.parametrize("mode", MODES)
def test_built_graph_agrees_with_onnx_runtime(mode, seed, device, tmp_path):
    layout = ("NCHW", "NHWC")[(seed + list(MODES).index(mode) + (device == "cpu")) % 2]
    graph, path, wanted = drawn(f"{seed} {device}", mode, tmp_path, length=6)
    model = kw.Runtime(device).load_model(path, dtype=graph.dtype, layout=layout)
    assert_close(graph, model(graph.feeds), wanted, layout)
