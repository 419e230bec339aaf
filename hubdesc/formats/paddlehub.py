"""PaddleHub's modules: a 1.x descriptor with its graph, or a Python program with a model beside it."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import posixpath
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from blake3 import blake3

from hubdesc.descriptor.manifest import StoredGraph, is_inner_path
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import INFO_KEYS, ParamSpec, Signature, TensorSpec, VarSpec
from hubdesc.descriptor.wire_form import build_extra_info
from hubdesc.errors import ChecksumError, DecodeError, UsageError, bullets
from hubdesc.formats import exported_files as files
from hubdesc.formats import kinds
from hubdesc.formats.contents import Contents, FileReport, ReadOptions
from hubdesc.formats.exported import ExportContents, by_name
from hubdesc.formats.foreign import ForeignContents, Stamp, needing, report_on
from hubdesc.formats.native.layout import OLD_DESCRIPTOR
from hubdesc.formats.tensor_files.reading import TensorFiles
from hubdesc.formats.weight_files import read_header, weight_variables, whole_graph
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.graph.fluid.source import FluidGraph, Variable, parse_graph, strip_prefix
from hubdesc.store import progress
from hubdesc.store.files import digest_of, naming, read_message
from hubdesc.store.layout import is_clutter
from hubdesc.store.trees import Tree
from hubdesc.values.decoder import Decoder
from hubdesc.values.envelope import parse
from hubdesc.values.limits import key_step
from hubdesc.values.object_spec import is_text
from hubdesc.values.registry import Registry
from hubdesc.wire import paddlehub_pb2 as pb

GRAPH = "model/__model__"
CHECK_INFO = "check_info.pb"

CODE = "module.py"
_LONGEST_CODE = 2**20
# Each can deepen the syntax tree, and Python 3.10 crashes on a very deep one.
_OPERATORS, _MOST_OPERATORS = b"+-*/%@&|^<>.([", 20_000
_USUAL_FOLDERS = ("", "model", "inference_model", "infer_model", "assets/infer_model")
_DECORATOR = "moduleinfo"
_DECORATOR_ARGUMENTS = ("name", "version", "author", "author_email", "summary", "type")

T = TypeVar("T")

_EARLY_PREFIX = "@HUB@"


def find(tree: Tree) -> list[str]:
    is_described = tree.entry in ("", OLD_DESCRIPTOR) and tree.size(OLD_DESCRIPTOR) is not None
    return [""] if is_described or _is_code_module(tree) else []


def read(tree: Tree, found: str, options: ReadOptions) -> Contents:
    if tree.size(OLD_DESCRIPTOR) is None:
        return _read_code_module(tree, options, {})
    with needing(tree, OLD_DESCRIPTOR):
        data = read_message(tree.fetch(OLD_DESCRIPTOR), options.max_bytes)
        old = parse_descriptor(data)
        info = old.info
    return _read_code_module(tree, options, info) if old.is_code else PaddleHubContents(tree, options, old)


class PaddleHubContents(Contents):
    """It has no digests: a weight file is checked against its own header and the graph."""

    format = "paddlehub"

    def __init__(self, tree: Tree, options: ReadOptions, old: OldDescriptor) -> None:
        super().__init__(tree, options)
        with self._message(GRAPH) as stored:
            stored_names = weight_variables(whole_graph(stored))
            self._program = strip_prefix(stored, old.prefix)
            graph = parse_graph(self._program)
            self._variables = weight_variables(graph)
            # A file has its variable's name, prefix and all.
            self._weight_names = {
                self._inside(f"model/{n}"): n.removeprefix(old.prefix) for n in stored_names
            }
        with naming(self.name_of(OLD_DESCRIPTOR)):
            self.desc = to_module_desc(old, graph, options.registry)
        self._named = []
        if tree.size(CHECK_INFO) is not None:
            with self._message(CHECK_INFO) as check_info:
                self._named = [self._inside(path) for path in _required_files(check_info)]
        # The processor is never run, so the module does without it.
        self._required = [path for path in self._named if not path.startswith("python/")]
        self._headers: dict[str, tuple[Stamp, TensorLocation]] = {}
        if any(path.startswith("python/") and path.endswith(".py") for path in self._paths):
            self.caveats.notices = [
                f"{self.label!r} has a processor, Python code that was not run: "
                "prepare the inputs and read the outputs yourself"
            ]

    def _inside(self, path: str) -> str:
        """A link can lead out too, and converting would then publish what it points to."""
        if not is_inner_path(path) or self.tree.leads_out(path):
            raise DecodeError(f"the name {path!r} leads out of the module's folder")
        return path

    @contextlib.contextmanager
    def _message(self, path: str) -> Iterator[bytes]:
        with naming(self.name_of(path)), needing(self.tree, self._inside(path)):
            yield read_message(self.tree.fetch(path), self.options.max_bytes)

    @functools.cached_property
    def _paths(self) -> list[str]:
        """A web server lists nothing, and then the module's own list of its files must do."""
        return self.tree.paths() or self._named

    @functools.cached_property
    def digest(self) -> str:
        """Of the path and digest of each file that hubdesc uses."""
        paths = sorted({OLD_DESCRIPTOR, GRAPH, *self._weight_names, *self.assets.values()})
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
        with needing(self.tree, path), self.tree.fetch(path).open("rb") as file:
            location = TensorLocation(path, *read_header(file))
        declared = self._variables[self._weight_names[path]]
        if (location.shape, location.dtype) != (declared.shape, declared.dtype):
            raise DecodeError(
                f"the weight file holds {location.dtype} {list(location.shape)}, "
                f"but the graph declares {declared.dtype} {list(declared.shape)}"
            )
        if known and known[1] != location:
            raise DecodeError(
                "the weight file has changed since the module was loaded", hint="Load it again."
            )
        self._headers[path] = current, location

    def extra_files(self) -> list[str]:
        known = {OLD_DESCRIPTOR, GRAPH, CHECK_INFO, *self.listed, *self._named}
        return [path for path in self.tree.paths() if path not in known]


