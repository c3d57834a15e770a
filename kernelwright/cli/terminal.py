"""What commands print. Text is never read as markup, and control characters are shown, not sent."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from kernelwright.errors import printable

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

# The width of a table in a file or a pipe, where it need not wrap.
_UNBOUNDED = 1000


def is_narrower_than(columns: int) -> bool:
    return out.is_terminal and out.width < columns


def _print(console: Console, text: str, style: str | None = None) -> None:
    console.print("\n".join(map(printable, text.split("\n"))), style=style, soft_wrap=True)


def say(text: str) -> None:
    _print(out, text)


def notice(text: str) -> None:
    _print(err, f"note: {text}", "yellow")


def error(text: str) -> None:
    _print(err, f"error: {text}", "red")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    """A heading that starts with ">" marks a column of numbers."""
    columns = [
        Column(h[1:], justify="right", no_wrap=True) if h.startswith(">") else Column(h, overflow="fold")
        for h in headings
    ]
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        grid.add_row(*map(printable, row))
    if title:
        _print(out, printable(title), "bold")
    console = out if out.is_terminal else Console(markup=False, emoji=False, highlight=False, width=_UNBOUNDED)
    console.print(grid)


def progress_bars() -> Progress:
    """Each task needs the field `status`. The bars redraw rarely, so that they do not disturb the timing."""
    return Progress(
        TextColumn("{task.description}", markup=False, table_column=Column(max_width=32, no_wrap=True)),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=err,
        refresh_per_second=2,
        transient=True,
        disable=not err.is_terminal,
    )
