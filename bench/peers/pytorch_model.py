"""The benchmark's networks in PyTorch. On an NVIDIA GPU they are replayed from a CUDA graph, so no Python is timed.

Batch norm is folded into the convolution before it, as a careful user would.
"""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

import onnx
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from kernelwright.ops.dtypes import Array


def _convolution(transposed: bool) -> Callable[..., Any]:
    def convolve(x: Any, w: Any, bias: Any = None, *, pads: Any, strides: Any, group: int = 1, **more: Any) -> Any:
        options = {"stride": strides, "padding": pads[: len(strides)], "groups": group}
        options |= {"dilation": more.get("dilations", 1)}
        options |= {"output_padding": more.get("output_padding", 0)} if transposed else {}
        return getattr(functional, f"conv{'_transpose' * transposed}{len(strides)}d")(x, w, bias, **options)

    return convolve


def _resize(x: Any, _: Any, scales: list[float], mode: bytes = b"nearest", **__: Any) -> Any:
    return functional.interpolate(x, scale_factor=scales[2:], mode="nearest" if mode == b"nearest" else "bilinear")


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
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "GroupNormalization": lambda x, scale, bias, num_groups: functional.group_norm(x, num_groups, scale, bias),
    "HardSigmoid": lambda x, alpha: functional.hardsigmoid(x),
    "HardSwish": functional.hardswish,
    "InstanceNormalization": lambda x, scale, bias: functional.instance_norm(x, weight=scale, bias=bias),
    "LayerNormalization": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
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


class Network:
    def __init__(self, model: onnx.ModelProto, half: bool, channels_last: bool, device: str = "cuda") -> None:
        self._dtype, self._device = torch.float16 if half else torch.float32, device
        self._order = torch.channels_last if channels_last else torch.contiguous_format
        values = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in model.graph.initializer}
        self._nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        for node in model.graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            if node.op_type == "BatchNormalization":
                op, (_, weights, bias), outputs, _ = self._nodes[-1]
                scale, shift, mean, variance = (values[name] for name in node.input[1:])
                values[weights], values[bias] = fuse_conv_bn_weights(
                    values[weights], values[bias], mean, variance, 1e-5, scale, shift, transpose=op == "ConvTranspose"
                )
                outputs[:] = node.output
                continue
            attributes |= {"return_indices": True} if len(node.output) > 1 else {}
            self._nodes.append((node.op_type, list(node.input), list(node.output), attributes))
        numbers = {name for op, inputs, _, _ in self._nodes if op in ("Clip", "Resize") for name in inputs}
        self._constants: dict[str, Any] = {"": None}
        for name, value in values.items():
            self._constants[name] = value.tolist() if name in numbers or not value.dim() else self._placed(value)

    def _placed(self, tensor: Any) -> Any:
        tensor = tensor.detach().to(self._device, self._dtype)
        return tensor.contiguous(memory_format=self._order) if tensor.dim() == 4 else tensor

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        """The last node's result. As in kernelwright, what goes in and out is f32 in NCHW."""
        values = self._constants | {name: self._placed(tensor) for name, tensor in inputs.items()}
        for op, names, outputs, attributes in self._nodes:
            result = _OPERATORS[op](*(values[name] for name in names), **attributes)
            values.update(zip(outputs, result if isinstance(result, tuple) else [result], strict=True))
        return result.float().contiguous()


def as_module(model: onnx.ModelProto) -> Any:
    """An ordinary module on the CPU, with parameters and a forward pass of straight calls."""
    network, root, graph = Network(model, False, False, "cpu"), torch.nn.Module(), torch.fx.Graph()
    tracer, values = torch.fx.proxy.GraphAppendingTracer(graph), dict(network._constants)
    values[model.graph.input[0].name] = torch.fx.Proxy(graph.placeholder("x"), tracer)
    for number, (name, value) in enumerate(network._constants.items()):
        if isinstance(value, torch.Tensor):
            root.register_parameter(f"weights{number}", torch.nn.Parameter(value))
            values[name] = torch.fx.Proxy(graph.get_attr(f"weights{number}"), tracer)
    for op, names, outputs, attributes in network._nodes:
        result = _OPERATORS[op](*(values[name] for name in names), **attributes)
        values |= {name: result[i] if len(outputs) > 1 else result for i, name in enumerate(outputs)}
    graph.output(result.node)
    return torch.fx.GraphModule(root, graph).eval()


class Module:
    """A module of a library, called as a Network is."""

    def __init__(self, module: Any, half: bool, channels_last: bool) -> None:
        self._dtype = torch.float16 if half else torch.float32
        self._module = copy.deepcopy(module).to("cuda", self._dtype)
        formats = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
        for weights in self._module.parameters():
            weights.data = weights.data.contiguous(memory_format=formats.get(weights.dim(), torch.contiguous_format))

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        with torch.no_grad():
            given = (x.to(self._dtype) if x.is_floating_point() else x for x in inputs.values())
            return self._module(*given).float().contiguous()


def replayed(network: Any, inputs: Mapping[str, Array], tf32: bool) -> tuple[Any, Any]:
    """A call that runs the network without waiting, and the tensor that it writes.

    A network that waits for the GPU as it runs, to read a size say, cannot be a graph, and is called as it is.
    """
    torch.backends.cudnn.benchmark = True
    tensors = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}

    def call() -> Any:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        return network(tensors)

    result = call()  # cuDNN searches now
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
