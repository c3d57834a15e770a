"""A network with fixed shapes and no layout yet. Tensors go by their names, and have ONNX's order of axes."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from kernelwright.ops.dtypes import Array
from kernelwright.ops.formula import Formula
from kernelwright.ops.problem import ImageProblem

Shape: TypeAlias = tuple[int, ...]


@dataclass(eq=False, kw_only=True)
class Node:
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # of the file's nodes that this one does the work of


@dataclass(eq=False, kw_only=True)
class Layer(Node):
    """An operator on images. Its problem is in NCHW and f32; `operands` are for that problem's `prepare`.

    Its tensors may also be matrices, with a row for each pixel.
    """

    problem: ImageProblem
    operands: dict[str, Array] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class Pointwise(Node):
    """One step of a formula. Its inputs broadcast, and may be constants."""

    operator: str
    numbers: tuple[float, ...] = ()


@dataclass(eq=False, kw_only=True)
class Chain(Node):
    """Pointwise nodes that run as one kernel."""

    formula: Formula
    constants: list[Array]


@dataclass(eq=False, kw_only=True)
class Join(Node):
    axis: int


@dataclass(eq=False, kw_only=True)
class Padding(Node):
    before: Shape
    after: Shape
    mode: str
    fill: float


@dataclass(eq=False, kw_only=True)
class Reshape(Node):
    pass


@dataclass(eq=False, kw_only=True)
class View(Node):
    """Transposes, slices and repeats: output axis i moves by steps[i] along the input's axes[i], from `starts`."""

    axes: Shape
    steps: Shape
    starts: Shape


class Port(NamedTuple):
    """An input or output of the whole network."""

    tensor: str
    dtype: str  # "f32", "f16", or "u32" for pooling indices


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)  # each after those that it reads from
    shapes: dict[str, Shape] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)

    def new_tensor(self, hint: str, shape: Shape) -> str:
        name = f"{hint}#{len(self.shapes)}"
        while name in self.shapes:
            name += "#"
        self.shapes[name] = shape
        return name

    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    def readers(self) -> defaultdict[str, list[Node | None]]:
        """The nodes that read each tensor, once for each time that they do. None stands for the caller."""
        readers: defaultdict[str, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        for port in self.outputs.values():
            readers[port.tensor].append(None)
        return readers

    def prune(self) -> None:
        """Drops the nodes that no output depends on."""
        needed, kept = {port.tensor for port in self.outputs.values()}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]


def per_channel(constant: Array, shape: Shape) -> Array | None:
    """The constant as one value for each channel, if that is all it is when broadcast to `shape`."""
    if not 2 <= len(shape) >= constant.ndim:
        return None
    sizes = (1,) * (len(shape) - constant.ndim) + constant.shape
    if sizes[1] not in (1, shape[1]) or constant.size != sizes[1]:
        return None
    return constant.reshape(-1).repeat(shape[1] // sizes[1])
