"""The files that a user adds to a module."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import HubDescError, NotFoundError, UsageError, bullets, suggest, warn
from hubdesc.frozen import FrozenMap
from hubdesc.store import system
from hubdesc.store.files import naming
from hubdesc.store.locations import Location, Place
from hubdesc.store.system import fault_on_windows

Assets = Location | Iterable[Location] | Mapping[str, Location | None]
T = TypeVar("T")


def collect_assets(
    assets: Assets | None, present: Mapping[str, T] = FrozenMap(), left: Sequence[str] = ()
) -> dict[str, T | Path]:
    """The `present` ones, changed by `assets=`: a list of files, or a mapping from name to file or None.

    It warns of the files that are `left` where the model came from, unless `assets=` settles them.
    """
    if isinstance(assets, str | os.PathLike):
        assets = [assets]
    pairs: list[tuple[str, Path | None]]
    try:
        if isinstance(assets, Mapping):
            pairs = [(os.fspath(n), None if file is None else local_file(file)) for n, file in assets.items()]
        else:
            pairs = [(Path(file).name, local_file(file)) for file in (() if assets is None else assets)]
    except HubDescError:
        raise
    except TypeError as error:
        raise UsageError(f"assets must be a list of files or a mapping from name to file: {error}") from error
    given, names = dict(pairs), [name for name, file in pairs if file]
    kept = {name: file for name, file in present.items() if name not in given}
    _check_names([*kept, *names])
    for name, file in pairs:
        if file is None and name not in present and not any(_ends_in(path, name) for path in left):
            raise UsageError(f"there is no asset {name!r} to remove", hint=suggest(name, present))
    if faults := {name: fault for name in names if (fault := fault_on_windows(name))}:
        warn("the module will not load on Windows, because of these asset names:" + bullets(faults))
    added = {name: _readable(file) for name, file in pairs if file}
    if left := [
        path
        for path in left
        if not any(_ends_in(path, name) for name in given)
        and not any(_ends_in(file.as_posix(), path) for file in added.values())
    ]:
        warn(
            "only the files that are known to belong to a model go along. Add any other with assets=[FILE], "
            "or --asset [NAME=]FILE. These were left behind:" + bullets(left)
        )
    return {**kept, **added}


def _ends_in(path: str, tail: str) -> bool:
    return f"/{path}".endswith(f"/{tail}")


def local_file(location: Location) -> Path:
    """A URL's error must not show its password, as that of a missing file would."""
    if (place := Place.of(text := os.fspath(location))).url:
        raise UsageError(
            "an asset must be a file on this machine", file=place.label, hint="Download it first."
        )
    return system.with_home(text)


def _readable(file: Path) -> Path:
    with naming(file):
        file = system.absolute(file)
        if file.is_dir():
            raise UsageError("an asset must be a file, not a folder", hint="List the files in it.")
        if not file.is_file():
            raise NotFoundError("this asset does not exist")
        file.open("rb").close()
        return file


def _check_names(names: list[str]) -> None:
    problems = []
    seen: dict[str, str] = {}
    for name in names:
        if not is_inner_path(name):
            problems.append(f'{name!r} is not a relative path with "/" that stays inside the module')
            continue
        if fault := system.name_fault(name):
            problems.append(f"{name!r}: {fault}")
        folded = unicodedata.normalize("NFC", name).casefold()  # as macOS and Windows compare
        if folded in seen:
            problems.append(f"{name!r} and {seen[folded]!r} would be one file")
        seen[folded] = name
    problems += [
        f"{seen[str(parent)]!r} is both a file and the folder of {name!r}"
        for folded, name in seen.items()
        for parent in PurePosixPath(folded).parents
        if str(parent) in seen
    ]
    if problems:
        hint = "Pass a mapping from name to file to choose the names."
        raise UsageError("these asset names cannot be stored:" + bullets(problems), hint=hint)
