"""The order in which a kernel takes and gives its axes, where another than the network's layout spares a copy."""

from collections.abc import Sequence

from kernelwright.model.graph import (
    Cast,
    Chain,
    Graph,
    Layer,
    Readers,
    Reshape,
    Shape,
    View,
    is_convolution,
)
from kernelwright.model.lowering.buffers import Buffers
from kernelwright.model.lowering.views import Strided, order_of
from kernelwright.ops import MaxPool, Upsample
from kernelwright.ops.averaging import AveragePool
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.resized_argmax import MAX_PLANES, ResizedArgMax
from kernelwright.ops.sizes import typical


def layer_layout(layer: Layer, values: Sequence[Strided], buffers: Buffers, readers: Readers) -> str:
    """The network's, unless another spares a copy, or its indices pass to or from the caller in NCHW."""
    layout, rank = buffers.network.layout, len(values[0].shape)
    if rank == 2:  # a matrix has a row for each pixel
        return "NHWC"
    order = order_of(layout, rank)
    if isinstance(layer.problem, ResizedArgMax) and layer.problem.input[1] > MAX_PLANES:
        return "NHWC"
    # Pooling in either layout costs less than a copy to the other.
    if layer.any_layout or (isinstance(layer.problem, AveragePool | MaxPool) and len(layer.outputs) == 1):
        return layout if buffers.fewest_copies(values, [order, None]) == order else "NCHW"
    if isinstance(layer.problem, Upsample) and _is_channels_last_in_file(layer, values[0], buffers, readers):
        return "NHWC"
    if isinstance(layer.problem, Upsample) and _leaves_larger(layer, readers):
        return "NCHW"
    returned = any(None in readers[name] for name in layer.outputs[1:])
    integers = [value for value in values if not DTYPES[buffers.dtype_of(value)].is_float]
    indices = [] if is_convolution(layer) else integers
    indices_fit = all(buffers.is_dense(value, order) for value in indices)
    return layout if indices_fit and not returned else "NCHW"


def _is_channels_last_in_file(layer: Layer, x: Strided, buffers: Buffers, readers: Readers) -> bool:
    """Whether its input lies in NHWC, and its readers transpose its result to that."""
    order, views = order_of("NHWC", len(x.shape)), readers[layer.outputs[0]]
    return buffers.is_dense(x, order) and all(isinstance(view, View) and view.axes == order for view in views)


def _leaves_larger(layer: Layer, readers: Readers) -> bool:
    """Whether its result goes only to the caller, but for an activation, and its input is the smaller to copy."""
    after = readers[layer.outputs[0]]
    if len(after) == 1 and isinstance(chain := after[0], Chain) and len(chain.inputs) == 1:
        after = readers[chain.outputs[0]]
    return not any(after) and typical(layer.problem.outputs[0].size - layer.problem.inputs[0].size) > 0


def order_for_readers(name: str, graph: Graph, readers: Readers, layout: str) -> Shape:
    """For a batch of matrices that may be written in any order: one in which the views of it are dense."""
    *batch, rows, columns = range(len(graph.shapes[name]))
    orders = [(*batch[:at], rows, *batch[at:], columns) for at in range(len(batch), -1, -1)]
    orders += [(*batch, columns, rows)]

    def needs_copy(order: Shape) -> bool:
        value: Strided | None = Strided.whole(0, graph.shapes[name], order)
        reader = readers[name][0]
        while value and isinstance(reader, Cast | Reshape | View):
            shape = graph.sizes.simplest_shape(graph.shapes[reader.outputs[0]])
            if isinstance(reader, View):
                value = value.viewed(shape, reader.axes, reader.steps, reader.starts)
            else:
                value = value.reshaped(shape)
            reader = readers[reader.outputs[0]][0]
        wanted = layout if isinstance(reader, Layer) else "NCHW"
        return not (value and value.lies_in(order_of(wanted, len(value.shape))))

    return min(orders, key=needs_copy)
