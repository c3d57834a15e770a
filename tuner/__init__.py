"""Finding each problem's fastest correct variant. `search` serves any finite space."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelwright.tuner.sampler import search

__all__ = ["search"]


def __getattr__(name: str) -> Any:
    # Workers import this package too, and must start without Optuna.
    if name != "search":
        raise AttributeError(f"module 'kernelwright.tuner' has no attribute {name!r}")
    from kernelwright.tuner.sampler import search

    return search
