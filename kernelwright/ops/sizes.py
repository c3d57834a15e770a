"""Open sizes: whole numbers that are known only when a model or a kernel is called.

A `Size` is a polynomial of symbols, quotients, remainders, minima and maxima. It mixes with ints, and gives a plain
int wherever the result is constant, so one piece of arithmetic serves fixed and open shapes alike.

- `a == b` means that they are equal at every size. So `size == 1` and `size % 4 == 0` are False unless certain.
- `<`, `>`, `bool()` and Python's `min` and `max` raise UndecidedError unless the answer is certain.
  Use `smaller` and `larger` for a value, `typical` for a choice that only affects speed, and `assume` for a rule.
- The text of a size, such as ⟨(height(256) + 1) // 2⟩, identifies it, and `parse` reads it back. In generated source
  the renderer replaces it with a run-time argument.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

from kernelwright.errors import InputError
from kernelwright.ops.syntax import expression_tree

Extent: TypeAlias = "int | Size"
Bounds: TypeAlias = tuple[float, float]

MAX_SIZE = 2**31 - 1  # of a symbol
OPENING, CLOSING = "⟨", "⟩"


class UndecidedError(InputError):
    """A question about a size whose answer depends on its value."""


def _shift(divisor: int) -> int:
    return max(divisor - 1, 0).bit_length()


def _multiplier(divisor: int) -> int:
    """With `_shift`: x / divisor is x · multiplier >> (31 + shift) for x below 2³¹. It is wrapped into an int32."""
    return (1 << 31 + _shift(divisor)) // max(divisor, 1) + 1 - 2**32


# What an atom may compute. A divisor of 0 gives 0: it occurs only at sizes that a requirement refuses.
FUNCTIONS: dict[str, Callable[..., int]] = {
    "quotient": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "multiplier": _multiplier,
    "shift": _shift,
    "measured": lambda a: a,
}


class Atom(NamedTuple):
    """A factor of a term: a symbol, or one of FUNCTIONS applied to `arguments`."""

    text: str
    name: str  # of the symbol or the function
    arguments: tuple[Extent, ...]  # none for a symbol
    typical: int
    bounds: Bounds

    def __hash__(self) -> int:
        return hash(self.text)


Monomial: TypeAlias = tuple[Atom, ...]  # sorted; empty for the constant term
Terms: TypeAlias = dict[Monomial, int]


class Size:
    """Made by `symbol`, and by arithmetic on other sizes. It is never constant."""

    __slots__ = ("bounds", "terms", "text", "typical")
    __array_ufunc__ = None  # so that NumPy's integers leave arithmetic with a size to it

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0])))
        self.text = " + ".join(map(_term_text, self.terms.items())).replace("+ -", "- ")
        self.typical: int = sum(factor * math.prod(a.typical for a in atoms) for atoms, factor in terms.items())
        self.bounds: Bounds = _sum_bounds(terms)
        if len({factor > 0 for atoms, factor in terms.items() if len(atoms) == 1}) == 2:
            low, high = _cancelled_bounds(terms)
            self.bounds = max(low, self.bounds[0]), min(high, self.bounds[1])

    def __repr__(self) -> str:
        return f"{OPENING}{self.text}{CLOSING}"

    def __format__(self, _: str) -> str:
        return repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (repr(self),)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.text == other.text

    def __add__(self, other: Extent) -> Extent:
        return _added(self, _hashable(other)) if _is_extent(other) else NotImplemented

    def __mul__(self, other: Extent) -> Extent:
        return _multiplied(self, _hashable(other)) if _is_extent(other) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other if _is_extent(other) else NotImplemented

    def __rsub__(self, other: int) -> Extent:
        return -self + other if _is_extent(other) else NotImplemented

    def __floordiv__(self, other: Extent) -> Extent:
        return _quotient(self, other) if _is_extent(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> Extent:
        return _quotient(other, self) if _is_extent(other) else NotImplemented

    def __mod__(self, other: Extent) -> Extent:
        return _remainder(self, other) if _is_extent(other) else NotImplemented

    def __rmod__(self, other: int) -> Extent:
        return _remainder(other, self) if _is_extent(other) else NotImplemented

    def __lt__(self, other: Extent) -> bool:
        return _decided(self - other, lambda x: x < 0, f"{self} < {other}")

    def __le__(self, other: Extent) -> bool:
        return _decided(self - other, lambda x: x <= 0, f"{self} <= {other}")

    def __gt__(self, other: Extent) -> bool:
        return not self <= other

    def __ge__(self, other: Extent) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        if self.bounds[0] > 0 or self.bounds[1] < 0:
            return True
        raise UndecidedError(f"whether {self} is 0 depends on an open size; fix that size")


def symbol(name: str, typical: int) -> Size:
    """An open size of at least 1. Estimates and other choices that affect only speed take it for `typical`."""
    if not (name.isascii() and name.isidentifier()) or name in FUNCTIONS or not 1 <= typical <= MAX_SIZE:
        raise InputError(f"an open size cannot have the name {name!r} and the typical value {typical}")
    return Size({(Atom(f"{name}({typical})", name, (), typical, (1, MAX_SIZE)),): 1})


def measured(name: str, typical: int) -> Size:
    """A size that is read from a tensor in the middle of a call. Unlike a symbol's, its value may be 0 or negative."""
    size: Size = _call("measured", symbol(name, typical))
    return size


