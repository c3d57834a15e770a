"""The errors that kernelwright raises."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every kernelwright error."""


class InputError(Error, ValueError):
    """A problem, array, option or file that the caller must correct."""


class DeviceError(Error):
    """A device, driver or compiler that is missing, or that failed while running."""


class BuildError(Error):
    """A kernel that could not be rendered or compiled, or that passes the device's limits."""


class TableError(Error):
    """A table that cannot be read or written."""


def suggestion(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else all of them."""
    from difflib import get_close_matches

    choices = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(str(word).lower(), choices, n=1)
    return f"did you mean {choices[nearest[0]]!r}?" if nearest else f"choose from {', '.join(choices.values())}"
