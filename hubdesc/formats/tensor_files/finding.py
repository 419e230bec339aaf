"""Which files of a folder are models of their own, and which only belong to one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from hubdesc.errors import HubDescError, UnsupportedError
from hubdesc.formats import kinds
from hubdesc.formats.pickled import checkpoints
from hubdesc.formats.tensor_files import parts
from hubdesc.formats.tensor_files.file_formats import FORMATS, FileFormat
from hubdesc.store import archives
from hubdesc.store.files import naming
from hubdesc.store.trees import Tree
from hubdesc.values.limits import MAX_BYTES

INDEX = "index"
METADATA = "metadata"

PARAMS, OPTIMIZER = ".pdparams", ".pdopt"
# Tried on a web server, which lists nothing.
_USUAL_NAMES = (
    *("model_state.pdparams.index.json", "model.safetensors.index.json"),
    *("model_state.pdparams", "model.pdparams", "model.safetensors", "0.metadata"),
)
_OF_EXPORTS = (".pdiparams", "__params__")
# An optimizer's state, also as PaddleNLP's unified checkpoints hold it, PyTorch's index, and the
# metadata that Paddle adds to a folder of safetensors when it loads them.
_NO_MODELS = re.compile(
    r"\.pdopt$|^(optimizer|master_weights)\b.*\.safetensors|\.bin\.index\.json$|\.auto_generated\.metadata$"
)
# Among the last resorts. The state of a trainer of PyTorch's is not worth fetching to see what it holds.
_LAST_NAMES = ("pytorch_model.bin.index.json", "pytorch_model.bin")
_LAST_INDEX = ".bin.index.json"
_OF_A_TRAINER = re.compile(r"(optimizer|scheduler|scaler|rng_state|random_states|training_args)([_-]\d+)?\.")
_PART = re.compile(rf"{parts.SHARD.pattern}|^\d+(?=_\d+\.distcp$)", re.IGNORECASE)
_CHEAP_TO_FETCH = 2**20
_OPENING = 1024
_DATACLASS = re.compile(rb"paddle\.distributed\.[a-z_.]+\.metadata")


def find(tree: Tree) -> list[str]:
    if tree.entry:
        return _named(tree)
    names = [name for name in tree.names() if not name.startswith(".") and not name.endswith("/")]
    candidates = [name for name in names or _USUAL_NAMES if not _NO_MODELS.search(name.lower())]
    found = {name: kind for name in candidates if (kind := _kind_by_opening(tree, name))}
    return _models_among(tree, {name: kind for name, kind in found.items() if not _is_last_resort(kind)})


def find_last_resorts(tree: Tree) -> list[str]:
    """What `find` passes over in a folder."""
    names = [name for name in tree.names() or _LAST_NAMES if not name.startswith(".")]
    if {"archive_format", "models/"} <= set(names):  # its example inputs would pass for the weights
        raise UnsupportedError(
            "this is a program from torch.export.save, and no file of weights",
            features=["torch.export"],
            hint="If you trust it, save torch.export.load(path).state_dict with torch.save, and give that.",
        )
    candidates = [name for name in names if not name.endswith("/") and not _OF_A_TRAINER.match(name.lower())]
    indexes = {name: INDEX for name in candidates if _ends(name, _LAST_INDEX) and tree.size(name) is not None}
    files = {name: kind for name in candidates if _is_last_resort(kind := kind_of(tree, name)) and kind}
    return _models_among(tree, indexes | files)


def is_last_resort(tree: Tree, path: str) -> bool:
    return tree.size(path) is not None and (_ends(path, _LAST_INDEX) or _is_last_resort(kind_of(tree, path)))


def _is_last_resort(kind: str | None) -> bool:
    return kind in FORMATS and FORMATS[kind].is_last_resort


def _models_among(tree: Tree, found: dict[str, str]) -> list[str]:
    tables = [name for name, kind in found.items() if kind in (INDEX, METADATA)]
    shards = {shard for name in tables if found[name] == INDEX for shard in _listed_in(tree, name)}
    has_metadata = METADATA in found.values()
    models = list(tables)
    for name, kind in found.items():
        if name in shards or (has_metadata and parts.RANK_FILE.fullmatch(name)):
            continue
        if kind in FORMATS and kind != kinds.RECORD and _holds_a_model(tree, name, FORMATS[kind]):
            models.append(name)
    records = [n for n, kind in found.items() if kind == kinds.RECORD and not _ends(n, *_OF_EXPORTS)]
    if records and not models:
        return [""]
    # Without their index or metadata, shards and the ranks' files are one damaged model and not many.
    return [*sorted({_PART.sub("", name): name for name in reversed(models)}.values()), *records]


def kind_of(tree: Tree, path: str) -> str | None:
    if not archives.may_be_torch_file(tree.head(path, archives.HEAD)):
        return _kind_by_opening(tree, path)
    with naming(tree.name_of(path)), tree.fetch(path).open("rb") as file:
        return kinds.kind_of_file(file)


def _kind_by_opening(tree: Tree, path: str) -> str | None:
    opening = tree.head(path, _OPENING)
    kind = kinds.kind_of(opening[: kinds.HEAD])
    if kind == kinds.PICKLE and _DATACLASS.search(opening[:100]):
        return METADATA
    if kind in FORMATS:
        return kind
    text = opening.decode(json.detect_encoding(opening), "replace")
    is_index = text.lstrip().startswith("{") and '"weight_map"' in text
    # Whatever has an index's name stands for one, so that reading it says what is wrong.
    return INDEX if is_index or (_ends(path, ".index.json") and tree.size(path) is not None) else None


def _named(tree: Tree) -> list[str]:
    if tree.size(tree.entry) is not None:
        return [tree.entry] if kind_of(tree, tree.entry) else []
    # Paddle's model suites name a checkpoint without its suffix.
    names = (tree.entry + suffix for suffix in (PARAMS, PARAMS.upper()))
    return next(([name] for name in names if tree.size(name) is not None), [])


def _ends(path: str, *suffixes: str) -> bool:
    return path.lower().endswith(suffixes)


def _listed_in(tree: Tree, path: str) -> Iterable[str]:
    try:
        with naming(path), tree.fetch(path).open("rb") as file:
            return parts.weight_map(file).values()
    except HubDescError:  # reading it will say why
        return [name for name in tree.names() if parts.SHARD.search(name)]


def _holds_a_model(tree: Tree, path: str, file_format: FileFormat) -> bool:
    """A run's folder has other pickles too: a schedule's state, its arguments."""
    if not file_format.is_nested or (_ends(path, PARAMS) and (tree.size(path) or 0) > _CHEAP_TO_FETCH):
        return True
    try:
        with naming(path), tree.fetch(path).open("rb") as file:
            value = file_format.read(tree, path, file, MAX_BYTES).value
        return checkpoints.holds_a_model(value, _ends(path, PARAMS))
    except HubDescError:  # if it stands for a model, reading it will say what is wrong
        return file_format.is_last_resort or _ends(path, PARAMS, ".distcp")
