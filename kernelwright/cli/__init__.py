"""The `kernelwright` command. This module imports next to nothing, so that it handles Ctrl-C from the start."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

__all__ = ["main"]

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exits with 0, 1 for a failure, 2 for bad usage or input, or 130 after Ctrl-C."""
    interrupted, loading = False, True

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if loading:
            os._exit(INTERRUPTED)  # there is nothing to clean up yet
        interrupted = True
        raise KeyboardInterrupt

    previous = signal.getsignal(signal.SIGINT)
    if previous is not signal.SIG_IGN:  # a shell starts its background jobs with Ctrl-C ignored
        signal.signal(signal.SIGINT, interrupt)
    try:
        from kernelwright.cli.app import run_command

        loading = False
        run_command(arguments)
    except BaseException:
        # A library that is interrupted during its import may raise ImportError in place of KeyboardInterrupt.
        if interrupted:
            sys.exit(INTERRUPTED)
        raise
    finally:
        signal.signal(signal.SIGINT, previous)
