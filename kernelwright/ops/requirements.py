"""Rules that open sizes must meet. They are gathered as a problem or a model is made, and checked at each size."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeAlias

from kernelwright.ops.sizes import Extent, bounds

Relation: TypeAlias = Literal["==", ">=", "<="]
RELATIONS = {"==": operator.eq, ">=": operator.ge, "<=": operator.le}
_WORDS = {"==": "", ">=": "at least ", "<=": "at most "}


class Requirement(NamedTuple):
    value: Extent
    relation: Relation
    limit: Extent
    subject: str  # what `value` is, such as "the output's height". It may hold a user's text
    when: Extent = 1  # or 0, at the sizes where it is waived because its kernel has nothing to write

    @property
    def demand(self) -> str:
        """The start of a message, which goes on with the limit, ", not " and the value."""
        return f"{self.subject} must be {_WORDS[self.relation]}"

    def message(self, value: int, limit: int) -> str:
        return f"{self.demand}{limit}, not {value}"


_gathered: ContextVar[list[Requirement] | None] = ContextVar("requirements", default=None)


@contextmanager
def gathering() -> Iterator[list[Requirement]]:
    """Gives the list to which `assume` adds within the block."""
    requirements: list[Requirement] = []
    token = _gathered.set(requirements)
    try:
        yield requirements
    finally:
        _gathered.reset(token)


def assume(value: Extent, relation: Relation, limit: Extent, subject: str) -> bool:
    """False if the relation cannot hold. If that depends on an open size, it becomes a requirement."""
    low, high = bounds(value - limit)
    holds = RELATIONS[relation]
    if holds(low, 0) and holds(high, 0):
        return True
    if not (holds(low, 0) or holds(high, 0) or low < 0 < high):
        return False
    if (requirements := _gathered.get()) is not None:
        requirements.append(Requirement(value, relation, limit, subject))
    return True
