"""A model in several files: shards with an index, or the ranks' files of `save_state_dict`."""

from __future__ import annotations

import functools
import math
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, Any

from hubdesc.descriptor.dtypes import Shape
from hubdesc.errors import DecodeError, IntegrityError, bullets
from hubdesc.formats.foreign import ForeignContents
from hubdesc.formats.pickled.arrays import StoredArray, checked_shape
from hubdesc.formats.pickled.objects import Record, parse
from hubdesc.formats.tensor_files.file_formats import read_json
from hubdesc.formats.weights import Piece, TensorLocation
from hubdesc.store import system
from hubdesc.store.trees import Tree
from hubdesc.values.limits import MAX_BYTES, MAX_DEPTH, too_large

SHARD = re.compile(r"-\d{5}-of-(?!00001)\d{5,6}\b")

ReadFile = Callable[[str], Mapping[str, StoredArray]]

RANK_FILE = re.compile(r"\d+_\d+\.(distcp|safetensors)", re.IGNORECASE)
# As PaddleNLP marks a rank's file: model_state.tp00_pp01.pdparams. A model may be called ernie_moe16.
_RANK_IN_NAME = re.compile(
    r"(?:(?:\.(?=[a-z_]+\d\d)|(?<![^_-])(?=[a-z_]+0))(?:(?:tp|pp|shard|moe|moe_sharding)\d{2,4}(?![^\W_])_?)+)",
    re.IGNORECASE,
)
# As PaddleFleetX and Paddle's pipelines mark a rank's file or folder: mp_01_sharding_00_pp_00.
_FLEET_RANK = re.compile(r"(?<![^\W_])mp_(\d\d)(?:_sharding_\d\d)?(?:_pp_(\d\d))?(?![^\W_])")

_CLASSES = [
    f"paddle.distributed.{package}.metadata.{name}"
    for package in ("checkpoint", "flex_checkpoint.dcp")  # before Paddle 3.2, and since
    for name in ("Metadata", "LocalTensorMetadata", "LocalTensorIndex")
]

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")


def rank_in(path: str) -> str | None:
    """The mark of a rank in a file's name."""
    name = posixpath.basename(path)
    found = _RANK_IN_NAME.search(name) or _FLEET_RANK.search(name)
    return found[0] if found else None


def ranks_folder(tree: Tree, path: str) -> str | None:
    """The name of the file's folder, if that is one rank's. An undivided model lies in mp_00 by itself."""
    folder = system.absolute(tree.root / path).parent
    names = [folder.name, *re.split(r"[/\\]", tree.name_of(path))[-2:-1]]  # a download lies elsewhere
    if not (name := next(filter(_FLEET_RANK.fullmatch, names), None)):
        return None
    ranks = map(_FLEET_RANK.fullmatch, [name, *(each.name for each in folder.parent.glob("mp_*"))])
    return name if any(int(number) for rank in ranks if rank for number in rank.groups("0")) else None


def weight_map(file: IO[bytes], max_bytes: int = MAX_BYTES) -> dict[str, str]:
    if os.fstat(file.fileno()).st_size > max_bytes:
        raise DecodeError(too_large(max_bytes))
    shards = read_json(file.read(), "the index").get("weight_map")
    if not isinstance(shards, dict) or not shards or any(type(name) is not str for name in shards.values()):
        raise DecodeError("the index has no weight_map from each tensor's name to its file")
    return shards


def read_shards(contents: ForeignContents, path: str, read_file: ReadFile) -> dict[str, StoredArray]:
    with contents.parsing(path) as file:
        names = weight_map(file, contents.options.max_bytes)
    homes = {name: posixpath.join(posixpath.dirname(path), shard) for name, shard in names.items()}
    shards = read_all(contents, list(homes.values()), read_file)
    absent = {name: home for name, home in homes.items() if name not in shards[home]}
    if absent:
        raise DecodeError("the index lists tensors that their shards do not hold:" + bullets(absent))
    unlisted = {
        name: array for shard in shards.values() for name, array in shard.items() if name not in homes
    }
    return {name: shards[home][name] for name, home in homes.items()} | unlisted


def read_all(
    contents: ForeignContents, paths: list[str], read_file: ReadFile
) -> dict[str, Mapping[str, StoredArray]]:
    """Each file's tensors, or an error that lists all the files that are missing."""
    shards, missing = {}, []
    for path in dict.fromkeys(paths):
        try:
            shards[path] = read_file(path)
        except IntegrityError as error:
            if not error.missing:
                raise
            missing.append(path)
    if missing:
        raise IntegrityError(
            "these files of the model are missing:" + bullets(missing),
            missing=missing,
            hint="Gather all of its files in one folder.",
        )
    return shards


