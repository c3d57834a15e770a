"""ONNX Runtime's CPU provider, with inputs and outputs bound ahead."""

from collections.abc import Iterator
from functools import partial

import onnxruntime

from bench.peers.layer import Layer, Run
from bench.peers.onnx_graph import models

VERSION = onnxruntime.__version__


def runs(layer: Layer, threads: int) -> Iterator[Run]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
    for model in models(layer):
        session = onnxruntime.InferenceSession(model.serialized, options, providers=["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, array in model.inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in model.outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        yield Run(partial(session.run_with_iobinding, binding), model.results)
