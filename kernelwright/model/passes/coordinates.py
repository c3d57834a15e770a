"""The nodes that compute where an image is sampled. They need f32, and are no images to lay out in NHWC."""

from kernelwright.model.graph import Cast, Chain, Graph, Join, Node, Normalization, Operation, Pointwise, Reshape, View
from kernelwright.ops.grid_sample import GridSample
from kernelwright.ops.resample import Resample
from kernelwright.ops.roi_align import RoiAlign


def coordinate_nodes(graph: Graph) -> set[Node]:
    """Those from which a grid or a list of regions comes, back to the layers and the statistics."""
    producers, found = graph.producers(), set[Node]()
    operations = [node for node in graph.nodes if isinstance(node, Operation)]
    waiting = [node.inputs[1] for node in operations if isinstance(node.problem, GridSample | RoiAlign)]
    while waiting:
        if (node := producers.get(waiting.pop())) and node not in found and _is_arithmetic(node):
            found.add(node)
            waiting += node.inputs
    return found


def _is_arithmetic(node: Node) -> bool:
    if isinstance(node, Operation):
        return isinstance(node.problem, Resample)
    return isinstance(node, Pointwise | Chain | Reshape | View | Join | Cast) and not isinstance(node, Normalization)
