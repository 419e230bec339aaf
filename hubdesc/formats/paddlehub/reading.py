"""PaddleHub's modules: a 1.x descriptor with its graph, or a Python program with a model beside it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

from blake3 import blake3

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import DecodeError, IntegrityError
from hubdesc.formats import weight_files
from hubdesc.formats.contents import Contents, FileReport, ReadOptions
from hubdesc.formats.foreign import Stamp, explaining, report_on
from hubdesc.formats.native import layout
from hubdesc.formats.paddlehub import code_modules, descriptors
from hubdesc.formats.paddlehub.descriptors import CHECK_INFO
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.graph.fluid.source import parse_graph, strip_prefix
from hubdesc.store import progress
from hubdesc.store.files import digest_of, naming, read_message
from hubdesc.store.layout import is_clutter
from hubdesc.store.trees import Tree

GRAPH = "model/__model__"
# These name all the others.
INDEX_FILES = (layout.OLD_DESCRIPTOR, GRAPH, CHECK_INFO)


def find(tree: Tree) -> list[str]:
    if tree.entry in ("", layout.OLD_DESCRIPTOR) and tree.size(layout.OLD_DESCRIPTOR) is not None:
        return [""]
    return [""] if code_modules.is_code_module(tree) else []


def read(tree: Tree, found: str, options: ReadOptions) -> Contents:
    if tree.size(layout.OLD_DESCRIPTOR) is None:
        return code_modules.read(tree, options, {})
    with explaining(tree, layout.OLD_DESCRIPTOR):
        data = read_message(tree.fetch(layout.OLD_DESCRIPTOR), options.max_bytes)
        old = descriptors.parse_descriptor(data)
        info = old.info
    return code_modules.read(tree, options, info) if old.is_code else PaddleHubContents(tree, options, old)


class PaddleHubContents(Contents):
    """It has no digests: a weight file is checked against its own header and the graph."""

    format = "paddlehub"
    unchecked = ("PaddleHub stores no digests, so only sizes and headers were checked",)

    def __init__(self, tree: Tree, options: ReadOptions, old: descriptors.OldDescriptor) -> None:
        super().__init__(tree, options)
        with naming(self.name_of(GRAPH)):
            stored = self._read_message(GRAPH)
            with explaining(tree, GRAPH):
                stored_names = weight_files.weight_variables(weight_files.whole_graph(stored))
                self._program = strip_prefix(stored, old.prefix)
            graph = parse_graph(self._program)
            self._variables = weight_files.weight_variables(graph)
            # A file has its variable's name, prefix and all.
            self._weight_names = {
                self._inside(f"model/{n}"): n.removeprefix(old.prefix) for n in stored_names
            }
        with naming(self.name_of(layout.OLD_DESCRIPTOR)):
            self.desc = descriptors.to_module_desc(old, graph, options.registry)
        with naming(self.name_of(CHECK_INFO)):
            check_info = self._read_message(CHECK_INFO) if tree.size(CHECK_INFO) is not None else b""
            with explaining(tree, CHECK_INFO):
                named = descriptors.required_files(check_info)
            self._named = [self._inside(path) for path in named]
        # The processor is never run, so the module does without it.
        self._required = [path for path in self._named if not path.startswith("python/")]
        self._headers: dict[str, tuple[Stamp, TensorLocation]] = {}
        if any(path.startswith("python/") and path.endswith(".py") for path in self._paths):
            self.notices = [
                f"{self.label!r} has a processor, Python code that was not run: "
                "prepare the inputs and read the outputs yourself"
            ]

    def _inside(self, path: str) -> str:
        """A link can lead out too, and converting would then publish what it points to."""
        if not is_inner_path(path) or self.tree.leads_out(path):
            raise DecodeError(f"the name {path!r} leads out of the module's folder")
        return path

    def _read_message(self, path: str) -> bytes:
        if self.tree.size(self._inside(path)) is None:
            raise IntegrityError("the file is missing, and a PaddleHub module needs it", missing=[path])
        return read_message(self.tree.fetch(path), self.options.max_bytes)

    @functools.cached_property
    def _paths(self) -> list[str]:
        """A web server lists nothing, and then the module's own list of its files must do."""
        return self.tree.paths() or self._named

    @functools.cached_property
    def digest(self) -> str:
        """Of the path and digest of each file that hubdesc uses."""
        paths = sorted({layout.OLD_DESCRIPTOR, GRAPH, *self._weight_names, *self.assets.values()})
        hasher = blake3()
        with naming(self.label):
            progress.begin("Hashing", sum(self.tree.fetch(path).stat().st_size for path in paths))
            for path in paths:
                hasher.update(path.encode() + b"\0" + digest_of(self.tree.fetch(path)))
        return hasher.hexdigest()

    @property
    def listed(self) -> Collection[str]:
        return dict.fromkeys([*self._weight_names, *self._required, *self.assets.values()])

    @property
    def assets(self) -> Mapping[str, str]:
        with naming(self.label):
            self._inside("assets")
            paths = [path for path in self._paths if path.startswith("assets/") and not is_clutter(path)]
            return {
                path.removeprefix("assets/"): self._inside(path)
                for path in paths
                if self.tree.size(path) is not None
            }

    @functools.cached_property
    def weights(self) -> Weights:
        self.require_intact(self._weight_names)
        locations = {name: self._headers[path][1] for path, name in self._weight_names.items()}
        return Weights(dict(sorted(locations.items())), self.opened)

    def graph(self) -> StoredGraph:
        return StoredGraph("fluid", {"program.pb": self._program})

    def check(self, paths: Collection[str]) -> FileReport:
        return report_on(self.tree, paths, self._check_weight)

    def _check_weight(self, path: str, current: Stamp) -> None:
        known = self._headers.get(path)
        if path not in self._weight_names or (known and known[0] == current):
            return
        with explaining(self.tree, path), self.tree.fetch(path).open("rb") as file:
            location = TensorLocation(path, *weight_files.read_header(file))
        declared = self._variables[self._weight_names[path]]
        if (location.shape, location.dtype) != (declared.shape, declared.dtype):
            raise DecodeError(
                f"the weight file holds {location.dtype} {list(location.shape)}, "
                f"but the graph declares {declared.dtype} {list(declared.shape)}"
            )
        if known and known[1] != location:
            raise DecodeError("the weight file has changed since the module was loaded")
        self._headers[path] = current, location

    def extra_files(self) -> list[str]:
        known = {*INDEX_FILES, *self.listed, *self._named}
        return [path for path in self.tree.paths() if path not in known]
