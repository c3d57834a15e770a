"""Listing the legal points of a space that is far too large to walk.

The search sets one parameter at a time. A rule is run on the partial point until it reads a parameter that is not set.
That parameter is set next, and the rule runs again. So a rule cuts a branch off as soon as it can, and may be any
function. An expression also cuts a branch off if no values within the open parameters' bounds could satisfy it.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from kernelwright.errors import InputError
from kernelwright.gen.algorithm import Space
from kernelwright.gen.kernel import Params
from kernelwright.ops.arithmetic import Expression

Rule: TypeAlias = Callable[[Params], Any]
# A rule that is still undecided, with the parameter that it needs next.
_Waiting: TypeAlias = tuple[Rule, str | None]

# About a minute's search.
MAX_STEPS = 20_000_000
# Bounds take as long as trying this many points.
_WORTH_BOUNDS = 50


class _Unset(BaseException):
    """No Exception, so that it passes through a user's function."""


class _Partial(dict[str, Any]):
    parameters: Collection[str] = ()

    def __missing__(self, name: str) -> Any:
        raise _Unset(name) if name in self.parameters else KeyError(name)


def holds(rule: Rule, values: Params) -> bool:
    """A point at which an expression divides by zero is not legal."""
    try:
        return bool(rule(values))
    except InputError as error:
        if isinstance(rule, Expression) and isinstance(error.__cause__, ZeroDivisionError):
            return False
        raise


class Search:
    """`fixed` has values that the rules may read besides the parameters. A rule may rely on those before it."""

    def __init__(self, title: str, space: Space, rules: Sequence[Rule], fixed: Mapping[str, Any]) -> None:
        self._title, self._space, self._rules, self._fixed = title, space, rules, fixed
        self._bounds = {
            name: (None, None) if any(isinstance(value, str) for value in values) else (min(values), max(values))
            for name, values in space.items()
        }
        self._steps = 0

    def points(self, given: Params | None = None) -> Iterator[tuple[Any, ...]]:
        """The values of each legal point that has the `given` ones, in the order of the space's names."""
        values = _Partial({**self._fixed, **(given or {})})
        values.parameters = self._space
        waiting = self._undecided([(rule, None) for rule in self._rules], None, values)
        return iter(()) if waiting is None else self._below(waiting, values)

    def first(self, given: Params | None = None) -> Params | None:
        """The legal point that a walk through the whole space would meet first."""
        chosen = dict(given or {})
        for name, options in self._space.items():
            candidates = [chosen] if name in chosen else ({**chosen, name: value} for value in options)
            if (found := next((one for one in candidates if next(self.points(one), None)), None)) is None:
                return None
            chosen = found
        return {name: chosen[name] for name in self._space} if next(self.points(chosen), None) is not None else None

    def _below(self, waiting: list[_Waiting], values: _Partial) -> Iterator[tuple[Any, ...]]:
        if not waiting:
            yield from itertools.product(*([values[n]] if n in values else all_ for n, all_ in self._space.items()))
            return
        name = waiting[0][1] or ""
        self._steps += len(self._space[name])
        if self._steps > MAX_STEPS:
            raise InputError(
                f"{self._title}'s restrictions leave more than {MAX_STEPS:,} combinations to try; "
                "list fewer values, or add restrictions that each have few parameters"
            )
        for value in self._space[name]:
            values[name] = value
            if (left := self._undecided(waiting, name, values)) is not None:
                yield from self._below(left, values)
        del values[name]

    def _undecided(self, waiting: list[_Waiting], name: str | None, values: _Partial) -> list[_Waiting] | None:
        """Runs the rules that waited for the name, or that have not run. Returns None if one of them fails."""
        left: list[_Waiting] = []
        for rule, needed in waiting:
            if needed not in (name, None):
                left.append((rule, needed))
            else:
                try:
                    if not holds(rule, values):
                        return None
                except _Unset as unset:
                    if isinstance(rule, Expression) and not self._may_hold(rule, values):
                        return None
                    left.append((rule, unset.args[0]))
                except InputError:
                    if not left:
                        raise
                    left.append((rule, None))  # an undecided rule before it may yet exclude the point
        return left

    def _may_hold(self, rule: Expression, values: _Partial) -> bool:
        if math.prod(len(self._space[name]) for name in rule.names if name not in values) < _WORTH_BOUNDS:
            return True
        return rule.may_hold(lambda name: (values[name],) * 2 if name in values else self._bounds[name])
