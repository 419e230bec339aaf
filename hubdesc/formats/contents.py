"""The common shape that every reader gives a model."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedReader
from typing import Any

from blake3 import blake3

from hubdesc.descriptor.manifest import Base, Manifest, StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import ChecksumError, IntegrityError, UsageError, bullets, warn
from hubdesc.formats.weights import Weights
from hubdesc.store.files import digest_of, naming
from hubdesc.store.locations import Place
from hubdesc.store.trees import Nearby, Tree
from hubdesc.values.limits import MAX_BYTES, byte_limit
from hubdesc.values.registry import Registry


@dataclass(frozen=True)
class ReadOptions:
    registry: Registry | None = None
    max_bytes: int = MAX_BYTES
    verify: bool = True  # digests; that a file is there and has its size is always checked
    key: str | None = None  # one entry of a nested file, or one of several models
    needs_key: bool = True  # whether a key that chooses nothing is an error
    public_key: Callable[[bytes, bytes], bool] | None = None  # whether a signature fits a message

    @classmethod
    def checked(
        cls, registry: Registry | None, max_bytes: int, verify: bool, key: str | None, public_key: Any
    ) -> ReadOptions:
        """From a caller's arguments."""
        if key is not None and not isinstance(key, str):
            raise UsageError(f"key must be the name of an entry, not {key!r:.80}")
        if public_key is not None:
            from hubdesc.formats.native.signatures import checker

            public_key = checker(public_key)
        return cls(registry, byte_limit(max_bytes), verify, key, public_key=public_key)

    def without_key(self) -> ReadOptions:
        return dataclasses.replace(self, key=None)


@dataclass(frozen=True)
class FileReport:
    missing: list[str] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)  # path to what is wrong


@dataclass
class Caveats:
    """What a reader found that does not keep the weights from being used. hubdesc's own format has none."""

    notices: list[str] = field(default_factory=list)  # what `load` warns of
    damaged: dict[str, str] = field(default_factory=dict)  # files that could not be read, and why
    unhashed: set[str] = field(default_factory=set)  # files that were read, but are not in the digest
    pickled_names: set[str] = field(default_factory=set)  # what `paddle.load` would run for these files
    partial: str | None = None  # what shows that these are only some of a model's tensors, or slices of them
    no_optimizer_hint: str | None = None  # why an optimizer's state in these files is not the module's


class Contents(abc.ABC):
    """Opening reads the descriptor and no weights."""

    format: str
    desc: ModuleDesc
    has_digests = False  # if so, `digest` costs nothing and `check` finds any damage
    has_keys = False  # whether it is a nested file, of which `options.key` names an entry
    place: Place | None = None  # where it was opened, if that can be asked again
    # Only a module in hubdesc's format has these, and so can be copied, edited and signed as it is.
    descriptor_bytes: bytes | None = None
    manifest: Manifest | None = None
    base_contents: Contents | None = None  # what an adapter was loaded with

    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        self.tree = tree
        self.home = tree  # the outermost folder that holds this model and no other
        self.options = options
        self.caveats = Caveats()

    @property
    def label(self) -> str:
        return self.tree.label

    @property
    def top(self) -> str:
        """Where `tree` lies in `home`: "", or a path that ends in "/"."""
        return "".join(f"{name}/" for name in self.tree.root.relative_to(self.home.root).parts)

    @property
    def base(self) -> Base | None:
        return self.manifest.base if self.manifest else None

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
    def own_weights(self) -> Weights:
        """Without those that an adapter borrows."""
        return self.weights

    @cached_property
    def nearby(self) -> Nearby:
        return Nearby({}, ())

    def carried(self) -> Nearby:
        """The files that go along when the model is written anew, and the names of those that do not."""
        self.require_intact(self.assets.values())
        return Nearby({name: self.tree.fetch(path) for name, path in self.assets.items()}, ())

    def had_digest(self, digest: str) -> bool:
        """Whether the model is proven to have had this digest, with the tensors that it has now."""
        return self.digest == digest

    @property
    def optimizer_state(self) -> Weights:
        return Weights({}, self.opened)

    @property
    def state_tensors(self) -> Weights:
        return Weights({}, self.opened)

    def graph(self) -> StoredGraph | None:
        return None

    def signature(self) -> bytes | None:
        return None

    def insist_on_digests(self) -> None:
        """Even if it was loaded with `verify=False`."""
        self.options = dataclasses.replace(self.options, verify=True)
        if self.base_contents:
            self.base_contents.insist_on_digests()

    def check_checksums(self) -> dict[str, str | None]:
        """Each file that holds checksums of its values, and what is wrong with it, if anything.

        This reads those files whole, so loading leaves it to verifying and to writing anew.
        """
        return {}

    def require_checksums(self) -> None:
        failed = {path: problem for path, problem in self.check_checksums().items() if problem}
        self._require_faultless(FileReport(changed=failed))
        if self.base_contents:
            self.base_contents.require_checksums()

    def require_undamaged(self) -> None:
        """For what is written anew: damage that got into the new files would never show again."""
        self.insist_on_digests()
        self.require_intact()
        self.require_checksums()

    def forget_tensors(self) -> None:
        """Cached Weights refer back to this object, and would keep an archive's scratch space till a GC."""
        for name, value in list(vars(self).items()):
            if isinstance(value, Weights) and isinstance(getattr(type(self), name, None), cached_property):
                del vars(self)[name]
        if self.base_contents:
            self.base_contents.forget_tensors()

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

    def require_whole(self) -> None:
        if self.caveats.partial:
            raise UsageError(
                self.caveats.partial,
                file=self.label,
                hint="Load the index that lists all the shards, or merge the ranks' files with the toolkit "
                "that wrote them. If the model is whole, rename the file or the folder.",
            )

    def require_readable(self) -> None:
        for path, problem in self.caveats.damaged.items():
            hint = (
                "Fetch or save it again. To use the weights without it, move it away, or export them first."
            )
            raise ChecksumError(problem, file=self.name_of(path), changed=[path], hint=hint)

    def warn_of_gaps(self) -> None:
        """For what shows a module without loading it, and would pass a part off as the whole."""
        for path, problem in self.caveats.damaged.items():
            warn(f"{self.name_of(path)}: {problem}")
        if self.caveats.partial:
            warn(f"{self.label}: {self.caveats.partial}")

    def require_intact(self, paths: Collection[str] | None = None) -> None:
        self._require_faultless(self.check(self.listed if paths is None else paths))

    def _require_faultless(self, report: FileReport) -> None:
        problems = (
            dict.fromkeys(report.missing, "the file is missing" + self.tree.not_found_note) | report.changed
        )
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
