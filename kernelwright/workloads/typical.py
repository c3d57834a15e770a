"""The sizes at which a workload with open sizes is tuned: the user's typical input shapes, or else a spread."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from kernelwright.errors import InputError, suggestion
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import Size, is_measured, substituted, symbols
from kernelwright.ops.valid_sizes import Values, values_that_meet
from kernelwright.tuned.typical_sizes import spread
from kernelwright.workloads.workload import Workload

if TYPE_CHECKING:
    from kernelwright.model.network import Network

Shape = tuple[int, ...]


def tuning_sizes(work: Workload, typical: Mapping[str, Sequence[Shape]]) -> Sequence[Values]:
    """Values for the workload's symbols, the smallest first. A workload of fixed sizes has none.

    `typical` has shapes by the names of a model's inputs. The inputs' first shapes make one size, and so on.
    """
    if typical and work.parts:
        raise InputError(
            "--typical cannot give the sizes after a node of the fallback's; fix them with --shape instead"
        )
    if work.model is None:
        if typical:
            advice = "give it to `generate`" if work.target else "these problems have their own `input`"
            raise InputError(f"--typical is for ONNX models; {advice}")
        return work.sizes
    network = work.model.network(work.layouts[0])
    if not network.symbols:
        if typical:
            raise InputError(f"--typical is for open sizes, but all of {work.name}'s are fixed; write `any` in --shape")
        return []
    if not typical:
        if sizes := spread(network.symbols, network.requirements, list(dict.fromkeys(work.problems))):
            return sizes
        raise InputError(f"found no size that {work.name} can take; name one with --typical")
    if len({len(shapes) for shapes in typical.values()}) > 1:
        counts = " and ".join(f"{len(shapes)} for {name!r}" for name, shapes in typical.items())
        raise InputError(f"--typical must give each input as many shapes, not {counts}")
    sizes = [values_of(network, dict(zip(typical, row, strict=True))) for row in zip(*typical.values(), strict=True)]
    for values in sizes:
        _require_valid(network, values)
    return sorted(sizes, key=lambda values: sum(substituted(network.buffers[i].size, values) for i in network.inputs))


def values_of(network: "Network", shapes: Mapping[str, Shape]) -> Values:
    """The values of the symbols at these shapes of the inputs. A symbol of other inputs keeps its typical value."""
    inputs, values = {network.buffers[i].name: network.buffers[i].shape for i in network.inputs}, Values()
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(f"the model has no input {name!r}; {suggestion(name, list(inputs))}")
        for own, length in itertools.zip_longest(inputs[name], shape):
            if isinstance(own, Size) and length:
                (symbol,) = symbols(own)
                if values.setdefault(symbol, length) != length:
                    raise InputError(f"the open size {symbol!r} cannot be both {values[symbol]} and {length}")
            elif own != length:
                form = ",".join("any" if isinstance(size, Size) else str(size) for size in inputs[name])
                raise InputError(f"input {name!r} has the shape {form}, so {shape} cannot be a typical one")
    return network.symbols | values | _measured_values(network, network.symbols | values)


def _measured_values(network: "Network", values: Values) -> Values:
    """Near their typical ones, and valid with these values of the other symbols if there are such."""
    measured = {name: values[name] for names in network.readouts.values() for name in names}
    given = {name: value for name, value in values.items() if name not in measured}
    rules = [
        rule._replace(value=substituted(rule.value, given), limit=substituted(rule.limit, given))
        for rule in network.requirements
        if is_measured(rule.value - rule.limit)
    ]
    found = values_that_meet(rules, measured, nearest=True)
    return found if isinstance(found, dict) else measured


def _require_valid(network: "Network", values: Values) -> None:
    def shapes(values: Values) -> str:
        inputs = (network.buffers[i] for i in network.inputs)
        return " ".join(f"{x.name}={','.join(map(str, substituted(x.shape, values)))}" for x in inputs)

    try:
        SizeProgram(list(values), network.requirements, ())(values)
    except InputError as error:
        nearest = values_that_meet(network.requirements, values, nearest=True)
        advice = f"; it can take {shapes(nearest)}" if isinstance(nearest, dict) else ""
        raise InputError(f"the model cannot take the typical size {shapes(values)}: {error}{advice}") from None
