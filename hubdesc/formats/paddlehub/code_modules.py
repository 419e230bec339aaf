"""A PaddleHub module that is a Python program. It opens through the model in its folder."""

from __future__ import annotations

import ast
import dataclasses
import posixpath
import warnings
from collections.abc import Mapping

from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import UsageError, bullets
from hubdesc.formats import unreadable
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.exported import files
from hubdesc.formats.exported.reading import ExportContents, by_name
from hubdesc.formats.foreign import ForeignContents
from hubdesc.formats.native.layout import OLD_DESCRIPTOR
from hubdesc.formats.paddlehub.descriptors import CHECK_INFO, as_info
from hubdesc.formats.tensor_files.reading import TensorFiles
from hubdesc.store.layout import is_clutter
from hubdesc.store.trees import Tree

CODE = "module.py"
_LONGEST_CODE = 2**20
# Each can deepen the syntax tree, and Python 3.10 crashes on a very deep one.
_OPERATORS, _MOST_OPERATORS = b"+-*/%@&|^<>.([", 20_000
_USUAL_FOLDERS = ("", "model", "inference_model", "infer_model", "assets/infer_model")
_DECORATOR = "moduleinfo"
_DECORATOR_ARGUMENTS = ("name", "version", "author", "author_email", "summary", "type")


def is_code_module(tree: Tree) -> bool:
    return tree.entry in ("", CODE) and _DECORATOR.encode() in tree.head(CODE, _LONGEST_CODE)


def models_inside(tree: Tree) -> dict[str, str]:
    """The exports at any depth or, without one, the weight files. Each has its file under its name."""
    paths = _visible_paths(tree)
    graphs = files.graphs_among(tree, paths) if paths else files.usual_graphs(tree, _USUAL_FOLDERS)
    return by_name(graphs) or {path: path for path in paths if path.endswith(".pdparams")}


def read(tree: Tree, options: ReadOptions, info: Mapping[str, str]) -> ForeignContents:
    """The model, with the module's info and files. `info` is its descriptor's, if it has one."""
    models = models_inside(tree)
    is_chosen = options.key in models
    if not models:
        raise unreadable.code_module()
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
    contents.has_keys |= is_chosen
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
    models = set(models_inside(tree).values())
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
            return as_info(literals)
    return {}
