"""The common shape that every reader gives a model."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from io import BufferedReader

from blake3 import blake3

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.manifest import Base
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.errors import ChecksumError, IntegrityError, bullets
from hubdesc.formats.weights import Weights
from hubdesc.store.files import digest_of, naming
from hubdesc.store.layout import Stage
from hubdesc.store.trees import Tree
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry


@dataclass(frozen=True)
class ReadOptions:
    registry: Registry | None = None
    max_bytes: int = MAX_BYTES
    verify: bool = True  # digests; that a file is there and has its size is always checked
    key: str | None = None  # one entry of a nested file, or one of several models
    public_key: Callable[[bytes, bytes], bool] | None = None  # whether a signature fits a message

    def without_key(self) -> ReadOptions:
        return dataclasses.replace(self, key=None)


@dataclass(frozen=True)
class FileReport:
    missing: list[str] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)  # path to what is wrong


class Contents(abc.ABC):
    """Opening reads the descriptor and no weights."""

    format: str
    desc: ModuleDesc
    has_digests = False  # if so, `digest` costs nothing and `check` finds any damage
    has_keys = False  # whether the reader used `options.key`
    unchecked: Sequence[str] = ()  # what `verify` cannot know, in sentences
    notices: Sequence[str] = ()  # what `load` warns of
    base: Base | None = None  # of an adapter
    descriptor_bytes: bytes | None = None  # if it can be edited and signed where it lies

    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        self.tree = tree
        self.options = options

    @property
    def label(self) -> str:
        return self.tree.label

    @property
    @abc.abstractmethod
    def digest(self) -> str: ...

    @property
    @abc.abstractmethod
    def weights(self) -> Weights: ...

    @property
    @abc.abstractmethod
    def listed(self) -> Collection[str]:
        """The paths of the files that the model needs, assets included."""

    @abc.abstractmethod
    def check(self, paths: Collection[str]) -> FileReport:
        """Fetch these files, and say which are not as they should be."""

    @property
    def assets(self) -> Mapping[str, str]:
        """Each asset's path in the tree, by name."""
        return {}

    @property
    def optimizer_state(self) -> Weights:
        return Weights({}, self.opened)

    @property
    def state_tensors(self) -> Weights:
        return Weights({}, self.opened)

    def graph(self) -> StoredGraph | None:
        return None

    def exact_copy(self) -> Stage | None:
        """A way to write the same bytes, and so keep the digest, if they are in hubdesc's format."""
        return None

    def check_tensors(self) -> None:
        """Read the tensor files' headers, which must agree with the descriptor."""
        self.weights  # noqa: B018

    def extra_files(self) -> list[str]:
        """What lies in the model's folder and is no part of it."""
        listed = self.listed
        return [] if self.tree.entry else [path for path in self.tree.paths() if path not in listed]

    def asset_sizes(self) -> dict[str, int]:
        return {name: self.tree.size(path) or 0 for name, path in self.assets.items()}

    def part_digests(self) -> dict[str, dict[str, bytes]] | None:
        """The digest of each asset and graph part, to compare modules of any format by."""
        graph = self.graph()
        parts = graph.parts if graph else {}
        return {
            "assets": {name: digest_of(self.tree.fetch(path)) for name, path in self.assets.items()},
            "graph": {name: blake3(content).digest() for name, content in parts.items()},
        }

    def name_of(self, path: str) -> str:
        return self.tree.name_of(path)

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
                    files[path] = stack.enter_context(self.tree.fetch(path).open("rb"))
            yield files

    def read(self, path: str) -> bytes:
        with self.opened([path]) as files, naming(self.name_of(path)):
            return files[path].read()
