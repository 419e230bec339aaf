"""Keeps a process, and those that it forks, on loopback."""

import ipaddress
import os
import sys
from pathlib import Path

LOOK_UPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
TRAFFIC = {"socket.connect", "socket.sendto", "socket.sendmsg"}


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def stay_on_loopback(log: Path):
    """Refuse any other host, and note it in `log`, because a toolkit may swallow the error."""
    # A proxy on loopback would hide where a request goes.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]

    def check(event, arguments):
        if event in LOOK_UPS:
            host = arguments[0]
        elif event in TRAFFIC and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        else:
            return
        if not is_loopback(host):
            with log.open("a") as file:
                print(event, host, file=file)
            raise PermissionError(f"{host} is not loopback")

    sys.addaudithook(check)
