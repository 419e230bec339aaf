"""Ports and server programs of the tests' own, on loopback."""

import contextlib
import socket
import subprocess
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def running_server(command, port, **options):
    """Runs a server program for the block, which begins once the program listens on the port."""
    server, deadline = subprocess.Popen(command, **options), time.monotonic() + 60
    try:
        while server.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield
    finally:
        server.kill()
        server.wait(60)
