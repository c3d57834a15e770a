"""LiteRT, which hands its operators to XNNPACK by default. It is NHWC only."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from bench.peers.layer import Layer, Run, coordinates, shuffle_steps
from kernelwright import Quant
from kernelwright.ops.dtypes import Array

VERSION = version("ai-edge-litert")


class _Graph:
    """A model from tensor 0 to tensor 1."""

    def __init__(self, layer: Layer) -> None:
        self.subgraph = schema.SubGraphT(tensors=[], operators=[], inputs=[0], outputs=[1])
        self.model = schema.ModelT(version=3, subgraphs=[self.subgraph], operatorCodes=[], buffers=[schema.BufferT()])
        self.x = self.tensor(layer.problem.input_shape, layer.inputs[0].dtype, layer.operands.get("input_quant"))
        self.y = self.tensor(layer.problem.output_shape, layer.inputs[0].dtype, layer.operands.get("output_quant"))

    def tensor(self, shape: Any, dtype: Any, quant: Quant | None = None, buffer: int = 0) -> int:
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        scaling = quant and schema.QuantizationParametersT(scale=[quant.scale], zeroPoint=[quant.zero_point])
        self.subgraph.tensors.append(schema.TensorT(shape=list(shape), type=kind, buffer=buffer, quantization=scaling))
        return len(self.subgraph.tensors) - 1

    def constant(self, values: Any, quant: Quant | None = None) -> int:
        array = np.ascontiguousarray(values) if isinstance(values, np.ndarray) else np.array(values, np.int32)
        self.model.buffers.append(schema.BufferT(data=array.ravel().view(np.uint8)))
        return self.tensor(array.shape, array.dtype, quant, len(self.model.buffers) - 1)

    def add(self, name: str, inputs: list[int], output: int, kind: str = "", **options: Any) -> int:
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=[output])
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")(**options)
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        self.subgraph.operators.append(operator)
        return output

    def serialized(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def runs(layer: Layer, threads: int) -> Iterator[Run]:
    if layer.problem.layout != "NHWC":
        return
    layer = layer.in_dtype("i8" if layer.quantized else "f32")
    graph, problem = _Graph(layer), layer.problem
    dy, dx = _conv_transpose(graph, layer) if problem.op == "conv_transpose" else (0, 0)
    _move_data(graph, problem)
    if not graph.subgraph.operators:
        return
    interpreter = Interpreter(model_content=graph.serialized(), num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(graph.x, layer.inputs[0])

    def outputs() -> list[Array]:
        return [np.roll(interpreter.get_tensor(graph.y), (dy, dx), axis=(1, 2))]

    rows, columns = (slice(shift, None) if shift >= 0 else slice(shift) for shift in (dy, dx))
    yield Run(interpreter.invoke, outputs, (slice(None), rows, columns))


def _conv_transpose(graph: _Graph, layer: Layer) -> tuple[int, int]:
    """Returns how far the result is shifted: LiteRT pads by "same" or not at all, which is the same work."""
    problem, operands = layer.problem, layer.operands
    same = all(problem.output[2 + a] == problem.input[2 + a] * problem.stride[a] for a in (0, 1))
    if problem.groups > 1 or problem.dilation != (1, 1) or (not same and any(problem.pads + problem.output_padding)):
        return 0, 0
    weight_quant = operands.get("weight_quant")
    bias_quant = weight_quant and Quant(weight_quant.scale * operands["input_quant"].scale)
    weights = graph.constant(operands["weights"].transpose(1, 2, 3, 0), weight_quant)
    inputs = [graph.constant(problem.output_shape), weights, graph.x, graph.constant(operands["bias"], bias_quant)]
    options = {"strideH": problem.stride[0], "strideW": problem.stride[1]}
    padding = schema.Padding.SAME if same else schema.Padding.VALID
    graph.add("TRANSPOSE_CONV", inputs, graph.y, "TransposeConv", padding=padding, **options)
    dy, dx = (same * max(0, problem.kernel[a] - problem.stride[a]) // 2 - problem.pads[a] for a in (0, 1))
    return dy, dx


def _move_data(graph: _Graph, problem: Any) -> None:
    x, y = graph.x, graph.y
    match problem.op:
        case "upsample" if problem.mode != "zeros":
            names = {"nearest": "ResizeNearestNeighbor", "bilinear": "ResizeBilinear"}
            op = "RESIZE_BILINEAR" if problem.mode == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
            options = {
                "alignCorners": coordinates(problem) == "align_corners",
                "halfPixelCenters": "half_pixel" in coordinates(problem),
            }
            graph.add(op, [x, graph.constant(problem.output[2:])], y, names[problem.mode], **options)
        case "batch_to_space":
            crops = graph.constant([problem.crop[0::2], problem.crop[1::2]])
            graph.add("BATCH_TO_SPACE_ND", [x, graph.constant(problem.block), crops], y)
        case "depth_to_space" if problem.order == "DCR" and problem.block[0] == problem.block[1]:
            graph.add("DEPTH_TO_SPACE", [x], y, "DepthToSpace", blockSize=problem.block[0])
        case "depth_to_space":
            split, order, whole = shuffle_steps(problem)
            parts = graph.add("RESHAPE", [x, graph.constant(split)], graph.tensor(split, np.float32))
            moved = graph.tensor([split[axis] for axis in order], np.float32)
            graph.add("TRANSPOSE", [parts, graph.constant(order)], moved)
            graph.add("RESHAPE", [moved, graph.constant(whole)], y)
