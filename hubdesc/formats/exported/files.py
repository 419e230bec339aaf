"""Which files make up an export. Names suggest candidates, and their first bytes decide."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterable

from hubdesc.errors import DecodeError
from hubdesc.formats import kinds
from hubdesc.formats.weight_files import read_records
from hubdesc.programs.pir.paddle_json import is_paddle_json
from hubdesc.store.files import naming
from hubdesc.store.trees import Tree

PARAMS = ".pdiparams"
INFO = ".pdiparams.info"
SHARING_MARK = ".meta"
_GRAPH_SUFFIXES = (".json", ".pdmodel")
# Paddle 1.x had no suffixes. Without one of these weight files, each weight has a file of its own.
_OLD_GRAPHS = ("__model__", "model", "__model__.json")
_OLD_PARAMS = ("__params__", "params", "__variables__")
_USUAL_PREFIXES = ("inference", "model")
# A ProgramDesc starts with its first block, and that with its number, 0, and its parent's.
_PROGRAM_START = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10")
_HEAD = 256


def is_graph(start: bytes) -> bool:
    return is_paddle_json(start) or bool(_PROGRAM_START.match(start))


def is_old_graph(path: str) -> bool:
    """Paddle 1.x let its user name the two files."""
    name = posixpath.basename(path)
    return name in _OLD_GRAPHS or "." not in name


def prefix_of(path: str) -> str:
    """What the names of an export's files have in common."""
    return path.removesuffix(INFO) if path.endswith(INFO) else posixpath.splitext(path)[0]


def graphs_at_top(tree: Tree) -> list[str]:
    """Those that the tree's entry names, if it has one."""
    if tree.entry:
        return _graphs_named(tree, tree.entry)
    if names := tree.names():
        return graphs_among(tree, names)
    return usual_graphs(tree, [""])


def usual_graphs(tree: Tree, folders: Iterable[str]) -> list[str]:
    """For a web server, which lists nothing."""
    names = [*(prefix + suffix for prefix in _USUAL_PREFIXES for suffix in _GRAPH_SUFFIXES), *_OLD_GRAPHS]
    return _graphs(tree, (posixpath.join(folder, name) for folder in folders for name in names))


def graphs_among(tree: Tree, paths: list[str]) -> list[str]:
    prefixes = {prefix_of(path) for path in paths if path.endswith(PARAMS)}
    candidates = (
        path
        for path in paths
        if path.endswith(_GRAPH_SUFFIXES)
        or is_old_graph(path)
        or (prefix_of(path) in prefixes and not path.endswith((PARAMS, INFO)))
    )
    return _graphs(tree, candidates)


def _graphs_named(tree: Tree, entry: str) -> list[str]:
    if tree.size(entry) is None:
        return _graphs(tree, (entry + suffix for suffix in _GRAPH_SUFFIXES))
    if _graphs(tree, [entry]):
        return [entry]
    if not entry.endswith(INFO) and not has_records(tree, entry):
        return []
    siblings = [prefix_of(entry) + suffix for suffix in _GRAPH_SUFFIXES]
    return _graphs(tree, _OLD_GRAPHS if entry in _OLD_PARAMS else siblings)


def _graphs(tree: Tree, candidates: Iterable[str]) -> list[str]:
    """A failed download in a graph's place counts too, so that reading it says what it is."""
    return [
        path
        for path in candidates
        if tree.size(path) is not None
        if is_graph(tree.head(path, _HEAD)) or _stands_for_a_graph(tree, path)
    ]


def _stands_for_a_graph(tree: Tree, path: str) -> bool:
    prefix = prefix_of(path)
    is_expected = path.endswith(".pdmodel") or (
        path.endswith(".json") and tree.size(prefix + ".pdmodel") is None
    )
    return is_expected and tree.size(prefix + PARAMS) is not None


def weights_without_a_graph(tree: Tree) -> list[str]:
    if tree.entry and has_records(tree, tree.entry) and _has_several_records(tree, tree.entry):
        return [tree.entry]
    names = [tree.entry, tree.entry + PARAMS] if tree.entry else tree.names()
    return [name for name in names if name.endswith((PARAMS, "__params__")) and has_records(tree, name)]


def _has_several_records(tree: Tree, path: str) -> bool:
    with naming(tree.name_of(path)), tree.fetch(path).open("rb") as file, contextlib.suppress(DecodeError):
        return len(list(itertools.islice(read_records(file), 2))) == 2
    return False


def has_records(tree: Tree, path: str) -> bool:
    return kinds.kind_of(tree.head(path, kinds.HEAD)) == kinds.RECORD


def weights_of(tree: Tree, graph: str) -> str | None:
    """The file that holds all of a graph's weights, if there is one."""
    prefix = prefix_of(graph)
    candidates = [prefix + PARAMS]
    if is_old_graph(graph):
        candidates += (posixpath.join(posixpath.dirname(graph), old) for old in _OLD_PARAMS)
    if methods_share_weights(tree, prefix_of(prefix)):
        candidates.append(prefix_of(prefix) + PARAMS)
    found = next((path for path in candidates if tree.size(path) is not None), None)
    # Some authors gave the records the suffix of paddle.save's files.
    return found or (prefix + ".pdparams" if has_records(tree, prefix + ".pdparams") else None)


def only_weights_beside(tree: Tree, graph: str) -> str | None:
    found = [path for path in beside(tree, graph) if not path.endswith(PARAMS) and has_records(tree, path)]
    return found[0] if len(found) == 1 else None


def methods_share_weights(tree: Tree, prefix: str) -> bool:
    """Whether `jit.save` had `combine_params`. It writes a further method as <prefix>.<method>."""
    return tree.size(prefix + SHARING_MARK) is not None


def methods_of(tree: Tree, prefix: str) -> list[str]:
    return graphs_among(tree, [path for path in beside(tree, prefix) if path.startswith(prefix + ".")])


def info_of(tree: Tree, graph: str) -> str | None:
    prefix = prefix_of(graph)
    candidates = [prefix + INFO, prefix_of(prefix) + INFO]  # methods share one
    if is_old_graph(graph):
        others = [path for path in beside(tree, graph) if path.endswith((INFO, "__variables.info__"))]
        candidates += others if len(others) == 1 else []
    return next((path for path in candidates if tree.size(path) is not None), None)


def beside(tree: Tree, path: str) -> list[str]:
    """The files in the folder of `path`."""
    folder = posixpath.dirname(path)
    names = (tree.below(folder) if folder else tree).names()
    return [posixpath.join(folder, name) for name in names if not name.endswith("/")]
