"""A board's address, and the command that gives a shell there."""

import re
import shlex
from typing import NamedTuple

from kernelwright.errors import InputError

_FORMS = "ssh://[USER@]HOST[:PORT] or adb://[SERIAL]"
# ssh hands a user's and a host's name to the shell of a ProxyCommand, so neither may mean anything to a shell.
_SSH = re.compile(
    r"(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.+-]*)|\[(?P<ipv6>[\da-fA-F:][\w:.%]*)\])(?::(?P<port>\d{1,5}))?/?"
)
_SSH_OPTIONS = (
    "BatchMode=yes",  # workers have no terminal on which to ask for a password
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    # What the user's configuration sets up for a login would only be in the way.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)


class Board(NamedTuple):
    address: str  # as the user gave it
    shell: tuple[str, ...]  # runs `sh` there, on this command's own standard input and output
    temporary_folder: str  # there, unless its TMPDIR names another
    advice: str  # for when the command fails
    prefix: tuple[str, ...] = ()  # goes before the runner's command line


def board_at(address: str | None, prefix: str | None = None) -> Board | None:
    """The board that `tune`'s options name, if any."""
    if address is None:
        if prefix is not None:
            raise InputError(f"the remote prefix {prefix!r} is for a board; name one with --remote {_FORMS}")
        return None
    scheme, separator, rest = address.partition("://") if isinstance(address, str) else ("", "", "")
    if not separator or scheme not in ("ssh", "adb") or not rest.isprintable():
        raise InputError(f"the remote address must be {_FORMS}, not {address!r}")
    if prefix is not None and not isinstance(prefix, str):
        raise InputError(f"the remote prefix must be a command as text, such as 'taskset f0', not {prefix!r}")
    try:
        words = tuple(shlex.split(prefix or ""))
    except ValueError as error:
        raise InputError(f"the remote prefix {prefix!r} is not a command: {str(error).lower()}") from None
    return (_ssh if scheme == "ssh" else _adb)(address, rest)._replace(prefix=words)


def _ssh(address: str, rest: str) -> Board:
    parts = _SSH.fullmatch(rest)
    if not parts or not 0 < int(parts["port"] or 22) < 2**16:
        raise InputError(
            f"{address!r} is not ssh://[USER@]HOST[:PORT]: a name starts with a letter or a digit and has no spaces or "
            "quotes, and a port is from 1 to 65535. For anything else, give the board an alias in ~/.ssh/config"
        )
    given = [word for flag, key in (("-l", "user"), ("-p", "port")) if parts[key] for word in (flag, parts[key])]
    host = parts["host"] or parts["ipv6"]
    shell = "ssh", "-T", "-x", *(f"-o{option}" for option in _SSH_OPTIONS), *given, "--", host, "sh"
    return Board(address, shell, "/tmp", f"`{shlex.join(['ssh', *given, host])}` must log in without asking anything")


def _adb(address: str, serial: str) -> Board:
    shell = "adb", *(("-s", serial) if serial else ()), "shell", "-T", "sh"
    return Board(address, shell, "/data/local/tmp", "`adb devices` must list it as a device, with Android 9 or later")
