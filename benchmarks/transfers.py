"""The bytes that move when one of a module's 20 shards of 10 MB has changed."""

import io
import tempfile
from collections import Counter
from typing import Any

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

import hubdesc
from benchmarks.timing import report

SHARDS, SHARD_BYTES = 20, 10_000_000
MOVED: Counter[str] = Counter()


class CountedFile(io.FileIO):
    def read(self, size: int = -1) -> bytes:
        piece = super().read(size)
        MOVED["down"] += len(piece)
        return piece

    def write(self, piece: Any) -> int:
        MOVED["up"] += len(piece)
        return super().write(piece)


class CountedStore(LocalFileSystem):
    protocol = "counted"

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return super()._strip_protocol(path.removeprefix("counted://"))

    def _open(self, path: str, mode: str = "rb", **_: Any) -> CountedFile:
        return CountedFile(path, mode)


def main() -> None:
    fsspec.register_implementation("counted", CountedStore)
    random = np.random.default_rng(0)
    weights = {f"w{at}": random.random(SHARD_BYTES // 4, "float32") for at in range(SHARDS)}
    specs = {name: hubdesc.ParamSpec(shape=array.shape, dtype="float32") for name, array in weights.items()}
    with tempfile.TemporaryDirectory() as folder:
        url = f"counted://{folder}/store"
        for _ in ("all of it", "one shard changed"):
            weights["w7"] += 1
            hubdesc.pack(hubdesc.ModuleDesc(params=specs), weights, f"{folder}/local", overwrite=True)
            MOVED.clear()
            hubdesc.load(f"{folder}/local").save(url, overwrite=True, max_shard_size=SHARD_BYTES)
            module = hubdesc.load(url, cache_dir=f"{folder}/cache")
            assert np.array_equal(module.weights["w7"], weights["w7"])
    for way in ("up", "down"):
        report("200 MB with one shard changed", f"MB that go {way}", MOVED[way] / 1e6, at_most=12)


if __name__ == "__main__":
    main()
