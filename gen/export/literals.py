"""Python values as C literals, for the export's templates."""

import re
from collections.abc import Iterable
from typing import Any


def text(value: str) -> str:
    return data(value.encode())


def data(content: bytes) -> str:
    """A string of these bytes. Octal escapes end by themselves, and "??" would start a trigraph."""
    named = {"\\": r"\\", '"': r"\"", "\n": r"\n"}
    characters = (named.get(chr(b), chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in content)
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", "".join(characters)) + '"'


def braces(values: Iterable[Any] | None) -> str:
    """An initializer, with tuples nested. C has no empty one, so that is {0}."""
    items = [braces(value) if isinstance(value, tuple) else str(value) for value in values or ()]
    return "{" + (", ".join(items) or "0") + "}"


def flag(value: object) -> str:
    return "true" if value else "false"


def real(value: float) -> str:
    return repr(float(value)).replace("inf", "INFINITY")