def is_measured(extent: Extent) -> bool:
    """Whether it depends on a size that is read from a tensor."""
    return isinstance(extent, Size) and bool(re.search(r"\bmeasured\(", extent.text))


def typical(extent: Extent) -> int:
    return extent.typical if isinstance(extent, Size) else extent


def bounds(extent: Extent) -> Bounds:
    """No value lies outside them, though not all inside need occur."""
    return extent.bounds if isinstance(extent, Size) else (extent, extent)


def smaller(*extents: Extent) -> Extent:
    return reduce(lambda a, b: _extreme("min", a, b), extents)


def larger(*extents: Extent) -> Extent:
    return reduce(lambda a, b: _extreme("max", a, b), extents)


def always_at_most(a: Extent, b: Extent) -> bool:
    """Whether a <= b is certain."""
    return bounds(a - b)[1] <= 0


def common_factor(*extents: Extent) -> int:
    """The largest number that is certain to divide them all. For numbers, it is their greatest common divisor."""
    return math.gcd(*(factor for extent in extents for factor in _terms(extent).values()))


def split_constant(extent: Extent) -> tuple[Extent, int]:
    """Its open part, which is 0 for a number, and its constant term."""
    constant = _terms(extent).get((), 0)
    return extent - constant, constant


def factored(extent: Extent) -> list[tuple[int, list[Size]]]:
    """Its terms, each as a number and the sizes that it is multiplied by."""
    return [(number, [Size({(atom,): 1}) for atom in atoms]) for atoms, number in _terms(extent).items()]


def symbol_name(value: object) -> str | None:
    """The name of the symbol, if the value is one symbol and nothing else."""
    if not isinstance(value, Size):
        return None
    name, usual = next(iter(symbols(value).items()))
    return name if value == symbol(name, usual) else None


def reciprocal(divisor: Size) -> tuple[Extent, Extent]:
    """The multiplier and the shift with which a kernel divides by the size."""
    return _apply("multiplier", (divisor,), (-(2**31), 0)), _apply("shift", (divisor,), (0, 31))


def symbols(extent: Extent) -> dict[str, int]:
    """The typical value of each symbol that it depends on, by name."""
    found: dict[str, int] = {}
    for atom in {atom for atoms in _terms(extent) for atom in atoms}:
        for part in map(symbols, atom.arguments) if atom.arguments else [{atom.name: atom.typical}]:
            found |= part
    return dict(sorted(found.items()))


def substituted(value: Any, values: Mapping[str, Extent]) -> Any:
    """A size, or nested tuples and lists of them, with those symbols replaced that `values` names."""
    if isinstance(value, Size):
        return sum(k * math.prod(_substituted_atom(a, values) for a in atoms) for atoms, k in value.terms.items())
    if type(value) in (tuple, list):
        return type(value)(substituted(item, values) for item in value)
    return value


def _substituted_atom(atom: Atom, values: Mapping[str, Extent]) -> Any:
    if not atom.arguments:
        return values.get(atom.name, Size({(atom,): 1}))
    return _call(atom.name, *substituted(atom.arguments, values))


