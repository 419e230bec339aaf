"""What it costs to find one name in a store, and to list the store, as it grows. On a disk and over HTTP."""

import dataclasses
import functools
import http.server
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hubdesc
from benchmarks.timing import report
from hubdesc.catalog import indexes

SIZES = (10, 200, 2000, 10_000)
SENT: list[int] = []


class Counting(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_header(self, keyword: str, value: str) -> None:
        if keyword == "Content-Length":
            SENT.append(int(value))
        super().send_header(keyword, value)

    def log_message(self, *_: object) -> None:
        pass


def fill(store: Path, source: Path, size: int) -> None:
    """The other names have only their indexes, since neither finding nor listing opens their modules."""
    entry = hubdesc.publish(source, store)
    names = [f"model-{number}" for number in range(size - 1)]
    for name in names:
        (index := store / indexes.index_of(name)).parent.mkdir()
        index.write_bytes(indexes.write_index([dataclasses.replace(entry, name=name)]))
    table = {name: [entry.digest[: indexes.SHORT_DIGEST]] for name in (*names, entry.name)}
    (store / indexes.NAMES).write_bytes(indexes.write_names(table))


def processor_seconds(work: Callable[[], object], calls: int) -> float:
    start = time.process_time()
    for _ in range(calls):
        work()
    return (time.process_time() - start) / calls


def measure(folder: Path, url: str) -> None:
    sent = {}
    for size in (10, 10_000):
        SENT.clear()
        hubdesc.load("lac>=1", store=f"{url}/{size}", cache_dir=folder / f"cache{size}")
        sent[size] = len(SENT), sum(SENT)
    for at, what in enumerate(("requests", "bytes read")):
        ratio = sent[10_000][at] / sent[10][at]
        report("Load by name over HTTP", f"{what}, 10,000 modules over 10", ratio, at_most=1)
    few, many = (
        processor_seconds(functools.partial(hubdesc.load, "lac>=1", store=folder / str(size)), 200)
        for size in (10, 10_000)
    )
    report("Load by name from a folder", "time, 10,000 modules over 10", many / few, at_most=1.5)
    for where, top, large in (("a folder", folder, 10_000), ("over HTTP", url, 2000)):
        few, many = (
            processor_seconds(functools.partial(hubdesc.list_published, f"{top}/{size}"), 1) / size
            for size in (200, large)
        )
        report(f"List {where}", f"time for each entry, {large:,} over 200", many / few, at_most=1.5)
        report(f"List {where}", "ms for each entry", 1000 * many)


def main() -> None:
    params = {"w": hubdesc.ParamSpec(shape=(2,), dtype="float32")}
    desc = hubdesc.ModuleDesc(params=params, info={"name": "lac", "version": "1.0"})
    with tempfile.TemporaryDirectory() as folder:
        hubdesc.pack(desc, {"w": np.ones(2, "float32")}, source := Path(folder, "source"))
        for size in SIZES:
            fill(Path(folder, str(size)), source, size)
        handler = functools.partial(Counting, directory=folder)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            measure(Path(folder), f"http://127.0.0.1:{server.server_port}")
            server.shutdown()


if __name__ == "__main__":
    main()
