"""The list of commands, and how their errors end the program."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from kernelwright.cli import terminal
from kernelwright.errors import Error, InputError

# Each command is a function in the module of the same name. All these modules load at start-up, so they
# import the slow libraries (Optuna, Mako, ONNX, Matplotlib) inside their functions.
COMMANDS = [
    "devices",
    "generate",
    "tune",
    "show",
    "merge",
    "report",
    "export",
    "check",
    "run",
    "precompile",
    "cache",
]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    app.command(_name)(getattr(import_module(f"kernelwright.cli.{_name}"), _name))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.say(f"kernelwright {version('kernelwright')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Generate C, OpenCL and CUDA kernels, tune them on this device, and keep the winners for run time."""


def run_command(arguments: Sequence[str] | None) -> NoReturn:
    """Runs a command and exits. An error that the user can act on is printed without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.notice(str(message))
            app(arguments, prog_name="kernelwright")
    except Error as error:
        terminal.error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        terminal.error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        sys.exit(1)
    except MemoryError:
        terminal.error("out of memory; choose smaller problems with --only, or split the batch or the image")
        sys.exit(1)
    sys.exit(0)
