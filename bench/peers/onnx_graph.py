"""A layer as an ONNX model, for the peers that read those."""

from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from bench.peers.layer import Layer, coordinates, shuffle_steps
from kernelwright.ops.dtypes import DTYPES, Array


class Model(NamedTuple):
    serialized: bytes
    inputs: dict[str, Array]
    outputs: dict[str, Array]  # for the peer to write
    plane: int  # ONNX counts indices through the whole tensor; ours start anew after this many

    def results(self) -> list[Array]:
        return [array % self.plane if array.dtype == np.int64 else array for array in self.outputs.values()]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> list[str]:
        """A node's outputs. Inputs that are not names become constants."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        results = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def models(layer: Layer) -> list[Model]:
    """Each way to write the layer. ONNX is NCHW: NHWC stands between transposes, which a peer may fold away."""
    layer = layer.in_dtype("u8" if layer.quantized else "f32")
    problem, found = layer.problem, []
    inputs = {f"input{i}": array for i, array in enumerate(layer.inputs) if array.ndim == 4}
    if problem.op == "max_unpool":
        planes = np.arange(problem.input[0] * problem.input[1]).reshape(*problem.input[:2], 1, 1)
        inputs["input1"] = inputs["input1"] + problem.from_nchw(planes * problem.output[2] * problem.output[3])
    graph, nhwc = _Graph(), problem.layout == "NHWC"
    names = [graph.add("Transpose", name, perm=[0, 3, 1, 2])[0] if nhwc else name for name in inputs]
    if results := _operator(graph, layer, *names):
        results = [graph.add("Transpose", name, perm=[0, 2, 3, 1])[0] if nhwc else name for name in results]
        found.append(_model(graph, problem, inputs, results))
    if problem.op in ("batch_to_space", "depth_to_space"):
        graph = _Graph()
        found.append(_model(graph, problem, inputs, _shuffle(graph, problem, "input0")))
    return found


def _model(graph: _Graph, problem: Any, inputs: dict[str, Array], results: list[str]) -> Model:
    def declared(arrays: dict[str, Array]) -> list[Any]:
        kind = helper.np_dtype_to_tensor_dtype
        return [helper.make_tensor_value_info(name, kind(a.dtype), a.shape) for name, a in arrays.items()]

    dtypes = [DTYPES[problem.dtype].numpy, np.dtype(np.int64)]
    outputs = {name: np.zeros(problem.output_shape, dtype) for name, dtype in zip(results, dtypes, strict=False)}
    body = helper.make_graph(graph.nodes, "layer", declared(inputs), declared(outputs), graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return Model(model.SerializeToString(), inputs, outputs, problem.input[2] * problem.input[3])


def _operator(graph: _Graph, layer: Layer, x: str, indices: str = "") -> list[str]:
    problem = layer.problem
    match problem.op:
        case "conv" | "conv_transpose":
            return _convolution(graph, layer, x)
        case "max_pool":
            options = {"dilations": problem.dilation, "ceil_mode": int(problem.ceil_mode)}
            return graph.add("MaxPool", x, outputs=len(problem.outputs), **_window(problem), **options)
        case "max_unpool":
            return graph.add(
                "MaxUnpool", x, indices, problem.output, kernel_shape=problem.kernel, strides=problem.stride
            )
        case "upsample" if problem.mode != "zeros":
            extent = ["", problem.output] if problem.size else [np.array([1, 1, *problem.scale], np.float32)]
            options = {"coordinate_transformation_mode": coordinates(problem), "mode": "linear"}
            if problem.mode == "nearest":
                options |= {"mode": "nearest", "nearest_mode": problem.rounding or "floor"}
            return graph.add("Resize", x, "", *extent, **options)
        case "depth_to_space" if problem.block[0] == problem.block[1]:
            return graph.add("DepthToSpace", x, blocksize=problem.block[0], mode=problem.order)
    return []


def _window(problem: Any) -> dict[str, Any]:
    return {"kernel_shape": problem.kernel, "strides": problem.stride, "pads": problem.pads}


def _convolution(graph: _Graph, layer: Layer, x: str) -> list[str]:
    problem, weights, bias = layer.problem, layer.operands["weights"], layer.operands["bias"]
    options = _window(problem) | {"dilations": problem.dilation, "group": problem.groups}
    op = "Conv" if problem.op == "conv" else "ConvTranspose"
    if op == "ConvTranspose":
        options["output_padding"] = problem.output_padding
    if not layer.quantized:
        return graph.add(op, x, weights, bias, **options)
    # The form that quantizers write, and that peers fuse into an integer kernel where they have one.
    source, weight, result = (layer.operands[f"{role}_quant"] for role in ("input", "weight", "output"))
    sums = graph.add(
        op,
        *graph.add("DequantizeLinear", x, np.float32(source.scale), np.uint8(source.zero_point)),
        *graph.add("DequantizeLinear", weights, np.float32(weight.scale), np.int8(0)),
        *graph.add("DequantizeLinear", bias, np.float32(source.scale * weight.scale), np.int32(0)),
        **options,
    )
    return graph.add("QuantizeLinear", *sums, np.float32(result.scale), np.uint8(result.zero_point))


def _shuffle(graph: _Graph, problem: Any, x: str) -> list[str]:
    split, order, whole = shuffle_steps(problem)
    y = graph.add("Reshape", *graph.add("Transpose", *graph.add("Reshape", x, split), perm=order), whole)
    if not any(crop := getattr(problem, "crop", ())):
        return y
    starts = np.array(problem.in_layout((0, 0, *crop[:2])))
    return graph.add("Slice", *y, starts, starts + problem.output_shape)
