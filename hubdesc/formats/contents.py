"""What a module in a local folder offers, whatever its format."""

from __future__ import annotations

import abc
import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path

from blake3 import blake3

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.errors import ChecksumError, IntegrityError, bullets
from hubdesc.formats.weights import Weights
from hubdesc.store.files import digest_of, naming
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry


@dataclass(frozen=True)
class ReadOptions:
    registry: Registry | None = None
    max_bytes: int = MAX_BYTES
    verify: bool = True  # digests; that a file is there and has its size is always checked


@dataclass(frozen=True)
class FileReport:
    missing: list[str] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)  # path to what is wrong


class Contents(abc.ABC):
    """Opening reads the descriptor alone. `label` is the path or URL as the user knows it."""

    format: str
    desc: ModuleDesc

    def __init__(self, root: Path, label: str, options: ReadOptions) -> None:
        self.root = root
        self.label = label
        self.options = options

    @property
    @abc.abstractmethod
    def digest(self) -> str: ...

    @property
    @abc.abstractmethod
    def weights(self) -> Weights: ...

    @property
    @abc.abstractmethod
    def assets(self) -> Mapping[str, str]:
        """Each asset's path in the folder, by name."""

    @property
    @abc.abstractmethod
    def listed(self) -> Collection[str]:
        """The paths of the files that the module needs, besides its descriptor."""

    @property
    def optimizer_state(self) -> Weights:
        return Weights({}, self.opened)

    @abc.abstractmethod
    def graph(self) -> StoredGraph | None: ...

    @abc.abstractmethod
    def check(self, paths: Collection[str]) -> FileReport: ...

    @abc.abstractmethod
    def extra_files(self) -> list[str]: ...

    def asset_sizes(self) -> dict[str, int]:
        return {name: (self.root / path).stat().st_size for name, path in self.assets.items()}

    def part_digests(self) -> dict[str, dict[str, bytes]] | None:
        """The digest of each asset and graph part, to compare modules of any format by."""
        graph = self.graph()
        parts = graph.parts if graph else {}
        return {
            "assets": {name: digest_of(self.root / path) for name, path in self.assets.items()},
            "graph": {name: blake3(content).digest() for name, content in parts.items()},
        }

    def name_of(self, path: str) -> str:
        return f"{self.label.rstrip('/')}/{path}"

    def require_intact(self, paths: Collection[str] | None = None) -> None:
        report = self.check(self.listed if paths is None else paths)
        problems = dict.fromkeys(report.missing, "the file is missing") | report.changed
        if problems:
            (first, problem), *others = problems.items()
            raise (ChecksumError if report.changed else IntegrityError)(
                problem + (f", and also:{bullets(dict(others))}" if others else ""),
                file=self.name_of(first),
                missing=report.missing,
                changed=report.changed,
                hint="Fetch the module again, or load it again if it has just been replaced.",
            )

    @contextlib.contextmanager
    def opened(self, paths: Collection[str]) -> Iterator[dict[str, BufferedReader]]:
        self.require_intact(paths)
        with contextlib.ExitStack() as stack:
            files = {}
            for path in paths:
                with naming(self.name_of(path)):
                    files[path] = stack.enter_context((self.root / path).open("rb"))
            yield files

    def read(self, path: str) -> bytes:
        with self.opened([path]) as files, naming(self.name_of(path)):
            return files[path].read()


def fingerprint(status: os.stat_result) -> tuple[int, ...]:
    """Changes whenever the file does."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
