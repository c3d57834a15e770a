"""Random problems of the operators that index, scan and select."""

from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.indexing import INDEX_DTYPES, SCATTER_REDUCTIONS
from kernelwright.ops.sizes import symbol


def _sizes(rng, most):
    return [rng.choice([1, 2, 3, 16, rng.randint(1, 40)]) for _ in range(rng.randint(0, most))]


def _indexing(rng):
    outer, inner = _sizes(rng, 2), rng.choice([_sizes(rng, 2), _sizes(rng, 2), [rng.randint(200, 700)]])
    lengths = [rng.choice([1, 2, rng.randint(1, 50)]) for _ in range(rng.choice([1, 1, 2, 3]))]
    axis, shorter, shared = len(outer), rng.random() < 0.25, rng.choice([0, 0.5, 1])
    selection = [rng.randint(1, size) if shorter else size for size in outer + inner]
    indices = [1 if rng.random() < shared else size for size in selection]
    count = [rng.choice([1, 5, rng.randint(1, 300)])]
    return {
        "input": outer + lengths + inner,
        "axis": axis,
        "selection": selection[:axis] + count + selection[axis:],
        "indices": indices[:axis] + count + indices[axis:] + [len(lengths)],
        "index_dtype": rng.choice(INDEX_DTYPES),
    }


def _lines(rng):
    outer, length = _sizes(rng, 2), rng.choice([1, 9, rng.randint(1, 80), rng.randint(500, 3000)])
    return {"input": [*outer, length, *rng.choice([[], _sizes(rng, 2), [150]])], "axis": len(outer)}


def _scan(rng):
    flags = {name: rng.random() < 0.5 for name in ("exclusive", "reverse")}
    return _lines(rng) | flags | {"operation": rng.choice(["sum", "sum", "prod"])}


def _top_k(rng):
    fields = _lines(rng)
    length = fields["input"][fields["axis"]]
    return fields | {"count": rng.choice([1, 3, length, rng.randint(1, length)]), "largest": rng.random() < 0.5}


def _in_any_dtype(drawer):
    return lambda rng: drawer(rng) | {"dtype": rng.choice(["f32", "f16", "i64", rng.choice(list(DTYPES))])}


DRAWERS = {
    "gather": _in_any_dtype(_indexing),
    "scatter": _in_any_dtype(lambda rng: _indexing(rng) | {"reduction": rng.choice([None, None, *SCATTER_REDUCTIONS])}),
    "scan": _in_any_dtype(_scan),
    "top_k": _in_any_dtype(_top_k),
}


def opened(rng, problem):
    """The problem with some of its sizes open."""
    shape = [symbol(f"axis{axis}", n) if rng.random() < 0.6 else n for axis, n in enumerate(problem.input)]
    if problem.op == "scan":
        return problem.replace(input=shape)
    count = symbol("count", problem.count) if rng.random() < 0.5 else problem.count
    if problem.op == "top_k":
        return problem.replace(input=shape, count=count)

    def beside_count(sizes, middle):
        return [*sizes[: problem.axis], middle, *sizes[problem.indexed.stop :]]

    pairs = zip(beside_count(problem.input, problem.count), beside_count(shape, count), problem.selection, strict=True)
    selection = [size if whole == taken else taken for whole, size, taken in pairs]
    indices = [
        size if n == taken else n for n, taken, size in zip(problem.indices, problem.selection, selection, strict=False)
    ]
    return problem.replace(input=shape, selection=selection, indices=[*indices, problem.indices[-1]])
