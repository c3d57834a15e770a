"""Opening an ONNX file: its opset, its nodes in order, and the shapes of its inputs."""

import graphlib
import heapq
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from kernelwright.errors import InputError, suggestion
from kernelwright.model.graph import Shape
from kernelwright.ops import fields
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Size, symbol_name, symbols

try:
    import onnx
    import onnx.external_data_helper
    import onnx.inliner
    from google.protobuf.message import DecodeError
except ImportError as error:
    raise InputError("reading a model needs the onnx package: pip install 'kernelwright[onnx]'") from error

FIRST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")

# A file's path, its content, or the parsed model.
ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def source_name(source: ModelSource) -> str:
    """What messages call the model."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"


def read_file(source: ModelSource) -> onnx.ModelProto:
    """A model that the caller may change, with its external data loaded and its functions inlined."""
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
        raise InputError(
            "a model is given by the path of its ONNX file, as bytes or as an onnx.ModelProto, "
            f"not as {type(source).__name__}"
        )
    path = source_name(source)
    try:
        model = _load(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else _copy(source)
        for holder in (model, *model.functions):
            _keep_highest_opset(holder)
        if model.functions:
            model = _inlined(model)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read the model {error.filename or path}: {error.strerror or error}") from error
    except (DecodeError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        if linked := re.search(r"stored in (.*), but it has multiple hard links", str(error)):
            raise InputError(
                f"cannot read the model {path}: its data file {linked[1]} has a second hard link, which the onnx "
                "package refuses on purpose; copy the model and that file to another folder, and load the copy"
            ) from error
        raise InputError(f"{path} is damaged, or is not an ONNX file: {error}") from error
    if not model.graph.output or not any(entry.domain in STANDARD_DOMAINS for entry in model.opset_import):
        raise InputError(f"{path} is damaged, or is not an ONNX file: it has no graph with outputs and an opset")
    if any(isinstance(name, bytes) for name in _names(model.graph)):  # as protobuf gives what is not UTF-8
        raise InputError(f"{path} is damaged: a name in it is not text")
    last = onnx.defs.onnx_opset_version()
    operators = (node.op_type for node in all_nodes(model.graph.node))
    if opset(model) > last or (opset(model) < FIRST_OPSET and not _alike(operators, opset(model), FIRST_OPSET)):
        upgrade = ", or upgrade the onnx package" if opset(model) > last else ""
        raise InputError(
            f"{path} has opset {opset(model)}, but opsets {FIRST_OPSET} to {last} are supported; "
            f"export it again with one of those{upgrade}"
        )
    return model


def _keep_highest_opset(holder: onnx.ModelProto | onnx.FunctionProto) -> None:
    """Where a domain is listed twice, the specification binds its nodes to the highest version."""
    highest: dict[str, int] = {}
    for entry in holder.opset_import:
        domain = "" if entry.domain in STANDARD_DOMAINS else entry.domain
        highest[domain] = max(entry.version, highest.get(domain, entry.version))
    del holder.opset_import[:]
    holder.opset_import.extend(onnx.OperatorSetIdProto(domain=name, version=n) for name, n in highest.items())


def _load(path: Path) -> onnx.ModelProto:
    """onnx follows no link to external data. But in a download cache the model and its data are both links into
    one folder, and there the data does lie beside the model."""
    model, home = onnx.load(path, format="protobuf", load_external_data=False), path.resolve().parent
    for tensor in model.graph.initializer if path.is_symlink() else ():
        for entry in list(tensor.external_data):
            if entry.key == "location" and (target := (path.parent / entry.value).resolve()).parent == home:
                entry.value = target.name
                onnx.external_data_helper.load_external_data_for_tensor(tensor, str(home))
                tensor.data_location = onnx.TensorProto.DEFAULT
    onnx.load_external_data_for_model(model, str(path.absolute().parent))
    return model


def _copy(source: bytes | bytearray | memoryview | onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    if isinstance(source, onnx.ModelProto):
        model.CopyFrom(source)
    else:
        model.ParseFromString(bytes(source))
    if outside := [each.name for each in _all_tensors(model) if onnx.external_data_helper.uses_external_data(each)]:
        raise InputError(
            f"the model keeps its constant {outside[0]!r} in another file, and has no folder to find that in; "
            "give the model's path, or what onnx.load makes of it"
        )
    return model


def _all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    nodes = list(all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]))
    yield from (attribute.t for node in nodes for attribute in node.attribute)
    for graph in (model.graph, *(graph for node in nodes for graph in _subgraphs(node))):
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx's inliner drops the defaults of a function's attributes, and passes over a function of another opset."""
    versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    for function in model.functions:
        operators = {node.op_type for node in all_nodes(function.node) if node.domain in STANDARD_DOMAINS}
        for entry in function.opset_import:
            if versions and entry.domain in STANDARD_DOMAINS and _alike(operators, entry.version, versions[0]):
                entry.version = versions[0]
    defaults = {(f.domain, f.name, f.overload): list(f.attribute_proto) for f in model.functions}
    for node in all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        given = {attribute.name for attribute in node.attribute}
        callee = node.domain, node.op_type, node.overload
        node.attribute.extend(default for default in defaults.get(callee, ()) if default.name not in given)
    return onnx.inliner.inline_local_functions(model)


