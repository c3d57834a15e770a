"""Einsum, as views, sums and matrix products. The passes after the import then treat it as they treat those."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.errors import InputError
from kernelwright.model.graph import View
from kernelwright.model.importer.operators.products import arranged, product
from kernelwright.model.importer.source import AnyDType, Converter, Source
from kernelwright.ops.sizes import typical

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    """A tensor with a label for each axis. The axes of an ellipsis are labelled "-1", "-2", … from its end."""

    tensor: str
    labels: list[str]


def _labels(subscripts: str, rank: int | None, elided: int = 0) -> list[str]:
    """The ellipsis stands for the axes that `rank` leaves over or, with no rank, for `elided` axes."""
    if not (match := _SUBSCRIPTS.fullmatch(subscripts)):
        raise InputError(f"the subscripts {subscripts!r} must be letters, with at most one '...'")
    before, ellipsis, after = match.groups("")
    count = elided if rank is None else rank - len(before + after)
    labels = [*before, *(map(str, range(-count, 0)) if ellipsis else ()), *after]
    if rank not in (None, len(labels)):
        raise InputError(f"the subscripts {subscripts!r} do not fit an input with {rank} axes")
    return labels


def _parse(node: Source) -> tuple[list[_Term], list[str]]:
    """The inputs with their labels, and the labels of the output."""
    equation = node.attribute("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    if len(given := left.split(",")) != len(node.inputs):
        raise InputError(f"the equation {equation!r} does not have subscripts for its {len(node.inputs)} inputs")
    terms = [_Term(x, _labels(text, len(node.shape(x)))) for x, text in zip(node.inputs, given, strict=True)]
    used = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = _labels(right, None, elided=sum(not label.isalpha() for label in set(used)))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise InputError(f"the output of the equation {equation!r} must have distinct subscripts from its inputs")
    return terms, output


class _Einsum:
    def __init__(self, node: Source, terms: Sequence[_Term]) -> None:
        self.node = node
        self.sizes: dict[str, Any] = {}
        for tensor, labels in terms:
            for axis, (label, size) in enumerate(zip(labels, node.shape(tensor), strict=True)):
                if self.sizes.get(label, 1) == 1:
                    self.sizes[label] = size
                elif size != 1:
                    subject = f"to match the other axes with its subscript, axis {axis} of {node.described(tensor)}"
                    self.sizes[label] = node.agreed(size, self.sizes[label], subject)

    def _lengths(self, term: _Term) -> Mapping[str, Any]:
        """As the term's own shape writes them."""
        return dict(zip(term.labels, self.node.shape(term.tensor), strict=True))

    def grouped(self, term: _Term, groups: Sequence[Sequence[str]]) -> str:
        """The tensor with one axis for each group of labels. Labels that the term lacks count as 1."""
        lengths = self._lengths(term)
        axes = [term.labels.index(label) for group in groups for label in group if label in lengths]
        shape = tuple(math.prod(lengths.get(label, 1) for label in group) for group in groups)
        return arranged(self.node, term.tensor, axes, shape)

    def distinct(self, term: _Term) -> _Term:
        """Without the axes that broadcast, and with the diagonal of those that share a label."""
        node, shape = self.node, self.node.shape(term.tensor)
        kept = [axis for axis, label in enumerate(term.labels) if shape[axis] != 1 or self.sizes[label] == 1]
        x = arranged(node, term.tensor, range(len(shape)), tuple(shape[axis] for axis in kept))
        own = [term.labels[axis] for axis in kept]
        labels = list(dict.fromkeys(own))
        if labels == own:
            return _Term(x, own)
        # With a label's axes merged into one, the diagonal is a slice of it.
        runs = [[shape[axis] for axis in kept if term.labels[axis] == label] for label in labels]
        order = sorted(range(len(own)), key=lambda axis: labels.index(own[axis]))
        merged = arranged(node, x, order, tuple(map(math.prod, runs)))
        steps = tuple(sum(math.prod(run[i + 1 :]) for i in range(len(run))) for run in runs)
        view = View(axes=tuple(range(len(runs))), steps=steps, starts=(0,) * len(runs), inputs=[merged])
        return _Term(node.add(view, tuple(run[0] for run in runs)), labels)

    def summed(self, term: _Term, needed: Collection[str]) -> _Term:
        """Over the labels that are not needed."""
        lengths, labels = self._lengths(term), [label for label in term.labels if label in needed]
        axes = [axis for axis, label in enumerate(term.labels) if label not in needed and lengths[label] != 1]
        x = self.node.reduced(term.tensor, axes, "sum") if axes else term.tensor
        return _Term(arranged(self.node, x, range(len(lengths)), tuple(lengths[label] for label in labels)), labels)

    def multiplied(self, a: _Term, b: _Term, needed: Sequence[str]) -> _Term:
        """The product of two terms, summed over the labels that are not needed. `needed` starts with the output's."""
        rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
        batch = [label for label in needed if label in a.labels and label in b.labels]
        depth = [label for label in a.labels if label not in needed]
        if not depth or not rows + columns:
            labels = [*(label for label in needed if label in a.labels + b.labels), *depth]
            factors = (self.grouped(term, [[label] for label in labels]) for term in (a, b))
            return self.summed(_Term(self.node.step("mul", *factors), labels), needed)
        # The factor that has the output's last label goes on the right, which spares a transpose.
        if max(rows + columns, key=needed.index) in rows and columns:
            a, b, rows, columns = b, a, columns, rows
        outer = [[label] for label in batch]
        y = product(self.node, self.grouped(a, [*outer, rows, depth]), self.grouped(b, [*outer, depth, columns]))
        lengths = {**self._lengths(b), **self._lengths(a)}
        shape = *self.node.shape(y)[:-2], *(lengths[label] for label in rows + columns)
        return _Term(self.node.reshaped(y, shape), batch + rows + columns)


@AnyDType
def einsum(node: Source, x: str) -> str:
    """Several operands are multiplied in pairs, and the pair with the smallest product comes first."""
    terms, output = _parse(node)
    steps = _Einsum(node, terms)
    terms = list(map(steps.distinct, terms))

    def needed(*taken: int) -> list[str]:
        """The labels of the output and of the other terms."""
        others = (label for number, term in enumerate(terms) if number not in taken for label in term.labels)
        return list(dict.fromkeys([*output, *others]))

    def rank(pair: tuple[int, int]) -> tuple[bool, int]:
        """A kernel needs an input, so two constants are never a pair."""
        labels = {label for number in pair for label in terms[number].labels}.intersection(needed(*pair))
        constant = all(terms[number].tensor in node.graph.constants for number in pair)
        return constant, math.prod(typical(steps.sizes[label]) for label in labels)

    terms = [steps.summed(term, needed(number)) for number, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=rank)
        terms[first] = steps.multiplied(terms[first], terms[second], needed(first, second))
        del terms[second]
    return steps.grouped(terms[0], [[label] for label in output])


CONVERTERS: dict[str, Converter] = {"Einsum": einsum}
