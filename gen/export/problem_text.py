"""A problem as text of key=value pairs, by which a C program looks its kernel up."""

import json
from typing import Any, NamedTuple

from kernelwright.errors import Error
from kernelwright.ops import Problem, problem_from_dict


class Field(NamedTuple):
    spellings: list[str]  # the full one first
    required: bool  # false if leaving it out gives the same problem


def problem_fields(problem: Problem) -> list[Field]:
    """Tries each shorter spelling on the problem's own class, so that C accepts what a workload file does."""
    data, fields = problem.to_dict(), []
    for key, value in data.items():
        others = {name: kept for name, kept in data.items() if name != key}
        shorter = [value[:3], value[:2], value[0]] if isinstance(value, list) and len(value) > 1 else []
        values = [value, *(short for short in shorter if _describes(others | {key: short}, problem))]
        spellings = dict.fromkeys(f"{key}={_spelling(one)}" for one in values)
        fields.append(Field(list(spellings), required=not _describes(others, problem)))
    return fields


def _describes(data: dict[str, Any], problem: Problem) -> bool:
    try:
        return problem_from_dict(data) == problem
    except Error:
        return False


def _spelling(value: Any) -> str:
    """Lists lose their outer brackets, texts their quotes and whole numbers their fractions; no space is left."""
    if isinstance(value, list):
        return ",".join(f"[{_spelling(item)}]" if isinstance(item, list) else _spelling(item) for item in value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**31:
        value = int(value)
    text = json.dumps(value, separators=(",", ":"))
    return (text[1:-1] if isinstance(value, str) else text).replace(" ", r"\u0020")
