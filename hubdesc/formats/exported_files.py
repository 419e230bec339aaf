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
from hubdesc.graph.pir.paddle_json import is_paddle_json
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
_MOST_COMBINED = 8
# A browser marks a second download before the last dot, as in "model.pdiparams (1).info". wget adds ".1".
_SPELLING = re.compile(r"(.*)\.(pdmodel|json|pdiparams(?:([^./]*)(\.info))?)(\.[0-9]+)?", re.I | re.DOTALL)
_MARK_OF_A_COPY = re.compile(r"( ?\([0-9]+\)|[ .-][0-9]{1,2})$")


def is_graph(start: bytes) -> bool:
    return is_paddle_json(start) or bool(_PROGRAM_START.match(start))


def is_old_graph(path: str) -> bool:
    """Paddle 1.x let its user name the two files."""
    name = posixpath.basename(path)
    return name in _OLD_GRAPHS or "." not in name


def _plain(path: str) -> str:
    """The name with a copy's mark in its prefix, and with its suffix in lower case."""
    if not (spelling := _SPELLING.fullmatch(path)):
        return path
    stem, suffix, mark, info, number = spelling.groups("")
    return stem + mark + number + (INFO if info else f".{suffix.lower()}")


def prefix_of(path: str) -> str:
    """What the names of an export's files have in common."""
    path = _plain(path)
    return path.removesuffix(INFO) if path.endswith(INFO) else posixpath.splitext(path)[0]


def _spelled(tree: Tree, name: str, like: str) -> str | None:
    """The file whose plain name this is. Of two, the one that is spelled `like` its partner."""
    exact = name if tree.size(name) is not None else None
    if exact and _plain(like) == like:
        return exact
    return next((path for path in beside(tree, name) if path != name and _plain(path) == name), exact)


def _class_prefix(prefix: str) -> str | None:
    """`jit.save` writes a further method as <prefix>.<method>."""
    shorter, method = posixpath.splitext(prefix)
    return shorter if method[1:].isidentifier() else None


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
    names = {path: _plain(path) for path in paths}
    prefixes = {prefix_of(name) for name in names.values() if name.endswith(PARAMS)}
    candidates = (
        path
        for path, name in names.items()
        if name.endswith(_GRAPH_SUFFIXES)
        or is_old_graph(path)
        or (prefix_of(name) in prefixes and not name.endswith((PARAMS, INFO)))
    )
    return _graphs(tree, candidates)


def _graphs_named(tree: Tree, entry: str) -> list[str]:
    prefix = entry
    if tree.size(entry) is not None:
        if _graphs(tree, [entry]):
            return [entry]
        if not _plain(entry).endswith(INFO) and not has_records(tree, entry):
            return []
        if entry in _OLD_PARAMS:
            return _graphs(tree, _OLD_GRAPHS)
        prefix = prefix_of(entry)
    return _graphs(tree, filter(None, (_spelled(tree, prefix + end, entry) for end in _GRAPH_SUFFIXES)))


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
    return posixpath.basename(path) == "__model__" or (is_expected and tree.size(prefix + PARAMS) is not None)


def weights_without_a_graph(tree: Tree) -> list[str]:
    if tree.entry and has_records(tree, tree.entry) and _has_several_records(tree, tree.entry):
        return [tree.entry]
    names = [tree.entry, tree.entry + PARAMS] if tree.entry else tree.names()
    found = [n for n in names if _plain(n).endswith((PARAMS, "__params__")) and has_records(tree, n)]
    if found or tree.entry:
        return found
    # Paddle 1.x let its user name the file. Among many files with records, each is one weight.
    found = list(itertools.islice((name for name in names if has_records(tree, name)), _MOST_COMBINED + 1))
    return [name for name in found if len(found) <= _MOST_COMBINED and _has_several_records(tree, name)]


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
    if (shared := _class_prefix(prefix)) and methods_share_weights(tree, shared):
        candidates.append(shared + PARAMS)
    found = next(filter(None, (_spelled(tree, name, graph) for name in candidates)), None)
    # Some authors gave the records the suffix of paddle.save's files.
    return found or (prefix + ".pdparams" if has_records(tree, prefix + ".pdparams") else None)


def only_weights_beside(tree: Tree, graph: str) -> str | None:
    found = [path for path in beside(tree, graph) if not _plain(path).endswith(PARAMS)]
    found = [path for path in found if has_records(tree, path)]
    return found[0] if len(found) == 1 else None


def methods_share_weights(tree: Tree, prefix: str) -> bool:
    """Whether `jit.save` had `combine_params`."""
    return tree.size(prefix + SHARING_MARK) is not None


def methods_of(tree: Tree, prefix: str) -> list[str]:
    paths = [
        path for path in beside(tree, prefix) if prefix in (prefix_of(path), _class_prefix(prefix_of(path)))
    ]
    return graphs_among(tree, paths)


def info_of(tree: Tree, graph: str) -> str | None:
    prefix = prefix_of(graph)
    candidates = [each + INFO for each in (prefix, _class_prefix(prefix)) if each]  # methods share one
    if is_old_graph(graph):
        others = [path for path in beside(tree, graph) if path.endswith((INFO, "__variables.info__"))]
        candidates += others if len(others) == 1 else []
    return next(filter(None, (_spelled(tree, name, graph) for name in candidates)), None)


def copies_without_info(tree: Tree, graph: str) -> list[str]:
    """Other downloads of this name that have no .info. A browser's numbers are then out of step."""

    def stem(path: str) -> str:
        return _MARK_OF_A_COPY.sub("", prefix_of(path))

    paths = [path for path in beside(tree, graph) if _plain(path).endswith(".pdmodel")]
    copies = _graphs(tree, (path for path in paths if path != graph and stem(path) == stem(graph)))
    return [copy for copy in copies if not info_of(tree, copy)]


def beside(tree: Tree, path: str) -> list[str]:
    """The files in the folder of `path`."""
    folder = posixpath.dirname(path)
    names = (tree.below(folder) if folder else tree).names()
    return [posixpath.join(folder, name) for name in names if not name.endswith("/")]
