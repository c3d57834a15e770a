"""kernelwright report"""

from pathlib import Path
from typing import Annotated

import typer

from kernelwright.cli import options, terminal
from kernelwright.errors import InputError
from kernelwright.files import tables_folder, write_atomically


def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    tables: options.TablesOption = None,
    kernels: options.KernelsOption = None,
) -> None:
    """Write one self-contained HTML page on the tuned entries: gains, finals, every trial and the sources."""
    from kernelwright.cli.report_page import report_page
    from kernelwright.model.profiles import read_profiles

    out, folder = options.output_file(out, ".html", ".htm"), tables_folder(tables)
    options.load_kernels(kernels)
    stored = [table for table in options.existing_tables(tables) if table.entries]
    if not stored and not read_profiles(folder):
        raise InputError(f"there are no tables in {folder}; `kernelwright tune` makes them")
    write_atomically(out, report_page(folder, stored).encode(errors="backslashreplace"), durable=False)
    terminal.say(f"Wrote {out}")
