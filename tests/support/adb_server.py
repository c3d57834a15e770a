"""A stand-in for adb's server and one phone, for the real adb client. The phone's shell is this machine's."""

import re
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress

STDIN, STDOUT, STDERR, EXIT = range(4)  # the packets of adb's second shell protocol


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while length := self.rfile.read(4):
            request = self.rfile.read(int(length, 16)).decode()
            self.server.requests.append(request)
            serial = re.fullmatch(r"host-serial:(.*):features|host:t(?:port:serial|ransport):(.*)", request)
            if serial and self.server.serial not in serial.groups():
                return self.answer(b"FAIL", f"device '{serial[1] or serial[2]}' not found")
            if request == "host:version":
                return self.answer(b"OKAY", f"{self.server.version:04x}")
            if request.endswith(":features"):
                return self.answer(b"OKAY", "shell_v2")
            self.wfile.write(b"OKAY" + bytes(8) * request.startswith("host:tport"))
            if shell := re.fullmatch(r"shell,v2,(?:.*,)?raw:(.*)", request):
                return self.shell(shell[1])

    def answer(self, status, text):
        self.wfile.write(status + b"%04x" % len(text.encode()) + text.encode())

    def send(self, kind, data):
        with self.sending, suppress(OSError):
            self.wfile.write(struct.pack("<BI", kind, len(data)) + data)

    def shell(self, command):
        """As on a phone, standard input and output are one socket."""
        ours, theirs = socket.socketpair()
        self.sending = threading.Lock()
        options = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.PIPE, "env": self.server.environment}
        with ours, subprocess.Popen(["sh", "-c", command], **options) as process:
            theirs.close()
            threading.Thread(target=self.feed, args=(ours,), daemon=True).start()
            with suppress(OSError):
                while data := ours.recv(4000):
                    self.send(STDOUT, data)
            self.send(STDERR, process.stderr.read())
            self.send(EXIT, bytes([process.wait() % 256]))

    def feed(self, shell):
        with suppress(OSError, struct.error, ValueError):
            while (packet := struct.unpack("<BI", self.rfile.read(5)))[0] == STDIN:
                shell.sendall(self.rfile.read(packet[1]))
        with suppress(OSError):
            shell.shutdown(socket.SHUT_WR)


@contextmanager
def adb_server(serial, environment):
    """Its `socket_spec` is for ADB_SERVER_SOCKET, and `requests` lists what clients have asked."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.version = int(re.search(r"1\.0\.(\d+)", subprocess.check_output(["adb", "version"], text=True))[1])
        server.serial, server.environment, server.requests = serial, environment, []
        server.socket_spec = f"tcp:127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
