"""A web server on loopback that can be made to misbehave."""

import contextlib
import hashlib
import http.server
import re
import socket
import threading
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit


def only_loopback(monkeypatch):
    """A client that would go past the test's server fails before it has even looked the host up."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"a test may not reach {host}"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=(), *, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.server.sent += len(body[:cut])
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"" if self.command == "HEAD" else body[:cut])

    def reply_with_part(self, content, headers=(), *, cut=None):
        """Honours Range and If-Range."""
        headers = dict(headers)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not asked or self.headers.get("If-Range", headers.get("ETag")) != headers.get("ETag"):
            return self.reply(200, content, headers, cut=cut)
        start, end = int(asked[1]), min(int(asked[2] or len(content)) + 1, len(content))
        if start >= len(content):
            return self.reply(416)
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
        return self.reply(206, content[start:end], headers, cut=cut)


class Files(Handler):
    """Serves `server.folder`. `server.fault(handler)` may answer instead, and then returns true."""

    def do_GET(self):
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers))
        if not self.server.fault(self):
            self.serve()

    @property
    def file(self):
        return self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")

    def serve(self, cut=None):
        if not self.file.is_file():
            return self.reply(self.server.missing)
        content = self.file.read_bytes()
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"' if self.server.has_tags else None}
        if self.server.has_ranges:
            return self.reply_with_part(content, headers, cut=cut)
        return self.reply(200, content, headers, cut=cut)


@contextlib.contextmanager
def serving(handler, **attributes):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}", sent=0, requests=[])
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def serving_files(folder):
    return serving(Files, folder=folder, fault=lambda _: False, missing=404, has_tags=True, has_ranges=True)
