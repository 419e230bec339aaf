"""The readers. A file's content decides which one takes it, and nothing else asks what format it is."""

from __future__ import annotations

import dataclasses
import posixpath
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import HubDescError, UsageError, bullets
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.formats.native import reading as native
from hubdesc.store.trees import Tree

_MOST_FOLDERS = 300


class Reader(Protocol):
    def find(self, tree: Tree) -> list[str]:
        """The models of this format at the tree's top, or only the one that `tree.entry` names.

        Each is given by what a user would name in the folder to open it: a file, or the start of
        its files' names. "" is a model that is the whole folder, unless an earlier reader found any.
        """

    def read(self, tree: Tree, found: str, options: ReadOptions) -> Contents:
        """A reader that has used the key to choose a model gives the contents `options.without_key()`."""


def _readers() -> Iterator[Reader]:
    """Each is imported when its turn comes, so that a format costs the others nothing.

    A file that holds only weights needs no entry here, but one in tensor_files/file_formats.py.
    """
    yield native
    from hubdesc.formats import paddlehub

    yield paddlehub
    from hubdesc.formats import exported

    yield exported
    from hubdesc.formats.tensor_files import reading as tensor_files

    yield tensor_files


class _Model(NamedTuple):
    reader: Reader
    tree: Tree
    found: str
    folder: str  # where `tree` lies in the one that is opened: "", or a path that ends in "/"


_Find = Callable[[Tree, str], dict[str, _Model]]


class Unrecognized(Exception):
    """No reader knows the tree. Its location may have another meaning; if not, `error` is the answer."""

    def __init__(self, error: HubDescError) -> None:
        self.error = error


def read(tree: Tree, options: ReadOptions) -> Contents:
    if options.public_key is not None:
        return native.read(tree, "", options)
    models = _search(tree, options.key, _models)
    if not tree.entry:
        models = _with_last_resort(tree, options.key, models) or _search(tree, options.key, _last_resorts)
    if not models:
        raise Unrecognized(_why_not(tree))
    is_guess = options.key is None
    if options.key in models:
        model, options = models.pop(options.key), options.without_key()
    elif len(models) > 1:
        how = "key=" if tree.is_archive else "key=, or by its path"
        raise UsageError("several models are here:" + bullets(list(models)), hint=f"Choose one by {how}.")
    else:
        _, model = models.popitem()
    contents = model.reader.read(model.tree, model.found, options)
    if is_guess and model.folder and (contents.format, contents.desc.layout) == ("safetensors", "torch"):
        # Below a repository's own model lie its parts and checkpoints, as in 2_Dense/ and checkpoint-500/.
        for name in _last_resorts(tree, ""):
            if name.startswith("pytorch_model.bin"):
                return read(tree, dataclasses.replace(options, key=name))
    if contents.options.key is not None and options.needs_key and not contents.has_keys:
        raise UsageError(f"key={options.key!r} chooses nothing: only one model is here", hint="Leave it out.")
    if contents.manifest is None:
        contents.home = _home(tree, model.folder, [other.folder for other in models.values()])
    return contents


def _search(tree: Tree, key: str | None, find: _Find) -> dict[str, _Model]:
    return find(tree, "") or ({} if tree.entry else _models_below(tree, key, find))


def _last_resorts(tree: Tree, folder: str) -> dict[str, _Model]:
    from hubdesc.formats.tensor_files import finding, reading

    return {found: _Model(reading, tree, found, folder) for found in finding.find_last_resorts(tree)}


def _with_last_resort(tree: Tree, key: str | None, models: dict[str, _Model]) -> dict[str, _Model]:
    """A key can name the file that the other models hide."""
    if not models or key is None or key in models or "." not in key or not is_inner_path(key):
        return models
    from hubdesc.formats.tensor_files import finding, reading

    if not finding.is_last_resort(tree, key):
        return models
    folder, name = posixpath.split(key)
    return {**models, key: _Model(reading, tree.below(folder) if folder else tree, name, key[: -len(name)])}


def _models(tree: Tree, folder: str) -> dict[str, _Model]:
    models: dict[str, _Model] = {}
    for reader in _readers():
        for found in reader.find(tree):
            if found or not models:
                models.setdefault(found, _Model(reader, tree, found, folder))
        if "" in models or (models and tree.entry):
            break
    if not models and not tree.entry:
        from hubdesc.formats import kinds

        # A failed download counts, or another model, in a folder nearby, would open in its place.
        if failed := kinds.find(tree):
            return {"": _Model(kinds, tree, failed[0], folder)}
    return models


def _models_below(tree: Tree, key: str | None, find: _Find) -> dict[str, _Model]:
    models: dict[str, _Model] = {}
    folders, seen = [("", tree)], 0
    for path, parent in folders:
        for name in parent.names():
            if not name.endswith("/") or name.startswith("."):
                continue
            seen += 1
            if seen <= _MOST_FOLDERS or f"{key}/".startswith(path + name):
                child = parent.below(name[:-1])
                inside = find(child, path + name)
                alone = len(inside) == 1
                models |= {path + (name[:-1] if alone else name + n): model for n, model in inside.items()}
                folders += [] if inside else [(path + name, child)]
    if seen > _MOST_FOLDERS and len(models) == 1 and key not in models:
        raise UsageError(
            f"there are too many folders to search them all. The first {_MOST_FOLDERS} hold:"
            + bullets(list(models)),
            hint="Choose it, or another, by key=.",
        )
    return models


def _home(tree: Tree, folder: str, others: list[str]) -> Tree:
    """The outermost folder that holds this model and none of the others, or else the model's own."""
    path = ""
    for name in folder.split("/")[:-1]:
        if any(other.startswith(path) for other in others):
            tree, path = tree.below(name), f"{path}{name}/"
    return tree


def _why_not(tree: Tree) -> HubDescError:
    from hubdesc.formats import kinds

    return kinds.explain(tree) or native.NoDescriptorError(
        f"no model was found{tree.not_found_note}: {layout.DESCRIPTOR} is missing, "
        "and nothing here is a Paddle export, a weight file or a PaddleHub module",
        hint=None if tree.entry else kinds.hint_for_folder(tree),
        missing=[layout.DESCRIPTOR],
    )