def _call(function: str, *arguments: Any) -> Any:
    if not any(isinstance(argument, Size) for argument in arguments):
        return FUNCTIONS[function](*arguments)
    if function == "measured":
        return _apply(function, arguments, (-MAX_SIZE, MAX_SIZE))
    if function in ("multiplier", "shift"):
        return reciprocal(*arguments)[function == "shift"]
    builders: dict[str, Any] = {"quotient": _quotient, "remainder": _remainder, "min": smaller, "max": larger}
    return builders[function](*arguments)


_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_DIVISIONS = {ast.FloorDiv: "quotient", ast.Mod: "remainder"}


@lru_cache(maxsize=4096)
def parse(text: str) -> Extent:
    """The size whose text this is. The text may come from a file, so nothing in it is run."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -value(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _DIVISIONS:
                return _call(_DIVISIONS[type(op)], value(left), value(right))
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                given = list(map(value, arguments))
                return _call(name, *given) if name in FUNCTIONS else symbol(name, *given)
        raise SyntaxError

    try:
        result: Extent = value(expression_tree(text.removeprefix(OPENING).removesuffix(CLOSING)))
    except (SyntaxError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"{text!r} is not an open size") from None
    return result


def parsed(value: Any) -> Any:
    """JSON data with the sizes in it, and in its nested lists, read back from their texts."""
    if isinstance(value, list):
        return list(map(parsed, value))
    return parse(value) if isinstance(value, str) and value.startswith(OPENING) else value


# The normal form.


def _is_extent(value: object) -> bool:
    return isinstance(value, Size) or (hasattr(value, "__index__") and getattr(value, "ndim", 0) == 0)


def _hashable(extent: Extent) -> Extent:
    return extent if isinstance(extent, Size) else int(extent)


def _terms(extent: Extent) -> Terms:
    return extent.terms if isinstance(extent, Size) else {(): int(extent)}


def _rank(atoms: Monomial) -> tuple[int, list[str]]:
    """Orders terms by degree and then by their atoms, so that the leading term of a product is that of its factors'."""
    return -len(atoms), [atom.text for atom in atoms]


def _sum(parts: Iterable[Terms]) -> Extent:
    total: Terms = {}
    for part in parts:
        for atoms, factor in part.items():
            total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    return Size(total) if any(total) else total.get((), 0)


# A network's layers repeat a few sizes, so importing one does the same arithmetic thousands of times.
@lru_cache(maxsize=4096)
def _added(a: Size, b: Extent) -> Extent:
    return _sum([a.terms, _terms(b)])


@lru_cache(maxsize=4096)
def _multiplied(a: Size, b: Extent) -> Extent:
    return _sum({tuple(sorted(x + y)): j * k} for x, j in a.terms.items() for y, k in _terms(b).items())


def _term_text(term: tuple[Monomial, int]) -> str:
    atoms, factor = term
    words = [str(abs(factor))] * (abs(factor) != 1 or not atoms) + [atom.text for atom in atoms]
    return "-" * (factor < 0) + " * ".join(words)


def _product_bounds(a: Bounds, b: Bounds) -> Bounds:
    products = [x * y for x in a for y in b]
    return min(products), max(products)


def _sum_bounds(terms: Mapping[Monomial, Any]) -> Bounds:
    ranges = [reduce(_product_bounds, (a.bounds for a in atoms), (k, k)) for atoms, k in terms.items()]
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)


def _cancelled_bounds(terms: Terms) -> Bounds:
    """Takes x // d as x / d less a fraction, so that x cancels in x - 2 * (x // 2), which lies in 0 … 1."""
    weights: dict[Monomial, Fraction] = {}
    roundings, waiting = [], [(atoms, Fraction(factor)) for atoms, factor in terms.items()]
    while waiting:
        match waiting.pop():
            case ((Atom(name="quotient", arguments=(dividend, int(divisor))),), factor):
                roundings.append(factor * (1 - divisor) / divisor)
                waiting += [(atoms, factor * k / divisor) for atoms, k in _terms(dividend).items()]
            case (atoms, factor):
                weights[atoms] = weights.get(atoms, 0) + factor
    low, high = _sum_bounds(weights)
    return math.ceil(low + sum(r for r in roundings if r < 0)), math.floor(high + sum(r for r in roundings if r > 0))


