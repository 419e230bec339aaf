"""The readers. A file's content decides which one takes it, and nothing else asks what format it is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from hubdesc.errors import HubDescError, UsageError, bullets
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.formats.native import reading as native
from hubdesc.store.trees import Tree

_DEEPEST = 3  # for a hint. An archive may hold the whole path that its model had
_MOST_FOLDERS = 300


class Reader(Protocol):
    def find(self, tree: Tree) -> list[str]:
        """The models of this format at the tree's top, or only the one that `tree.entry` names.

        Each is given by what a user would name in the folder to open it: a file, or the start of
        its files' names. "" is a model that is the whole folder, and ends the search.
        """

    def read(self, tree: Tree, found: str, options: ReadOptions) -> Contents: ...


def _readers() -> Iterator[Reader]:
    """Each is imported when its turn comes, so that a format costs the others nothing."""
    yield native
    from hubdesc.formats.paddlehub import reading as paddlehub

    yield paddlehub
    from hubdesc.formats.exported import reading as exported

    yield exported
    from hubdesc.formats.tensor_files import reading as tensor_files

    yield tensor_files


class Unrecognized(Exception):
    """No reader knows the tree. Its location may have another meaning; if not, `error` is the answer."""

    def __init__(self, error: HubDescError) -> None:
        self.error = error


def read(tree: Tree, options: ReadOptions) -> Contents:
    if options.public_key is not None:
        return native.read(tree, "", options)
    models = _models(tree)
    below = {} if models or tree.entry else _models_below(tree)
    if tree.is_archive:
        models |= below
    if not models:
        raise Unrecognized(_why_not(tree, list(below)))
    if options.key in models:
        models, options = {options.key: models[options.key]}, options.without_key()
    if len(models) > 1:
        how = "key=" if tree.is_archive else "its path"
        raise UsageError("several models are here:" + bullets(list(models)), hint=f"Choose one by {how}.")
    ((reader, tree, found),) = models.values()
    contents = reader.read(tree, found, options)
    if options.key is not None and options.needs_key and not contents.has_keys:
        raise UsageError(f"key={options.key!r} chooses nothing: only one model is here")
    return contents


def _models(tree: Tree) -> dict[str, tuple[Reader, Tree, str]]:
    models: dict[str, tuple[Reader, Tree, str]] = {}
    for reader in _readers():
        for found in reader.find(tree):
            models.setdefault(found, (reader, tree, found))
        if "" in models:
            return {"": models[""]}
        if models and tree.entry:
            break
    return models


def _models_below(tree: Tree) -> dict[str, tuple[Reader, Tree, str]]:
    models: dict[str, tuple[Reader, Tree, str]] = {}
    folders, seen = [("", tree)], 0
    for path, parent in folders:
        for name in parent.names() if tree.is_archive or path.count("/") < _DEEPEST else ():
            if name.endswith("/") and not name.startswith(".") and seen < _MOST_FOLDERS:
                seen += 1
                child = parent.below(name[:-1])
                inside = _models(child)
                alone = len(inside) == 1
                models |= {path + (name[:-1] if alone else name + n): model for n, model in inside.items()}
                folders += [] if inside else [(path + name, child)]
    return models


def _why_not(tree: Tree, below: list[str]) -> HubDescError:
    from hubdesc.formats import strangers

    if below:
        problem = "no model is at the top of this folder, but these are below it:" + bullets(below)
        return native.NoDescriptorError(problem, hint="Choose one by its path.", missing=[layout.DESCRIPTOR])
    return strangers.explain(tree) or native.NoDescriptorError(
        f"no model was found{tree.not_found_note}: {layout.DESCRIPTOR} is missing, "
        "and nothing here is a Paddle export, a weight file or a PaddleHub module",
        hint=None if tree.entry else strangers.hint_for_folder(tree),
        missing=[layout.DESCRIPTOR],
    )
