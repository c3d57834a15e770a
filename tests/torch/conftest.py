import logging
import warnings

import pytest


@pytest.fixture
def compiled(monkeypatch, caplog):
    """torch.compile with our back end. `compiled.calls` counts the calls of parts. No graph may fail to build."""
    torch = pytest.importorskip("torch")
    from kernelwright.torch.compiler import backend, parts

    def compile_(function, **arguments):
        return torch.compile(function, backend=backend.compile_graph, **arguments)

    def counted(part, *arguments):
        results = run(part, *arguments)
        compile_.calls += 1
        return results

    compile_.calls, run = 0, parts.Part._run
    monkeypatch.setattr(parts.Part, "_run", counted)
    # With pytest's handlers on it, this logger would format every graph and guard.
    monkeypatch.setattr("torch._logging._internal.trace_log", logging.Logger("unheard"))
    caplog.set_level(logging.INFO, "kernelwright.torch")
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "a graph runs in PyTorch")
        yield compile_


@pytest.fixture
def any_part_pays(monkeypatch):
    monkeypatch.setattr("kernelwright.torch.compiler.parts._require_gain", lambda *_: None)


@pytest.fixture
def on_references(monkeypatch, compiled, any_part_pays):
    """Parts run their kernels' NumPy references, which spares the compiler."""
    from types import SimpleNamespace

    from kernelwright.ops.sizes import symbol_name

    class Reference:
        _fixed = None

        def __init__(self, _, network):
            self.network, self.problems, self._sizer = network, network.problems, self

        def for_arrays(self, arrays):
            shapes = [self.network.buffers[i].shape for i in self.network.inputs]
            pairs = [pair for shape, x in zip(shapes, arrays, strict=True) for pair in zip(shape, x.shape, strict=True)]
            self.fixed = self.network.at({symbol_name(size): n for size, n in pairs if symbol_name(size)})
            return SimpleNamespace(ports=SimpleNamespace(outputs=[self.fixed.buffers[i] for i in self.fixed.outputs]))

        def __call__(self, inputs, out):
            results = self.fixed.reference([inputs[self.fixed.buffers[i].name].copy() for i in self.fixed.inputs])
            for array, result in zip(out.values(), results, strict=True):
                array[...] = result

    monkeypatch.setattr("kernelwright.torch.compiler.parts.Model", Reference)
    monkeypatch.setattr("kernelwright.model.workload.ModelWorkload.best_layout", lambda *_: "NHWC")