@dataclass(frozen=True)
class _Slot:
    """What one rank holds of a tensor: a box, or a run of that box's items."""

    corner: Shape
    box: Shape | None  # older releases leave it out where they name the file
    run: Shape | None

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> _Slot:
        box, run = fields.get("local_shape"), fields.get("flattened_range")
        slot = cls(
            checked_shape(fields.get("global_offset")),
            None if box is None else checked_shape(box),
            None if run is None else tuple(checked_shape([end])[0] for end in _of_type(run, tuple, list)),
        )
        if slot.run is not None and len(slot.run) != 2:
            raise _malformed()
        return slot


def read_ranks(contents: ForeignContents, path: str, read_file: ReadFile) -> dict[str, Any]:
    """The state dict that was saved, nested as it was, with whole tensors."""
    with contents.parsing(path) as file:
        metadata = _fields(parse(file, path, contents.options.max_bytes, _CLASSES))
        homes: dict[tuple[str, _Slot], str] = {}
        for index, name in _of_type(metadata.get("storage_metadata"), dict).items():
            fields = _fields(index)
            if not fields.get("replica_id"):
                home = posixpath.join(posixpath.dirname(path), _of_type(name, str))
                homes[_of_type(fields.get("tensor_key"), str), _Slot.of(fields)] = home
    files = read_all(contents, sorted(homes.values()), read_file)
    nesting = _of_type(metadata.get("flat_mapping") or {}, dict)
    state: dict[str, Any] = {}
    for key, records in _of_type(metadata.get("state_dict_metadata"), dict).items():
        try:
            tensor = _whole(key, [_fields(record) for record in _of_type(records, list, set)], homes, files)
            _nest(state, _of_type(nesting.get(key, (key,)), tuple, list), tensor)
        except DecodeError as error:
            error.path = str(key)
            raise
    return state


def _whole(
    key: str,
    records: list[dict[str, Any]],
    homes: Mapping[tuple[str, _Slot], str],
    files: Mapping[str, Mapping[str, StoredArray]],
) -> StoredArray:
    pieces, names = [], []
    for slot, fields in {_Slot.of(fields): fields for fields in records}.items():
        if slot.box is None or len(slot.box) != len(slot.corner):
            raise _malformed()
        home = homes.get((key, slot)) or homes.get((key, _Slot(slot.corner, None, slot.run)))
        if home is None or key not in files[home]:
            raise DecodeError(f"its piece at {list(slot.corner)} is missing from {home or 'the metadata'}")
        values = files[home][key].location
        start, end = slot.run or (0, math.prod(slot.box))
        if values.shape != slot.box if slot.run is None else math.prod(values.shape) != end - start:
            raise DecodeError(f"{home} holds a piece of shape {list(values.shape)}. {_STALE}")
        if values.dtype == "int8" and fields.get("dtype") in _FLOAT8:  # a pickle does not record those
            values = values.moved(functools.partial(TensorLocation._replace, dtype=fields["dtype"]))
        if values.dtype != fields.get("dtype", values.dtype):
            raise DecodeError(f"{home} holds a piece of dtype {values.dtype}. {_STALE}")
        pieces.append(Piece(values, slot.corner, slot.box, start))
        names.append(files[home][key].name)
    return StoredArray(TensorLocation.joined(_shape_of(records, pieces), pieces), names[0])


_STALE = "The metadata says otherwise, so the files are of different saves"


def _shape_of(records: list[dict[str, Any]], pieces: list[Piece]) -> Shape:
    """Older releases do not record it, and then the pieces reach to its end."""
    shapes = {checked_shape(each["global_shape"]) for each in records if each.get("global_shape") is not None}
    if len(shapes) > 1:
        raise DecodeError(f"the ranks disagree on its shape: {' and '.join(map(str, sorted(shapes)))}")
    ends = [map(sum, zip(piece.corner, piece.box, strict=True)) for piece in pieces]
    return shapes.pop() if shapes else checked_shape([max(axis) for axis in zip(*ends, strict=False)])


def _nest(state: dict[str, Any], steps: Any, tensor: StoredArray) -> None:
    if not 0 < len(steps) < MAX_DEPTH:
        raise _malformed()
    for step in steps[:-1]:
        state = _of_type(state.setdefault(_of_type(step, str), {}), dict)
    if state.setdefault(_of_type(steps[-1], str), tensor) is not tensor:
        raise _malformed()


def _fields(record: Any) -> dict[str, Any]:
    fields: dict[str, Any] = _of_type(record, Record).fields
    return fields


def _of_type(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise _malformed()
    return value


def _malformed() -> DecodeError:
    return DecodeError("the metadata is not as paddle.distributed.save_state_dict writes it")
