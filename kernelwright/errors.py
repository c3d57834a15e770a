"""The errors that kernelwright raises."""

from collections.abc import Iterable

# Terms of the field that are spelled almost like one of our names, but mean something else.
_OTHER_TERMS = frozenset({"inout", "elu", "opengl", "ncw", "nwc", "ncdhw", "ndhwc", "nchwc", "scalar", "min_pool"})


class Error(Exception):
    """The base of every kernelwright error."""


class InputError(Error, ValueError):
    """A problem, array, option or file that the caller must correct."""


class DeviceError(Error):
    """A device, driver or compiler that is missing, or that failed while running."""


class BuildError(Error):
    """A kernel that could not be rendered or compiled, or that exceeds the device's limits."""


class TableError(Error):
    """A table that cannot be read or written."""


def printable(text: str) -> str:
    """With its control characters escaped, so that it may be sent to a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def suggestion(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the known word that it misspells, or else all of them."""
    typed, choices = str(word).lower(), {choice.lower(): choice for choice in known}
    if meant := [choice for choice in choices if _misspells(typed, choice)]:
        return f"did you mean {choices[min(meant, key=lambda choice: _edit_distance(typed, choice))]!r}?"
    return f"choose from {', '.join(choices.values())}"


def _misspells(typed: str, name: str) -> bool:
    """Whether `typed` is a slip of the fingers for `name`, rather than the name of something else."""
    if typed == name:
        return True
    if typed in _OTHER_TERMS or abs(len(typed) - len(name)) > 2 or min(len(typed), len(name)) < 2:
        return False
    # Another number names another thing (f64, avx), and so does another letter in a short code (i16, bf16).
    digits = _only(typed, "0123456789")
    if digits != _only(name, "0123456789") or (digits and len(name) <= 3):
        return False
    # So does another first letter (gelu, gpu, bfloat16), unless it was dropped or swapped with the second.
    if typed[0] != name[0] and typed not in (name[1:], name[1::-1] + name[2:]):
        return False
    # Two slips are believable in a long name, or if only vowels differ.
    consonants = "bcdfghjklmnpqrstvwxz"
    allowed = 2 if len(name) >= 8 or (len(name) >= 5 and _only(typed, consonants) == _only(name, consonants)) else 1
    return _edit_distance(typed, name) <= allowed


def _only(text: str, characters: str) -> str:
    return "".join(character for character in text if character in characters)


def _edit_distance(a: str, b: str) -> int:
    """The fewest insertions, deletions, substitutions and swaps of neighbours that turn `a` into `b`."""
    table = [[max(i, j) for j in range(len(b) + 1)] for i in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            table[i][j] = min(table[i - 1][j] + 1, table[i][j - 1] + 1, table[i - 1][j - 1] + (a[i - 1] != b[j - 1]))
            if i > 1 and j > 1 and (a[i - 2], a[i - 1]) == (b[j - 1], b[j - 2]):
                table[i][j] = min(table[i][j], table[i - 2][j - 2] + 1)
    return table[-1][-1]
