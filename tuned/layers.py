"""How tables identify a problem with open sizes, and how they order its sizes.

The same layer has other symbols in every model, and other expressions at every depth. So tables look only at which
of a problem's sizes are open, and at their typical values. Each entry was measured at those values.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernelwright.errors import InputError
from kernelwright.ops import Problem
from kernelwright.ops.sizes import CLOSING, OPENING, Extent, parse, typical


def _with_sizes(value: Any, form: Callable[[Extent], Any]) -> Any:
    """JSON data in which each open size is replaced by its `form`."""
    if isinstance(value, dict):
        return {key: _with_sizes(item, form) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_sizes(item, form) for item in value]
    if isinstance(value, str) and value.startswith(OPENING):
        with suppress(InputError):  # a user's own kernel may have any text in a field
            return form(parse(value))
    return value


def _key(problem: dict[str, Any], form: Callable[[Extent], str]) -> str:
    text = json.dumps(problem, sort_keys=True)
    # Every start reads the user's tables, so a fixed problem is not walked.
    return json.dumps(_with_sizes(problem, form), sort_keys=True) if "\\u27e8" in text else text


def problem_key(problem: dict[str, Any]) -> str:
    """Identifies an entry and its journal: the layer, and the sizes at which it is measured."""
    return _key(problem, lambda size: f"any({typical(size)})")


def layer_key(problem: dict[str, Any]) -> str:
    """Equal for problems that differ only in their open sizes. For a fixed problem it is the `problem_key`."""
    return _key(problem, lambda _: "any")


def without_product_precision(problem: Problem) -> Problem:
    """Attention or matmul without its `precision`, which some stored keys lack. A convolution's key always has it."""
    is_product = problem.op in ("attention", "matmul")
    return problem.replace(precision=None) if is_product and "precision" in problem.to_dict() else problem


def at_typical_sizes(problem: dict[str, Any]) -> dict[str, Any]:
    fixed: dict[str, Any] = _with_sizes(problem, typical)
    return fixed


def open_sizes(problem: dict[str, Any]) -> list[Extent]:
    """In an order that is the same for all problems of a layer."""
    found: list[Extent] = []
    _with_sizes(dict(sorted(problem.items(), key=lambda field: (field[0] != "input", field[0]))), found.append)
    return found


def readable_json(value: Any, **options: Any) -> str:
    """As `json.dumps`, which escapes all but ASCII, except that the brackets around open sizes stay as they are."""
    brackets = {"\\u27e8": OPENING, "\\u27e9": CLOSING}
    return re.sub(r"\\(u27e[89]|.)", lambda escape: brackets.get(escape[0], escape[0]), json.dumps(value, **options))


def elements(problem: Problem) -> Extent:
    """The number of elements in all its inputs and outputs. A layer's ranges of sizes are ranges of this number."""
    total: Extent = sum(tensor.size for tensor in problem.inputs + problem.outputs)
    return total
