"""The benchmark's networks in PyTorch. On an NVIDIA GPU they are replayed from a CUDA graph, so no Python is timed.

Batch norm is folded into the convolution before it, as a careful user would.
"""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import onnx
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from kernelwright.ops.dtypes import Array


def _convolution(transposed: bool) -> Callable[..., Any]:
    def convolve(x: Any, w: Any, bias: Any = None, *, pads: Any, group: int = 1, **more: Any) -> Any:
        strides = more.get("strides", [1] * (len(pads) // 2))
        options = {"stride": strides, "padding": pads[: len(strides)], "groups": group}
        options |= {"dilation": more.get("dilations", 1)}
        options |= {"output_padding": more.get("output_padding", 0)} if transposed else {}
        return getattr(functional, f"conv{'_transpose' * transposed}{len(strides)}d")(x, w, bias, **options)

    return convolve


def _resize(x: Any, _: Any, scales: Any, sizes: Any = None, *, mode: bytes = b"nearest", **__: Any) -> Any:
    size = {"size": sizes[2:]} if sizes else {"scale_factor": scales[2:]}
    return functional.interpolate(x, **size, mode="nearest" if mode == b"nearest" else "bilinear")


# Only the forms that the benchmark's networks have. The results are checked against ONNX Runtime's.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda value: onnx.numpy_helper.to_array(value).item(),
    "Conv": _convolution(transposed=False),
    "ConvTranspose": _convolution(transposed=True),
    "DepthToSpace": lambda x, blocksize, mode: functional.pixel_shuffle(x, blocksize),
    "Div": torch.div,
    "Flatten": lambda x: x.flatten(1),
    "Gemm": lambda x, w, bias, transB=0: functional.linear(x, w if transB else w.T, bias),
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "GroupNormalization": lambda x, scale, bias, num_groups: functional.group_norm(x, num_groups, scale, bias),
    "HardSigmoid": lambda x, alpha: functional.hardsigmoid(x),
    "HardSwish": functional.hardswish,
    "InstanceNormalization": lambda x, scale, bias: functional.instance_norm(x, weight=scale, bias=bias),
    "LayerNormalization": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "MaxPool": lambda x, kernel_shape, strides, **more: functional.max_pool2d(x, kernel_shape, strides, **more),
    "MaxUnpool": lambda x, indices, kernel_shape, strides: functional.max_unpool2d(x, indices, kernel_shape, strides),
    "Mul": torch.mul,
    "PRelu": lambda x, slope: functional.prelu(x, slope.reshape(-1)),
    "Relu": torch.relu,
    "Resize": _resize,
    "Sigmoid": torch.sigmoid,
    "Softmax": lambda x, axis=-1: torch.softmax(x, axis),
    "Tanh": torch.tanh,
}


class _Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def _folded_nodes(model: onnx.ModelProto, constants: dict[str, Any]) -> list[_Node]:
    """Each batch norm goes into the `constants` of the convolution before it."""
    nodes: list[_Node] = []
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            op, (_, weights, bias), outputs, _ = nodes[-1]
            scale, shift, mean, variance = (constants[name] for name in node.input[1:])
            constants[weights], constants[bias] = fuse_conv_bn_weights(
                constants[weights], constants[bias], mean, variance, 1e-5, scale, shift, transpose=op == "ConvTranspose"
            )
            outputs[:] = node.output
        else:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            attributes |= {"return_indices": True} if len(node.output) > 1 else {}
            nodes.append(_Node(node.op_type, list(node.input), list(node.output), attributes))
    return nodes


def as_module(model: onnx.ModelProto) -> Any:
    """An ordinary module on the CPU, with parameters and a forward pass of straight calls."""
    constants = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in model.graph.initializer}
    nodes, root, graph = _folded_nodes(model, constants), torch.nn.Module(), torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    values = {"": None, model.graph.input[0].name: torch.fx.Proxy(graph.placeholder("x"), tracer)}
    numbers = {name for node in nodes if node.op in ("Clip", "Resize") for name in node.inputs}
    for index, (name, value) in enumerate(constants.items()):
        if name in numbers or not value.dim():
            values[name] = value.tolist()
        else:
            root.register_parameter(f"weights{index}", torch.nn.Parameter(value.detach()))
            values[name] = torch.fx.Proxy(graph.get_attr(f"weights{index}"), tracer)
    for op, names, outputs, attributes in nodes:
        result = _OPERATORS[op](*(values[name] for name in names), **attributes)
        values |= {name: result[i] if len(outputs) > 1 else result for i, name in enumerate(outputs)}
    graph.output(result.node)
    graph.eliminate_dead_code()
    return torch.fx.GraphModule(root, graph).eval()


class OnGpu:
    """A copy of a module. As in kernelwright, what goes in and comes out is f32 in NCHW."""

    def __init__(self, module: Any, dtype: str, channels_last: bool) -> None:
        self._dtype = {"f16": torch.float16, "bf16": torch.bfloat16}.get(dtype, torch.float32)
        self._formats = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
        self._module = copy.deepcopy(module).to("cuda")
        for tensor in (*self._module.parameters(), *self._module.buffers()):
            tensor.data = self._converted(tensor.data)

    def _converted(self, tensor: Any) -> Any:
        order = self._formats.get(tensor.dim(), torch.contiguous_format)
        return tensor.to(self._dtype, memory_format=order) if tensor.is_floating_point() else tensor

    def __call__(self, *inputs: Any) -> Any:
        return self._module(*map(self._converted, inputs)).float().contiguous()


def compiled(network: OnGpu) -> Any:
    """By Inductor, with its default settings."""
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = sys.maxsize
    return torch.compile(network, dynamic=False)


def replayed(network: Any, inputs: Mapping[str, Array], tf32: bool) -> tuple[Any, Any]:
    """A call that runs the network without waiting, and the tensor that it writes.

    A network that waits for the GPU as it runs, to read a size say, cannot be a graph, and is called as it is.
    """
    torch.backends.cudnn.benchmark = True
    tensors = [torch.from_numpy(array).cuda() for array in inputs.values()]

    def call() -> Any:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        with torch.no_grad():
            return network(*tensors)

    result = call()  # Inductor compiles and cuDNN searches now
    try:
        torch.cuda.set_sync_debug_mode("error")
        call()
    except RuntimeError:
        print("PyTorch runs a network without a CUDA graph.", file=sys.stderr)
        return call, result
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    # The graph holds only the addresses of the weights and the inputs.
    return lambda _alive=call: graph.replay(), result
