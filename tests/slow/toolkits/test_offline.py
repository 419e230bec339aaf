"""The guard that the examples run under. These events are only announced, so nothing is sent."""

ANNOUNCE = """
import pathlib, sys
from tests.slow.toolkits.offline import stay_on_loopback

stay_on_loopback(pathlib.Path(sys.argv[1]))
for event in [
    ("socket.getaddrinfo", "localhost", 80),
    ("socket.connect", None, ("127.0.0.1", 80)),
    ("socket.connect", None, "a/unix/socket"),
    ("socket.getaddrinfo", "hub.invalid", 443),
    ("socket.connect", None, ("telemetry.invalid", 443)),
]:
    try:
        sys.audit(*event)
        print("allowed")
    except PermissionError:
        print("refused")
"""


def test_another_host_is_refused_and_noted_though_the_error_is_swallowed(run_python, tmp_path):
    assert run_python(ANNOUNCE, tmp_path / "hosts.txt").split() == ["allowed"] * 3 + ["refused"] * 2
    noted = (tmp_path / "hosts.txt").read_text().splitlines()
    assert noted == ["socket.getaddrinfo hub.invalid", "socket.connect telemetry.invalid"]
