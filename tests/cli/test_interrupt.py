"""Ctrl-C ends a command with status 130 and no traceback, whenever it comes."""

import signal
import subprocess
import sys

import pytest

from tests.support.checkout import ROOT

# Presses Ctrl-C while a library is imported. Extension modules then often raise ImportError, and so does this.
SCRIPT = """
import runpy, signal, sys

class Interrupter:
    def find_spec(self, name, path, target=None):
        if name == {library!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:
                raise ImportError("initialization failed") from error

sys.meta_path.insert(0, Interrupter())
runpy.run_module("kernelwright", run_name="__main__")
"""


@pytest.mark.parametrize("library", ["numpy", "typer", "optuna"])
def test_ctrl_c_while_a_library_loads_gives_no_traceback(library):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(library=library), "tune", "demo", "--trials", "1"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (130, "")
