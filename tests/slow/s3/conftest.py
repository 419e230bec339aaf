"""moto's S3 server on loopback, behind a gate that counts bytes and can hold or spoil a request."""

import http.client
import os
import re
import shutil
import subprocess
import uuid
from types import SimpleNamespace

import pytest

from tests.loopback import free_port, running_server
from tests.store.servers import Handler, only_loopback, serving


@pytest.fixture(scope="session")
def moto_port():
    port = free_port()
    command = [
        os.environ.get("MOTO_SERVER") or shutil.which("moto_server"),
        "-H",
        "127.0.0.1",
        "-p",
        str(port),
    ]
    assert command[0], "install moto[server], or name its moto_server in MOTO_SERVER"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with running_server(command, port, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        yield port


def send(port, method, path, body=b"", headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/s3/aws4_request"}
        connection.request(method, path, body, headers or signed)
        reply = connection.getresponse()
        return reply.status, reply.read(), dict(reply.getheaders())
    finally:
        connection.close()


class Gate(Handler):
    """`server.before(handler)` runs ahead of each request, and returns true if it has answered it."""

    protocol_version = "HTTP/1.1"

    def pass_on(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received += len(self.body)
        self.server.requests.append(f"{self.command} {self.path}")
        if not self.server.before(self):
            self.reply(*self.forward())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = pass_on

    def forward(self):
        del self.headers["Expect"]
        for name in ("If-Match", "If-None-Match") if self.server.ignores_conditions else ():
            del self.headers[name]
        status, body, headers = send(self.server.port, self.command, self.path, self.body, dict(self.headers))
        if status == 500 and "uploadId=" in self.path:  # moto crashes on an upload that was aborted
            return 404, b"<Error><Code>NoSuchUpload</Code><Message>No such upload</Message></Error>", {}
        return status, body, {k: v for k, v in headers.items() if k not in ("Server", "Date", "Connection")}

    def refuse(self, status, code, message=""):
        self.reply(status, f"<Error><Code>{code}</Code><Message>{message or code}</Message></Error>".encode())
        return True


@pytest.fixture
def s3(moto_port, monkeypatch, tmp_path):
    import fsspec

    only_loopback(monkeypatch)
    attributes = {"port": moto_port, "received": 0, "before": lambda _: False, "ignores_conditions": False}
    with serving(Gate, **attributes) as gate:
        gate.handle_error = lambda *_: None  # a killed client resets its connections
        for name in [name for name in os.environ if re.search("^AWS_|^FSSPEC_|_PROXY$", name.upper())]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(tmp_path / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
            "AWS_ENDPOINT_URL": gate.url,
            "FSSPEC_S3_ENDPOINT_URL": gate.url,
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": gate.url})
        bucket = uuid.uuid4().hex
        assert send(moto_port, "PUT", f"/{bucket}")[0] == 200

        def listed(path, tag="Key"):
            return re.findall(f"<{tag}>(.*?)</{tag}>", send(moto_port, "GET", path)[1].decode())

        yield SimpleNamespace(
            gate=gate,
            url=f"s3://{bucket}",
            objects=lambda: listed(f"/{bucket}?list-type=2"),
            uploads=lambda: listed(f"/{bucket}?uploads"),
            buckets=lambda: listed("/", "Name"),
            put=lambda key, content: send(moto_port, "PUT", f"/{bucket}/{key}", content),
        )
