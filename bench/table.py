"""Figures as a Markdown table that is also readable in a terminal."""

import math
import statistics
from collections.abc import Iterable, Sequence


def figure(value: float | None, scale: float = 1.0) -> str:
    """Three significant digits of value × scale, without an exponent; nothing for None."""
    if value is None:
        return ""
    value *= scale
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0}f}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}×"


def percent(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"


def geometric_mean(values: Iterable[float | None]) -> float | None:
    """Of the values that are there."""
    known = [value for value in values if value is not None]
    return statistics.geometric_mean(known) if known else None


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is set left and the others right. Columns that are empty in every row are left out."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    padded = []
    for position, column in enumerate(columns):
        width = max(3, *map(len, column))
        title, *body = (cell.rjust(width) if position else cell.ljust(width) for cell in column)
        padded.append([title, "-" * (width - 1) + (":" if position else "-"), *body])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))