def _alike(operators: Iterable[str], *opsets: int) -> bool:
    """Whether each operator has one definition in all the opsets."""
    return all(
        len({onnx.defs.has(op, version) and onnx.defs.get_schema(op, version).since_version for version in opsets}) == 1
        for op in operators
    )


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from all_nodes(graph.node)


def _own_tensors(graph: onnx.GraphProto) -> set[str]:
    written = (name for node in graph.node for name in node.output if name)
    return {*written, *initializers(graph), *(value.name for value in graph.input)}


def rename_own_tensors(graph: onnx.GraphProto, suffix: str) -> None:
    """For a subgraph that is to join its parent: another subgraph may use the same names."""
    names, nodes = {name: name + suffix for name in _own_tensors(graph)}, list(all_nodes(graph.node))
    for listed in (side for node in nodes for side in (node.input, node.output)):
        listed[:] = [names.get(name, name) for name in listed]
    for each in (graph, *(inner for node in nodes for inner in _subgraphs(node))):
        for value in (*each.input, *each.output, *each.initializer, *(s.values for s in each.sparse_initializer)):
            value.name = names.get(value.name, value.name)


def initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    return {tensor.name: tensor for tensor in graph.initializer} | {s.values.name: s for s in graph.sparse_initializer}


def array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, onnx.TensorProto):
        return onnx.numpy_helper.to_array(tensor)
    values, indices = array(tensor.values), array(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    # Each value has its offset, or its coordinates.
    dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values)
    return dense


def _names(graph: onnx.GraphProto) -> Iterator[object]:
    yield from (value.name for value in (*graph.input, *graph.output, *graph.initializer))
    for node in graph.node:
        yield from (node.name, node.op_type, *node.input, *node.output, *(each.name for each in node.attribute))


def graph_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older exporters list the weights among the inputs too."""
    constants = initializers(graph)
    return [value for value in graph.input if value.name not in constants]


def numpy_dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    element = value.type.tensor_type.elem_type
    if element not in onnx.helper.get_all_tensor_dtypes():
        raise InputError(f"input {value.name!r} is not a tensor of a known type")
    return onnx.helper.tensor_dtype_to_np_dtype(element)


def input_shapes(source: ModelSource, shapes: Any) -> dict[str, Shape]:
    """The `resolved_shape` of each input."""
    graph = read_file(source).graph
    given = given_shapes(graph, shapes)
    return {value.name: resolved_shape(value.name, value.type, given.get(value.name)) for value in graph_inputs(graph)}


def given_shapes(graph: onnx.GraphProto, shapes: Any) -> dict[str, Shape]:
    inner = (name for node in graph.node for name in node.output)
    return checked_shapes({} if shapes is None else shapes, (value.name for value in graph_inputs(graph)), inner)


def declared_shape(value: onnx.ValueInfoProto) -> tuple[int | None, ...] | None:
    """With None for an open dimension. None if not even the rank is known."""
    sizes = dimensions(value.type)
    return None if sizes is None else tuple(size if isinstance(size, int) and size else None for size in sizes)


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """A copy that gives these tensors instead."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return copy


def opset(model: onnx.ModelProto) -> int:
    return next(int(entry.version) for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)


def node_label(node: onnx.NodeProto) -> str:
    """Many exporters give nodes no name."""
    return str(node.name or next(iter(node.output), node.op_type))


