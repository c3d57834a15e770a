"""Random graphs agree with ONNX Runtime. `--long 20` draws twenty times as many, and `--seed N` replays one."""

import ast
import inspect
import random
import re

import pytest

import kernelwright as kw
from kernelwright.model.importer.operators import CONVERTERS
from kernelwright.model.precisions import Precisions
from kernelwright.model.workload import read_model
from kernelwright.runtime.sizer import open_shape
from tests.support.graphs import OPSETS, RandomGraph, distance
from tests.support.models import DrawnChoices, expected, onnx, reference_outputs, saved
from tests.support.motifs import MOTIFS, OPEN_MOTIFS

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
    """By each problem's NumPy reference: this tests import, the passes and lowering, and builds nothing."""
    graph, path, wanted = drawn(seed, mode, tmp_path)
    workload = read_model(path, dtype=graph.dtype)
    for layout in ("NCHW", "NHWC"):
        network = workload.rewritten(DrawnChoices(layout, seed))
        assert_close(graph, reference_outputs(network, graph.feeds), wanted, layout)


@pytest.mark.seeds(20)
def test_graph_with_a_precision_for_each_layer_is_no_worse_than_in_f16(seed, tmp_path):
    graph, path, wanted = drawn(seed, "f16", tmp_path)
    rng = random.Random(seed)
    layers = {label: rng.choice(("f32", "f16")) for label in read_model(path).adjustable}
    network = read_model(path, dtype=Precisions(layers=layers)).rewritten(DrawnChoices("NHWC", seed))
    assert_close(graph, reference_outputs(network, graph.feeds), wanted, "NHWC")


def test_motifs_name_every_operator_that_is_converted():
    """A new converter needs a motif. Drawing graphs until all are met would take a minute."""
    wanted = {op for op in CONVERTERS if onnx.defs.has(op, max(OPSETS))} - {"Upsample"}  # which ends before the first
    modules = {inspect.getmodule(motif) for motif in MOTIFS}
    nodes = (node for module in modules for node in ast.walk(ast.parse(inspect.getsource(module))))
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    # Docstrings are sentences, which end in a full stop.
    assert not wanted.difference(*(text.split() for text in strings if "." not in text))


@pytest.mark.parametrize("motif", OPEN_MOTIFS, ids=lambda motif: motif.__name__)
def test_every_motif_fits_some_graph(motif):
    assert any(RandomGraph(seed, {motif: 1}, length=2).outputs for seed in range(100))


def open_workload(graph, path):
    """The workload, and its inputs' shapes with None for the sizes that are open.

    A Reshape or the like may move an open size to the channels. A convolution there fixes that size. If loading
    refuses it instead, the batch alone stays open, or nothing.
    """
    for open_axes in (4, 1, 0):
        shapes = {name: list(x.shape) for name, x in graph.feeds.items()}
        for port in graph.inputs:
            for axis, dimension in enumerate(port.type.tensor_type.shape.dim[:open_axes]):
                shapes[port.name][axis] = None if dimension.dim_param else dimension.dim_value
        try:
            workload = read_model(path, shapes)
        except kw.InputError as error:
            assert re.search(r"node.*; fix axis \d of 'x\d'", str(error))
        else:
            network = workload.network("NCHW")
            return workload, {network.buffers[i].name: open_shape(network.buffers[i]) for i in network.inputs}


@pytest.mark.seeds(30)
def test_graph_with_open_sizes_is_right_at_each_size_that_a_fixed_load_takes(seed, tmp_path):
    graph = RandomGraph(seed, OPEN_MOTIFS, length=6, open_sizes=True)
    path = saved(graph.model(*graph.outputs), tmp_path)
    print(f"{path}\n{graph}")
    workload, shapes = open_workload(graph, path)
    for layout, feeds in zip(
        ["NCHW", "NHWC"] * 2, [graph.feeds, *(graph.other_feeds(shapes) for _ in range(3))], strict=True
    ):
        network, sizes = workload.rewritten(DrawnChoices(layout, seed)), {name: x.shape for name, x in feeds.items()}
        network.at(network.symbols)
        print(layout, sizes)
        try:
            fixed = reference_outputs(read_model(path, sizes).network(layout), feeds)
        except kw.InputError:
            with pytest.raises(kw.InputError, match=r"^node '.* must be .*\d, not -?\d+$"):
                reference_outputs(network, feeds)
            continue
        try:
            outputs = reference_outputs(network, feeds)
        except kw.InputError as error:  # an open size does not broadcast, and an open batch is not resized
            assert re.search(r"to match .* must be (1, not \d+|\d+, not 1)$|\(Resize\): .* batch must be", str(error))
            continue
        # After pooling an odd size, ONNX Runtime fails on the indices that kernelwright skips.
        unpools = any(node.op_type == "MaxUnpool" for node in graph.nodes)
        for name, want in (fixed if unpools else expected(path, feeds)).items():
            # At a new size the graph may be ill-conditioned, which the fixed network's own error shows.
            allowed = 3 * distance(fixed[name], want) + 1e-4 * distance(want, 0) + 1e-5
            assert outputs[name].shape == want.shape and distance(outputs[name], want) <= allowed


@pytest.mark.seeds(1)
@pytest.mark.parametrize("mode", MODES)
def test_built_graph_agrees_with_onnx_runtime(mode, seed, device, tmp_path):
    layout = ("NCHW", "NHWC")[(seed + list(MODES).index(mode) + (device == "cpu")) % 2]
    graph, path, wanted = drawn(f"{seed} {device}", mode, tmp_path, length=6)
    model = kw.Runtime(device).load_model(path, dtype=graph.dtype, layout=layout)
    assert_close(graph, model(graph.feeds), wanted, layout)
