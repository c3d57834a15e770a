"""An exported model's self-test data: its size, the memory that it takes to make, and its values."""

import tracemalloc

import numpy as np
import pytest

from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export import samples
from kernelwright.gen.export.library import fallback
from kernelwright.gen.export.project import write_project
from kernelwright.gen.export.reference import Operation, Request, compute
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from kernelwright.ops import temporary, windows
from kernelwright.ops.windows import LazyArray
from tests.support import exported
from tests.support.graphs import RandomGraph
from tests.support.models import Builder, saved
from tests.support.motifs import MOTIFS


def project(folder, height, width, gated=False):
    """Two convolutions and a skip connection. A gate makes every output depend on the whole picture."""
    net = Builder()
    x = net.input((1, 3, height, width))
    features = net("Relu", net.conv(x, 3, 8, 3))
    if gated:
        features = net("Mul", features, net("Sigmoid", net("GlobalAveragePool", features)))
    path = saved(net.model(net("Add", net.conv(features, 8, 3, 3), x)), folder)
    return model_project(read_model(path).network("NHWC"), [fallback("c")], "kw", FLAGS)[1]


def test_a_4k_model_exports_in_the_size_of_a_small_one_and_in_little_memory(tmp_path):
    def size(files):
        return sum(map(len, files.values()))

    small = size(project(tmp_path, 64, 64))
    tracemalloc.start()
    try:
        large = size(project(tmp_path, 2160, 3840))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert large < 1.1 * small
    assert peak < 150e6  # one of its tensors has 265 MB


def test_a_sampled_model_passes_its_self_test_only_with_the_right_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLE", 2000)
    monkeypatch.setattr(temporary, "IN_MEMORY_BYTES", 1000)
    folder = tmp_path / "out"
    write_project(folder, project(tmp_path, 40, 50, gated=True))
    assert "model on the CPU" in exported.make(folder, "check", flags="-O0")

    source, line = folder / "src/model.c", "network->payload_bytes);"
    source.write_text(source.read_text().replace(line, f"{line} *(float *)*payload += 0.1f;"))
    run = exported.attempt("make", "-s", "check", "CFLAGS=-O0", cwd=folder)
    assert "0 failed" in run.stdout and "the model's result is wrong" in run.stderr


@pytest.mark.seeds(25)
def test_windows_of_a_random_graph_are_those_of_its_whole_reference(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "PIECE", 200)
    monkeypatch.setattr(samples, "MAX_SAMPLE", 64)
    monkeypatch.setattr(temporary, "IN_MEMORY_BYTES", 1000)
    graph, rng = RandomGraph(seed, MOTIFS, dtype="f32"), np.random.default_rng(0)
    network = read_model(saved(graph.model(*graph.outputs), tmp_path)).network(("NCHW", "NHWC")[seed % 2])
    inputs = {buffer: graph.feeds[network.buffers[buffer].name] for buffer in network.inputs}
    network = network.at(network.sizes_for([*inputs.values()]))  # some may depend on the data
    given = {buffer: LazyArray(array.shape, array.take) for buffer, array in (inputs | network.constants).items()}
    operations = [Operation(step.problem, step.constants, step.buffers) for step in network.steps]
    for buffer, whole in zip(network.outputs, map(np.atleast_1d, network.reference([*inputs.values()])), strict=True):
        wanted = [Request(buffer, whole.shape, window) for window in samples.sample_windows(rng, whole.shape)]
        for request, found in zip(wanted, compute(operations, given, wanted), strict=True):
            np.testing.assert_allclose(found, whole[request.window], rtol=1e-5, atol=1e-6 * np.abs(whole).max())