def _is_code_module(tree: Tree) -> bool:
    return tree.entry in ("", CODE) and _DECORATOR.encode() in tree.head(CODE, _LONGEST_CODE)


def _models_inside(tree: Tree) -> dict[str, str]:
    """The exports at any depth or, without one, the weight files. Each has its file under its name."""
    paths = _visible_paths(tree)
    graphs = files.graphs_among(tree, paths) if paths else files.usual_graphs(tree, _USUAL_FOLDERS)
    return by_name(graphs) or {path: path for path in paths if path.endswith(".pdparams")}


def _read_code_module(tree: Tree, options: ReadOptions, info: Mapping[str, str]) -> ForeignContents:
    """The model, with the module's info and files. `info` is its descriptor's, if it has one."""
    models = _models_inside(tree)
    is_chosen = options.key in models
    if not models:
        raise kinds.code_module()
    if len(models) > 1 and not is_chosen:
        raise UsageError("several models are here:" + bullets(list(models)), hint="Choose one by key=.")
    path = models.get(options.key or "") or next(iter(models.values()))
    options = options.without_key() if is_chosen else options
    reader = TensorFiles if path.endswith(".pdparams") else ExportContents
    contents: ForeignContents = reader(tree, path, options)
    if tree.size(CODE) is not None:
        with contents.parsing(CODE) as file:
            try:
                info = {**info, **_literal_info(file.read(_LONGEST_CODE))}
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                contents.notice(f"{CODE} cannot be parsed ({error}), so its @moduleinfo values are left out")
    if tree.size(OLD_DESCRIPTOR) is not None:
        with contents.parsing(OLD_DESCRIPTOR):
            pass  # `info` came from it, so it is one of the module's files
    contents.desc = dataclasses.replace(contents.desc, info=info)
    contents.notice("its Python code was not run: prepare the inputs and read the outputs yourself")
    _add_assets(contents)
    return contents


