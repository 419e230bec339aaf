"""Folders as they are published."""

import contextlib
import functools
import hashlib
import http.server
import os
import threading


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(folder):
    """The URL of a plain web server on loopback."""
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def as_snapshot(folder, cache):
    """A copy as in the Hugging Face cache, where each file is a link to a blob."""
    blobs, snapshot = cache / "models--a--b" / "blobs", cache / "models--a--b" / "snapshots" / "main"
    blobs.mkdir(parents=True)
    for file in filter(os.path.isfile, folder.rglob("*")):
        blob, link = (
            blobs / hashlib.sha256(file.read_bytes()).hexdigest(),
            snapshot / file.relative_to(folder),
        )
        blob.write_bytes(file.read_bytes())
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return snapshot
