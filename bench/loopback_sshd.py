"""An sshd on loopback with keys and a configuration of its own, so that this machine can stand in for a board."""

import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


class Server(NamedTuple):
    address: str
    port: int
    path: str  # a PATH on which `ssh` has the key, and reads none of the user's configuration


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def loopback_sshd(folder: Path, *settings: str) -> Iterator[Server]:
    """Runs until the context ends. `settings` are more lines for its configuration."""
    ssh, port = shutil.which("ssh"), free_port()
    if not (ssh and SSHD):
        raise SystemExit("this needs ssh and sshd; install openssh-client and openssh-server")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    # The default exchange of keys takes ten times as long.
    common = "KexAlgorithms curve25519-sha256"
    server = f"ListenAddress 127.0.0.1:{port}", f'HostKey "{folder}/host"', f'AuthorizedKeysFile "{folder}/user.pub"'
    only_keys = "AuthenticationMethods publickey", "StrictModes no", "PidFile none", "PermitUserRC no"
    client = f'IdentityFile "{folder}/user"', f'UserKnownHostsFile "{folder}/known"', "IdentityAgent none"
    (folder / "sshd_config").write_text("\n".join([*server, *only_keys, common, *settings, ""]))
    (folder / "ssh_config").write_text("\n".join([*client, common, ""]))
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shlex.join([ssh, "-F", f"{folder}/ssh_config"])} "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # root's sshd needs it, and only the system's service makes it
    log = folder / "sshd.log"
    log.touch()
    with subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", log]) as process:
        try:
            while "Server listening" not in log.read_text():
                if process.poll() is not None:
                    raise SystemExit(f"sshd does not start: {log.read_text()}")
                time.sleep(0.02)
            yield Server(f"ssh://127.0.0.1:{port}", port, f"{folder}/bin{os.pathsep}{os.environ['PATH']}")
        finally:
            process.terminate()