def _visible_paths(tree: Tree) -> list[str]:
    paths = (path for path in tree.paths() if is_inner_path(path) and not is_clutter(path))
    return [path for path in paths if not any(part.startswith(".") for part in path.split("/"))]


def _add_assets(contents: ForeignContents) -> None:
    """Besides the model's own: the files at the top, and those under assets/ that are no model's."""
    tree = contents.tree
    models = set(_models_inside(tree).values())
    contents.add_files_beside(skipped={*models, CHECK_INFO})
    folders = tuple(posixpath.dirname(path) + "/" for path in models)
    for path in _visible_paths(tree):
        if path.startswith("assets/") and not path.startswith(folders) and not tree.leads_out(path):
            contents.asset_paths.setdefault(path.removeprefix("assets/"), path)
    contents.asset_paths = {n: path for n, path in contents.asset_paths.items() if not n.endswith(".py")}


def _literal_info(source: bytes) -> dict[str, str]:
    """The arguments of `@moduleinfo` that are written out. The text is parsed, and nothing is evaluated."""
    if sum(map(source.count, _OPERATORS)) > _MOST_OPERATORS:
        raise ValueError(f"it has more than {_MOST_OPERATORS:,} operators")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the author's escape sequences
        classes = [node for node in ast.parse(source, CODE).body if isinstance(node, ast.ClassDef)]
    for call in (decorator for node in classes for decorator in node.decorator_list):
        if isinstance(call, ast.Call) and _DECORATOR in (getattr(call.func, f, None) for f in ("id", "attr")):
            given = dict(zip(_DECORATOR_ARGUMENTS, call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            literals = {key: node.value for key, node in given.items() if isinstance(node, ast.Constant)}
            return _as_info(literals)
    return {}


@dataclass(frozen=True)
class OldDescriptor:
    """The file's content. Shapes are not in it: they come from the graph."""

    generation: str
    prefix: str
    root: Mapping[str, Any]
    signatures: Mapping[str, Any]
    name: str = ""

    @property
    def info(self) -> dict[str, str]:
        return _as_info({"name": self.name} if self.name else _entry(self.root, "module_info", dict, {}))

    @property
    def is_code(self) -> bool:
        """From PaddleHub 1.5 on, a module may be a Python class, with no graph of its own."""
        return "param_attrs" not in self.root


def _as_info(given: Mapping[str, object]) -> dict[str, str]:
    # Authors wrote `version: 1.0` as a number.
    texts = {key: str(given[key]) for key in INFO_KEYS if type(given.get(key)) in (str, int, float, bool)}
    return {key: text for key, text in texts.items() if is_text(text)}


def parse_descriptor(data: bytes) -> OldDescriptor:
    # Parsing with the wrong schema does not fail: a field of another wire type is just not seen.
    released = parse(pb.AttrDesc(), data)
    if released.HasField("attr"):
        root = _root(released.attr)
        return OldDescriptor("module_attr", _entry(root, "name_prefix", str, ""), root, released.sign2var)
    generation, early = "flexible_float", parse(pb.FloatDesc(), data)
    if not _holds_float32(early.extra_info):
        generation, early = "flexible_double", parse(pb.DoubleDesc(), data)
    return OldDescriptor(generation, _EARLY_PREFIX, _root(early.extra_info), early.sign2var, early.name)


def _holds_float32(message: Any) -> bool:
    tables = message.map, message.list, message.set, message.object
    return bool(message.HasField("f")) or any(_holds_float32(v) for t in tables for v in t.data.values())


def _root(message: Any) -> dict[str, Any]:
    root = Decoder().decode(message, "descriptor")
    if type(root) is not dict or root.keys().isdisjoint(("param_attrs", "module_info")):
        raise DecodeError("this is no PaddleHub descriptor, or it is cut: it has no parameter attributes")
    texts = (*root.values(), *_entry(root, "module_info", dict, {}).values())
    if any(type(text) is str and text.endswith("\0") for text in texts):
        raise ChecksumError("the descriptor is cut or damaged: it ends in zeros", hint="Fetch it again.")
    return root


def _entry(table: Mapping[str, Any], key: str, cls: type[T], default: T) -> T:
    """PaddleHub leaves what it never filled as NONE."""
    value = table.get(key)
    if value is not None and type(value) is not cls:
        raise DecodeError(f"{key!r} is a {type(value).__name__}, not a {cls.__name__}")
    return default if value is None else value


def to_module_desc(old: OldDescriptor, graph: FluidGraph, registry: Registry | None) -> ModuleDesc:
    weights = weight_variables(graph)
    attributes = _entry(old.root, "param_attrs", dict, {})
    try:
        params = {
            name: _param(name, _entry(attributes, name, dict, {}), variable)
            for name, variable in weights.items()
            if name in attributes
        }
        return ModuleDesc(
            params=params,
            variables=_variables(_entry(old.root, "var_infos", dict, {}), weights, params),
            signatures={name: _signature(old, name, graph) for name in sorted(old.signatures)},
            default_signature=_entry(old.root, "default_signature", str, "") or None,
            info=old.info,
            extra_info=build_extra_info(_entry(old.root, "extra_info", dict, {}), registry),
        )
    except UsageError as error:
        raise DecodeError(f"the descriptor is malformed: {error.problem}", path=error.path) from error


def _param(name: str, stored: Mapping[str, Any], variable: Variable) -> ParamSpec:
    others = dict(_entry(stored, "optimize_attr", dict, {}))
    rate = others.pop("learning_rate", 1.0)
    try:
        return ParamSpec(
            shape=variable.shape,
            dtype=variable.dtype or "",
            trainable=stored.get("trainable"),  # type: ignore[arg-type]  # checked there
            learning_rate=1.0 if rate is None else rate,
            regularizer=stored.get("regularizer"),
            clip=stored.get("gradient_clip_attr"),
            do_model_average=stored.get("do_model_average"),
            optimize_attr=others,
            # PaddleHub stored nothing for a rate that the graph computed.
            unrecorded=frozenset(["learning_rate"] if rate is None else ()),
        )
    except UsageError as error:
        raise UsageError(error.problem, path="param_attrs" + key_step(name)) from error


def _variables(
    infos: Mapping[str, Any], weights: Mapping[str, Variable], params: Mapping[str, ParamSpec]
) -> dict[str, VarSpec]:
    variables = {}
    for name in (*infos, *(name for name in weights if name not in infos and name not in params)):
        info, weight = _entry(infos, name, dict, {}), weights.get(name)
        variables[name] = VarSpec(
            stop_gradient=_entry(info, "stop_gradient", bool, name not in infos),
            block_id=_entry(info, "block_id", int, 0),
            persistable=weight is not None,
            shape=weight.shape if weight else None,
            dtype=weight.dtype if weight else None,
        )
    return variables


def _signature(old: OldDescriptor, name: str, graph: FluidGraph) -> Signature:
    def tensors(listed: Sequence[Any]) -> tuple[TensorSpec, ...]:
        pairs = [(item.var_name.removeprefix(old.prefix), item.alias) for item in listed]
        half = pairs[: len(pairs) // 2]
        if old.generation == "module_attr" and half * 2 == pairs:  # its writer stores each list twice
            pairs = half
        specs = []
        for variable_name, alias in pairs:
            variable = graph.blocks[0].variables.get(variable_name)
            if variable is None or variable.dtype is None:
                raise DecodeError(f"the entry point {name!r} names {variable_name!r}, no tensor of the graph")
            specs.append(TensorSpec(variable_name, alias, variable.shape, variable.dtype))
        return tuple(specs)

    stored = old.signatures[name]
    return Signature(inputs=tensors(stored.feed_desc), outputs=tensors(stored.fetch_desc))


def _required_files(check_info: bytes) -> list[str]:
    """The files that check_info.pb lists as needed. Folders do not count: an empty one is often dropped."""
    listed = parse(pb.CheckInfo(), check_info).file_infos
    return [item.file_name.replace("\\", "/") for item in listed if item.is_need and item.type == 0]