def _decided(difference: Extent, holds: Callable[[float], bool], question: str) -> bool:
    low, high = bounds(difference)
    if holds(low) != holds(high):
        raise UndecidedError(f"whether {question} depends on an open size; fix that size")
    return holds(low)


def _apply(function: str, arguments: tuple[Extent, ...], limits: Bounds) -> Extent:
    if limits[0] == limits[1]:
        return int(limits[0])
    texts = [a.text if isinstance(a, Size) else str(a) for a in arguments]
    if sign := {"quotient": "//", "remainder": "%"}.get(function):
        first, second = (f"({text})" if " " in text or text[0] == "-" else text for text in texts)
        text = f"({first} {sign} {second})"
    else:
        text = f"{function}({', '.join(texts)})"
    return Size({(Atom(text, function, arguments, FUNCTIONS[function](*map(typical, arguments)), limits),): 1})


def _extreme(function: str, a: Extent, b: Extent) -> Extent:
    if not isinstance(a, Size) and not isinstance(b, Size):
        return FUNCTIONS[function](a, b)
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (function == "max") else b
    (low_a, high_a), (low_b, high_b), pick = bounds(a), bounds(b), min if function == "min" else max
    return _apply(function, tuple(sorted((a, b), key=repr)), (pick(low_a, low_b), pick(high_a, high_b)))


def _exact_quotient(dividend: Extent, divisor: Size) -> "Extent | None":
    """By long division, if that leaves no remainder."""
    lead, lead_factor = next(iter(divisor.terms.items()))
    quotient: Extent = 0
    while dividend != 0:
        atoms, factor = next(iter(_terms(dividend).items()))
        rest = list(atoms)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        term = _sum([{tuple(rest): factor // lead_factor}])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def _split(dividend: Extent, divisor: int) -> tuple[Extent, Extent]:
    """(q, r) with dividend = q · divisor + r, where q takes the terms that divide evenly and most of the constant."""
    whole = _sum({atoms: k // divisor} for atoms, k in _terms(dividend).items() if k % divisor == 0 or not atoms)
    return whole, dividend - whole * divisor


def _quotient(dividend: Extent, divisor: Extent) -> Extent:
    if isinstance(divisor, Size):
        if (exact := _exact_quotient(dividend, divisor)) is not None:
            return exact
        (low, high), reach = bounds(dividend), max(map(abs, bounds(dividend)))
        return _apply(
            "quotient", (dividend, divisor), (0, high) if min(low, divisor.bounds[0]) >= 0 else (-reach, reach)
        )
    if divisor <= 0:
        return _quotient(-dividend, -divisor) if divisor else 0
    whole, rest = _split(dividend, divisor)
    if not isinstance(rest, Size):
        return whole
    constant, varying = rest.terms.get((), 0), {atoms: k for atoms, k in rest.terms.items() if atoms}
    if (common := math.gcd(divisor, *varying.values())) > 1:
        return whole + _quotient((rest - constant) // common + constant // common, divisor // common)
    match list(varying.items()):
        case [((Atom(name="quotient", arguments=(inner, int(first))),), 1)]:  # (x // a + c) // b
            return whole + _quotient(inner + constant * first, first * divisor)
    return whole + _apply("quotient", (rest, int(divisor)), (rest.bounds[0] // divisor, rest.bounds[1] // divisor))


def _remainder(dividend: Extent, divisor: Extent) -> Extent:
    if isinstance(divisor, Size):
        if _exact_quotient(dividend, divisor) is not None:
            return 0
        return _apply("remainder", (dividend, divisor), (min(0, divisor.bounds[0] + 1), max(0, divisor.bounds[1] - 1)))
    if divisor <= 0:
        return -_remainder(-dividend, -divisor) if divisor else 0
    _, rest = _split(dividend, divisor)
    if 0 <= bounds(rest)[0] <= bounds(rest)[1] < divisor:
        return rest
    return _apply("remainder", (rest, int(divisor)), (0, divisor - 1))
