"""Whole networks: on the CPU beside ONNX Runtime and OpenVINO, on OpenCL beside PyTorch if it finds a CUDA device.

"Untuned" reads no table, not even the shipped ones. The contenders are timed in interleaved rounds, and each
result is checked against ONNX Runtime's. To tune first: --save DIR, then `kernelwright tune` each file there.
A model's inputs are random, unless a .npz file of its name lies beside it.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
import onnxruntime

import kernelwright as kw
from bench import gpu, networks
from bench.table import figure, geometric_mean, markdown, ratio
from bench.timing import interleave, keep_freed_memory
from kernelwright.backends.cores import available_cores
from kernelwright.model.runner import Model
from kernelwright.ops.dtypes import Array
from kernelwright.tuned.lookup import Lookup

UNTUNED, TUNED, ONNX_RUNTIME, OPENVINO, PYTORCH = "Untuned", "Tuned", "ONNX Runtime", "OpenVINO", "PyTorch"
# Makes a network on the GPU, given whether it is in f16 and whether its channels are last.
PyTorchNetwork: TypeAlias = Callable[[bool, bool], Any]


def vocoder_of(voice: onnx.ModelProto) -> onnx.ModelProto:
    """The nodes under /dec/, from "latent" (1, channels, frames) to "audio" (1, 1, samples)."""
    nodes = [node for node in voice.graph.node if node.name.startswith("/dec/")]
    read = {name for node in nodes for name in node.input}
    weights = {tensor.name: tensor for tensor in voice.graph.initializer if tensor.name in read}
    latent = onnx.helper.make_tensor_value_info(
        "latent", onnx.TensorProto.FLOAT, [1, weights[nodes[0].input[1]].dims[1], "frames"]
    )
    audio = onnx.helper.make_tensor_value_info("audio", onnx.TensorProto.FLOAT, [1, 1, "samples"])
    graph = onnx.helper.make_graph(nodes, "vocoder", [latent], [audio], list(weights.values()))
    graph.node[0].input[0], graph.node[-1].output[0] = latent.name, audio.name
    return onnx.helper.make_model(graph, opset_imports=voice.opset_import, ir_version=voice.ir_version)


def piper(frames: int = 128) -> onnx.ModelProto:
    """A second and a half of speech."""
    from huggingface_hub import hf_hub_download

    from examples.piper_voice import REPOSITORY, VOICE

    model = vocoder_of(onnx.load(hf_hub_download(REPOSITORY, VOICE)))
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = frames
    return model


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {
    "unet": networks.unet,
    "segnet": networks.segnet,
    "fsrcnn": networks.fsrcnn,
    "espcn": networks.espcn,
    "dcgan": networks.dcgan,
    "mobile_fpn": networks.mobile_fpn,
    "piper": piper,
}


class Run(NamedTuple):
    call: Callable[[], object]
    output: Callable[[], Any]  # the first, of the last call
    finish: Callable[[], object] = lambda: None


class Row(NamedTuple):
    name: str
    times: dict[str, float]
    error: float  # the largest of ours
    model: Model  # the tuned one, if there is one
    load_seconds: float  # of the untuned one


def onnx_runtime(path: Path, inputs: Mapping[str, Array], threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs, binding = session.run(None, inputs), session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return Run(partial(session.run_with_iobinding, binding), lambda: outputs[0])


def open_vino(path: Path, inputs: Mapping[str, Array], threads: int) -> dict[str, Run]:
    from bench.peers.open_vino import compile_model

    if any(node.op_type == "MaxUnpool" for node in onnx.load(path).graph.node):  # it has no such operator
        return {}
    request = compile_model(path.read_bytes(), threads, {name: array.shape for name, array in inputs.items()})
    call = partial(request.infer, dict(inputs), share_inputs=True, share_outputs=True)
    return {OPENVINO: Run(call, lambda: request.output_tensors[0].data)}


def interpreted(path: Path) -> PyTorchNetwork | None:
    from bench.peers.pytorch_model import Network

    return partial(Network, onnx.load(path))


def pytorch(network: PyTorchNetwork | None, inputs: Mapping[str, Array], dtype: str) -> dict[str, Run]:
    """In each layout. Its default for f32 convolutions is TF32, so that is shown too."""
    import torch

    from bench.peers.pytorch_model import replayed

    runs, images = {}, any(array.ndim >= 4 for array in inputs.values())
    titles = {"f32": [PYTORCH, f"{PYTORCH} TF32"], "f16": [PYTORCH]}[dtype]
    for title, channels_last in itertools.product(titles, (False, True)[: 1 + images]):
        if network:
            call, result = replayed(network(dtype == "f16", channels_last), inputs, tf32=title != PYTORCH)
            runs[f"{title}/{channels_last}"] = Run(call, partial(result.numpy, force=True), torch.cuda.synchronize)
    return runs


def ours(runtime: kw.Runtime, model: Model, inputs: Mapping[str, Array]) -> Run:
    arrays = {name: runtime.to_device(array) for name, array in inputs.items()}
    outputs = model(arrays)
    first = next(iter(outputs.values()))
    return Run(partial(model, arrays, out=outputs), partial(runtime._device.to_host, first), runtime.finish)


def back_to_back(run: Run, repeats: int) -> float:
    run.finish()
    start = time.perf_counter()
    for _ in range(repeats):
        run.call()
    run.finish()
    return (time.perf_counter() - start) / repeats


def saved_inputs(model: Path) -> dict[str, Array]:
    return dict(np.load(path)) if (path := model.with_suffix(".npz")).exists() else {}


def measure(path: Path, runtimes: Mapping[str, kw.Runtime], dtype: str, options: Any) -> Row:
    models, load_seconds = {}, {}
    inputs = saved_inputs(path)
    shapes = {name: array.shape for name, array in inputs.items()}
    for who, runtime in runtimes.items():
        start = time.perf_counter()
        models[who] = runtime.load_model(path, shapes, dtype=dtype, layout=options.layout)
        load_seconds[who] = time.perf_counter() - start
    rng = np.random.default_rng(0)
    ports = models[UNTUNED]._geometry.ports.inputs
    inputs = inputs or {port.name: rng.standard_normal(port.shape, np.float32) for port in ports}
    runs = {who: ours(runtimes[who], model, inputs) for who, model in models.items()}
    reference = onnx_runtime(path, inputs, options.threads)
    if options.device == "cpu":
        runs |= {ONNX_RUNTIME: reference} | ({} if options.no_openvino else open_vino(path, inputs, options.threads))
        measured = interleave({who: run.call for who, run in runs.items()}, options.rounds, 0.05)
    else:
        runs |= pytorch(options.in_pytorch(path), inputs, dtype) if gpu.cuda_peer() else {}
        timers: dict[Any, gpu.Timer] = {who: partial(back_to_back, run) for who, run in runs.items()}
        measured = {str(who): seconds for who, seconds in gpu.interleave(timers, options.rounds).items()}

    expected, times = reference.output(), dict[str, float]()
    errors = {
        who: float(np.linalg.norm(run.output() - expected) / np.linalg.norm(expected)) for who, run in runs.items()
    }
    for who, seconds in measured.items():
        if not errors[who] <= (1e-4 if dtype == "f32" and "TF32" not in who else 2e-2):
            print(f"{path.stem}: {who} differs from ONNX Runtime by {errors[who]:.1e}", file=sys.stderr)
        title = who.partition("/")[0]
        times[title] = min(seconds, times.get(title, seconds))
    return Row(
        path.stem, times, max(errors[who] for who in models), models.get(TUNED, models[UNTUNED]), load_seconds[UNTUNED]
    )


def table(rows: Sequence[Row]) -> str:
    contenders = list(dict.fromkeys(who for row in rows for who in row.times))
    mine, peers = ([who for who in contenders if (who in (UNTUNED, TUNED)) == own] for own in (True, False))
    groups = {peer: [peer] for peer in peers} | ({"the faster": peers} if OPENVINO in peers else {})
    pairs = [(who, peer) for peer in groups for who in mine if peer == peers[0] or who == mine[-1]]

    def speedup(row: Row, who: str, peer: str) -> float | None:
        return min((row.times[one] / row.times[who] for one in groups[peer] if one in row.times), default=None)

    speedups = [[speedup(row, *pair) for pair in pairs] for row in rows]
    lines = [
        [
            row.name,
            *(figure(row.times.get(who), 1e3) for who in contenders),
            *map(ratio, ratios),
            f"{row.error:.0e}",
            row.model.layout,
            figure(row.model.arena_bytes, 2**-20),
            ratio(row.model.arena_bytes / max(1, row.model._peak_bytes)),
            f"{row.load_seconds:.1f}",
        ]
        for row, ratios in zip(rows, speedups, strict=True)
    ]
    header = ["Network", *contenders, *(f"{who} over {peer}" for who, peer in pairs)]
    header += ["Error", "Layout", "Arena MiB", "Of live peak", "Load s"]
    means = [ratio(geometric_mean(column)) for column in zip(*speedups, strict=True)]
    return markdown(header, [*lines, ["Geometric mean", *[""] * len(contenders), *means, *[""] * 5]])


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(NETWORKS), help=f"ONNX files, or of: {', '.join(NETWORKS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tables", metavar="DIR", help="also time the kernels that these tables choose")
    parser.add_argument("--dtype", nargs="+", choices=["f32", "f16"], default=["f32"], help="a table for each")
    parser.add_argument("--layout", type=str.upper, choices=["NCHW", "NHWC"], help="by default the runtime's choice")
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-openvino", action="store_true")
    parser.add_argument("--save", type=Path, metavar="DIR", help="only write the networks' ONNX files")
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def saved(name: str, folder: Path) -> Path:
    if name not in NETWORKS:
        return Path(name)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(NETWORKS[name](), path := folder / f"{name}.onnx")
    return path


def main(
    arguments: Sequence[str] | None = None, in_pytorch: Callable[[Path], PyTorchNetwork | None] = interpreted
) -> None:
    options = parse(arguments)
    options.in_pytorch = in_pytorch
    if options.save:
        print(*(saved(name, options.save) for name in options.models), sep="\n")
        return
    keep_freed_memory()
    threads = options.threads if options.device == "cpu" else None
    runtimes = {UNTUNED: kw.Runtime(options.device, threads=threads)}
    device = runtimes[UNTUNED]._device
    runtimes[UNTUNED]._lookup = Lookup(device.hardware, [])
    if options.tables:
        runtimes[TUNED] = kw.Runtime(options.device, threads=threads, tables=options.tables)
    print(f"{device.hardware}; {device.toolchain}; ONNX Runtime {onnxruntime.__version__}.")
    print(f"Milliseconds, the median of {options.rounds} rounds.")
    with tempfile.TemporaryDirectory() as folder:
        paths = [saved(name, Path(folder)) for name in options.models]
        for dtype in options.dtype:
            rows = [measure(path, runtimes, dtype, options) for path in paths]
            print(f"\n{dtype}:\n\n{table(rows)}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except kw.Error as error:
        sys.exit(str(error))
