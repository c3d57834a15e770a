"""Names and typical values for the open dimensions of a model's inputs. Estimates and untuned choices use them."""

import itertools
from collections.abc import Collection, Sequence

_BATCH, _SIDE = 1, 256


def default_symbol(shape: Sequence[object], axis: int, taken: Collection[str]) -> tuple[str, int]:
    """A name that is not taken and a typical value, for an axis of a shape that has None where it is open."""
    roles = ["length"] * len(shape)
    if len(shape) == 4:
        channels_last = shape[1] is None and shape[3] is not None
        roles[1:] = ("height", "width", "channels") if channels_last else ("channels", "height", "width")
    role = "batch" if axis == 0 and len(shape) > 1 else roles[axis]
    names = itertools.chain([role], (f"{role}{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken), _BATCH if role == "batch" else _SIDE
