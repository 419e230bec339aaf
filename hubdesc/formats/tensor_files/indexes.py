"""A model in shards, with a JSON file that says which holds each tensor."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import IO, Any

from hubdesc.errors import DecodeError, IntegrityError, bullets
from hubdesc.formats.foreign import ForeignContents
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.values.limits import MAX_BYTES, too_large

SHARD = re.compile(r"-\d{5}-of-(?!00001)\d{5,6}\b")

ReadFile = Callable[[str], Mapping[str, StoredArray]]


def read_json(data: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"{what} is cut or damaged: {error}") from error
    if not isinstance(value, dict):
        raise DecodeError(f"{what} is no JSON object")
    return value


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
