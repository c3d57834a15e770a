"""This machine as a board, behind a real sshd. Its logins are noisy, and its temporary folder has an awkward name."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from bench.loopback_sshd import SSHD, loopback_sshd
from tests.support.standalone import require
from tests.tuner.toy import wait_until


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    require("ssh", SSHD or "sshd")
    folder = tmp_path_factory.mktemp("sshd")
    (folder / "banner").write_text("Authorised use only\n")
    login = f"""printf 'Welcome\\nno newline'; echo warning >&2; . {folder}/profile; exec $SSH_ORIGINAL_COMMAND"""
    (folder / "login").write_text(login)
    with loopback_sshd(folder, f"Banner {folder}/banner", f"ForceCommand sh {folder}/login") as server:
        yield server, folder / "profile"


class LoopbackBoard:
    def __init__(self, address, profile, folder):
        self.address, self._profile, self.folder = address, profile, folder
        self.at_login("")

    def at_login(self, commands):
        exports = f"export OMP_WAIT_POLICY=passive TMPDIR={shlex.quote(str(self.folder))}"
        self._profile.write_text(f"{exports}\n{commands}\n")

    def runners(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"{self.folder}/kernelwright.".encode() in (process / "cmdline").read_bytes():
                    found.append(process.name)
        return found


@pytest.fixture
def board(sshd, tmp_path, monkeypatch):
    """After each test, nothing may be left there."""
    server, profile = sshd
    monkeypatch.setenv("PATH", server.path)
    # The tuner then takes it for another machine, and compiles while it measures.
    monkeypatch.setattr("kernelwright.backends.remote.device.read_lines", lambda path: iter(["another boot"]))
    (folder := tmp_path / 'the board\'s "tmp" $HOME').mkdir()
    board = LoopbackBoard(server.address, profile, folder)
    yield board
    wait_until(lambda: not os.listdir(folder) and not board.runners(), seconds=10)
