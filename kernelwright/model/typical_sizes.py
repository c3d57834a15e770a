"""Names and typical values for the open dimensions of a model's inputs. Estimates and untuned choices use them."""

import itertools
from collections.abc import Collection, Iterator, Sequence

_BATCH, SIDE, _VOLUME_SIDE = 1, 256, 64


def default_symbol(shape: Sequence[object], axis: int, taken: Collection[str]) -> tuple[str, int]:
    """A name that is not taken and a typical value, for an axis of a shape that has None where it is open."""
    roles = ["length"] * len(shape)
    if len(shape) in (4, 5):
        sides = ("depth", "height", "width")[2 - len(shape) :]
        channels_last = shape[1] is None and shape[-1] is not None
        roles[1:] = (*sides, "channels") if channels_last else ("channels", *sides)
    role = "batch" if axis == 0 and len(shape) > 1 else roles[axis]
    typical = _BATCH if role == "batch" else _VOLUME_SIDE if len(shape) == 5 else SIDE
    return next(free_names(role, taken)), typical


def free_names(role: str, taken: Collection[str]) -> Iterator[str]:
    names = itertools.chain([role], (f"{role}{number}" for number in itertools.count(2)))
    return (name for name in names if name not in taken)
