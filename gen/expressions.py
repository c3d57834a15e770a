"""Integer expressions for generated source, written with Python's operators and free of trivial terms.

    >>> index = Expr("index")
    >>> print((index // 1 % 8 + 0) * 4 + index // 8 % 1)
    index % 8 * 4

`//` and `%` are C's, so their operands must not be negative. A term may be an open size, and a division by one
becomes a multiplication.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from kernelwright.ops.sizes import Extent, Size, reciprocal
from kernelwright.ops.windows import dense_strides

# How tightly an expression binds, as in C.
_LOOSE, _SUM, _PRODUCT, _ATOM = range(4)
_INNERMOST = re.compile(r"⟨[^⟩]*⟩|\([^()]*\)|\[[^\[\]]*\]")

Term: TypeAlias = "Expr | Extent | str"


def _binding(text: str) -> int:
    """Judged by the operators outside brackets, which generated source sets off with spaces."""
    while (outer := _INNERMOST.sub("_", text)) != text:
        text = outer
    operators = set(text.split()[1::2])
    if not operators:
        return _ATOM
    return _PRODUCT if operators <= {"*", "/", "%"} else _SUM if operators <= {"+", "-", "*", "/", "%"} else _LOOSE


class Expr:
    """Made from a number, or from C text such as a name."""

    def __init__(self, term: Term) -> None:
        self.text = str(term)
        # The number or the open size that it is, if it is no more than that.
        self.value: Any = term.value if isinstance(term, Expr) else term if isinstance(term, Size) else None
        if re.fullmatch(r"-?[0-9]+", self.text):
            self.value = int(self.text)

    @classmethod
    def named(cls, name: str, extent: Extent) -> "Expr":
        """The name that `Dialect.constants` gives an extent. A division by it is a multiplication if it is open."""
        result = cls(name)
        result.value = extent if isinstance(extent, Size) else None
        return result

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr | int | Size | str) and self.text == str(other)

    def __hash__(self) -> int:
        return hash(self.text)

    def _within(self, binding: int) -> str:
        return self.text if _binding(self.text) >= binding else f"({self.text})"

    def cast(self, type_: str) -> "Expr":
        return self if self.value is not None else Expr(f"({type_}){self._within(_ATOM)}")

    def __add__(self, term: Term) -> "Expr":
        other = Expr(term)
        if self.value is not None and other.value is not None:
            return Expr(self.value + other.value)
        if 0 in (self.value, other.value):
            return other if self.value == 0 else self
        if isinstance(other.value, int) and other.value < 0:
            return self - -other.value
        return Expr(f"{self._within(_SUM)} + {other._within(_SUM)}")

    def __sub__(self, term: Term) -> "Expr":
        other = Expr(term)
        if other.value is not None and (self.value is not None or (isinstance(other.value, int) and other.value <= 0)):
            return self + Expr(-other.value)
        return Expr(f"{self._within(_SUM)} - {other._within(_PRODUCT)}")

    def __mul__(self, term: Term) -> "Expr":
        other = Expr(term)
        if self.value is not None and other.value is not None:
            return Expr(self.value * other.value)
        if 0 in (self.value, other.value):
            return Expr(0)
        if 1 in (self.value, other.value):
            return other if self.value == 1 else self
        return Expr(f"{self._within(_PRODUCT)} * {other._within(_ATOM)}")

    def __floordiv__(self, term: Term) -> "Expr":
        other = Expr(term)
        if self.value is not None and other.value is not None:
            return Expr(self.value // other.value)
        if isinstance(other.value, Size) and self.value != 0:
            return Expr("QUOTIENT({}, {}, {})".format(self, *reciprocal(other.value)))
        return (
            self if self.value == 0 or other.value == 1 else Expr(f"{self._within(_PRODUCT)} / {other._within(_ATOM)}")
        )

    def __mod__(self, term: Term) -> "Expr":
        other = Expr(term)
        if self.value is not None and other.value is not None:
            return Expr(self.value % other.value)
        if self.value == 0 or other.value == 1:
            return Expr(0)
        if isinstance(other.value, Size):
            return Expr("REMAINDER({}, {}, {}, {})".format(self, other, *reciprocal(other.value)))
        return Expr(f"{self._within(_PRODUCT)} % {other._within(_ATOM)}")

    def __radd__(self, term: Term) -> "Expr":
        return Expr(term) + self

    def __rsub__(self, term: Term) -> "Expr":
        return Expr(term) - self

    def __rmul__(self, term: Term) -> "Expr":
        return Expr(term) * self


def coordinates(index: Term, sizes: Sequence[Extent]) -> list[Expr]:
    """The place on each axis of an index that counts through all of them, the last axis fastest."""
    places = []
    for axis, (size, below) in enumerate(zip(sizes, dense_strides(sizes), strict=True)):
        quotient = Expr(index) // below
        places.append(
            Expr(0) if size == 1 else quotient % size if any(outer != 1 for outer in sizes[:axis]) else quotient
        )
    return places


def offset(places: Sequence[Term], strides: Sequence[Extent], start: Term = 0) -> Expr:
    """start + Σ place · stride."""
    return sum((Expr(place) * stride for place, stride in zip(places, strides, strict=True)), Expr(start))


def all_of(conditions: Iterable[str | None]) -> str:
    """The conditions joined by &&, less those that are empty. With none left it is empty too."""
    return " && ".join(filter(None, conditions))
