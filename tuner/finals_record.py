"""What a problem's latest finals measured. It is kept beside the journal, for the report and for `show --csv`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kernelwright.files import write_atomically
from kernelwright.gen.kernel import Variant
from kernelwright.tuned.table import Hardware
from kernelwright.tuner.journal import journal_path


class Finalist(NamedTuple):
    variant: Variant
    time: float  # the median of its samples, in seconds
    spread: float  # their interquartile range, as a share of the median
    rounds: int
    ratio: float  # its time over the winner's, compared round by round


class FinalsRecord(NamedTuple):
    winner: Variant
    default: Variant
    incumbent: Variant | None  # the variant that the table held before
    disturbed: bool  # whether other work slowed the deciding race
    finalists: list[Finalist]
    left_out: list[Variant]  # trials that were ahead of the winner in the search, but did not reach the finals
    likeness: str | None = None  # if the winner won for being like a neighbouring size's: a `neighbours.Likeness`


def finals_path(tables: Path, hardware: Hardware, problem: dict[str, Any]) -> Path:
    return journal_path(tables, hardware, problem).with_suffix(".finals")


def write_finals(path: Path, record: FinalsRecord) -> None:
    """A failure is ignored: the journal in the same folder has already warned of it."""
    data = record._asdict() | {"finalists": [finalist._asdict() for finalist in record.finalists]}
    text = json.dumps(data, default=lambda variant: {"algorithm": variant.algorithm, "params": dict(variant.params)})
    with suppress(OSError):
        write_atomically(path, text.encode(), durable=False, shared=True)


def read_finals(path: Path) -> FinalsRecord | None:
    """Returns None if the file is missing or damaged."""
    try:
        data = json.loads(path.read_bytes())
        return FinalsRecord(
            winner=_variant(data["winner"]),
            default=_variant(data["default"]),
            incumbent=None if data["incumbent"] is None else _variant(data["incumbent"]),
            disturbed=bool(data["disturbed"]),
            finalists=[_finalist(row) for row in data["finalists"]],
            left_out=[_variant(row) for row in data["left_out"]],
            likeness=data.get("likeness"),
        )
    except (OSError, ValueError, KeyError, TypeError, OverflowError):
        return None


def _variant(data: dict[str, Any]) -> Variant:
    variant = Variant(str(data["algorithm"]), dict(data["params"]))
    hash(variant)  # raises TypeError if a parameter's value is a list
    return variant


def _finalist(data: dict[str, Any]) -> Finalist:
    time, spread, ratio = (float(data[key]) for key in ("time", "spread", "ratio"))
    if not (time > 0 and ratio > 0):
        raise ValueError("a time must be positive")
    return Finalist(_variant(data["variant"]), time, spread, int(data["rounds"]), ratio)