def node_key(node: onnx.NodeProto) -> str:
    """Unlike its name, its first output is unique."""
    return str(next(filter(None, node.output), ""))


def tensors_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its subgraphs take from around them."""
    yield from filter(None, node.input)
    for graph in _subgraphs(node):
        own, read = _own_tensors(graph), [name for inner in graph.node for name in tensors_read(inner)]
        yield from (name for name in (*read, *(value.name for value in graph.output)) if name not in own)


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in the file's order as far as that puts writers before readers."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.output}
    earlier: dict[int, list[int]] = {}
    waiting = [writers[name] for name in outputs if name in writers]
    while waiting:
        if (index := waiting.pop()) not in earlier:
            earlier[index] = [writers[name] for name in tensors_read(nodes[index]) if name in writers]
            waiting += earlier[index]
    sorter = graphlib.TopologicalSorter(earlier)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        circle = ", ".join(repr(node_label(nodes[index])) for index in error.args[1][1:])
        raise InputError(f"the model is damaged: the nodes {circle} depend on one another") from None
    ordered: list[onnx.NodeProto] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(waiting, index)
        sorter.done(index := heapq.heappop(waiting))
        ordered.append(nodes[index])
    return ordered


def nodes_to_import(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The `needed_nodes`, less those of their further outputs that would cost work and that nothing reads."""
    outputs = [value.name for value in graph.output]
    nodes = needed_nodes(graph.node, outputs)
    read = {name for node in nodes for name in tensors_read(node)}.union(outputs)
    for node in nodes:
        if node.op_type in ("MaxPool", "Dropout", "LayerNormalization") and not read.intersection(node.output[1:]):
            del node.output[1:]
    return nodes


def dimensions(type_: onnx.TypeProto) -> list[int | str] | None:
    """A tensor's sizes, with a name for each that is open; None if not even its rank is known."""
    if not type_.tensor_type.HasField("shape"):
        return None
    sizes = type_.tensor_type.shape.dim
    return [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?" for d in sizes]


def checked_shapes(shapes: Any, inputs: Iterable[str], inner: Iterable[str]) -> dict[str, Shape]:
    """The caller's shapes. They may also be for inner tensors, whose size can depend on the data.

    None leaves a dimension open. So does a symbol, which also gives its name and its typical value.
    """
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict from an input's name to its sizes, not {shapes!r}")
    names, checked = list(inputs), {}
    known = {*names, *inner}
    for name, sizes in shapes.items():
        if name not in known:
            raise InputError(f"the model has no input {name!r}; {suggestion(name, names)}")
        if not fields.is_sequence(sizes):
            raise InputError(f"the shape of {name!r} must be a list of sizes, not {sizes!r}")
        checked[name] = tuple(_checked_size(f"each size in the shape of {name!r}", size) for size in sizes)
    given = {size for shape in checked.values() for size in shape if isinstance(size, Size)}
    if len({name for size in given for name in symbols(size)}) < len(given):
        raise InputError(
            f"open sizes of one name must have one typical value, but shapes has {sorted(map(str, given))}"
        )
    return checked


def _checked_size(field: str, size: object) -> object:
    return size if size is None or symbol_name(size) else fields.integer(field, size)


def resolved_shape(name: str, type_: onnx.TypeProto, given: Shape | None) -> Shape:
    """An input's shape: the caller's, where it agrees with the file's. It has None for a dimension that stays open."""
    declared = dimensions(type_)
    # Some exporters write 0 for an open size.
    sizes = ["?" if size == 0 else size for size in declared or ()]
    text = "no shape" if declared is None else f"the shape ({', '.join(map(str, sizes))})"
    if given is None:
        if declared is None:
            raise InputError(
                f"input {name!r} has no shape in the file; give one with --shape {name}=1,3,any,any "
                f"or shapes={{{name!r}: (1, 3, None, None)}}"
            )
        return tuple(None if isinstance(size, str) else size for size in sizes)
    agree = all(isinstance(size, str) or size == own for size, own in zip(sizes, given, strict=False))
    if declared is not None and not (agree and len(sizes) == len(given)):
        shown = tuple(None if isinstance(size, Size) else size for size in given)
        raise InputError(f"input {name!r} has {text} in the file, so it cannot have the shape {shown}")
    return given
