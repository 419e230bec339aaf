"""Opening, writing and editing files wherever they are: a folder, an archive, a stream or a URL."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from hubdesc.errors import UsageError
from hubdesc.store import local, remote
from hubdesc.store.files import naming
from hubdesc.store.layout import Change, Layout, Stage
from hubdesc.store.trees import Tree

Location = str | os.PathLike[str]
Source = Location | BinaryIO
StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")


@dataclass(frozen=True)
class Place:
    """A location, and how to reach it."""

    label: str  # as the user wrote it
    path: Path | None = None
    url: str | None = None
    stream: BinaryIO | None = None
    storage_options: StorageOptions = None

    @classmethod
    def of(cls, location: Location, storage_options: StorageOptions = None) -> Place:
        label = os.fspath(location) if isinstance(location, str | os.PathLike) else None
        if not isinstance(label, str) or not label or "\0" in label:
            raise UsageError(f"expected a path or a URL, not {location!r:.80}")
        with naming(label):
            if label.startswith("file://"):
                return cls(label, path=Path(unquote(label.removeprefix("file://"))).absolute())
            if _URL.match(label):
                return cls(label, url=label, storage_options=storage_options)
            return cls(label, path=Path(os.path.expanduser(label)).absolute())

    @classmethod
    def to_read(cls, source: Source, storage_options: StorageOptions = None) -> Place:
        if isinstance(source, str | os.PathLike) or not hasattr(source, "read"):
            return cls.of(source, storage_options)  # type: ignore[arg-type]
        name = getattr(source, "name", None)
        return cls(name if isinstance(name, str) else "<stream>", stream=source)

    def trees(self, *, lazily: bool) -> Iterator[Tree]:
        """What the location may mean, likeliest first. `lazily` unpacks only what is asked for."""
        if self.stream is not None:
            yield local.open_stream(self.stream, self.label, lazily)
        elif self.path:
            yield local.open_path(self.path, self.label, lazily)
        else:
            yield from remote.trees(self.label, lazily)

    def write(self, layout: Layout, stage: Stage, overwrite: bool) -> None:
        if type(overwrite) is not bool:
            raise UsageError(f"overwrite must be True or False, not {overwrite!r}")
        with naming(self.label):
            if self.path:
                local.write_path(Path(os.path.realpath(self.path)), layout, stage, overwrite)
            else:
                remote.write_url(self.label, layout, stage, overwrite)

    def edit(self, layout: Layout, change: Change) -> None:
        """Replace the index, with no other writer between reading it and writing it."""
        with naming(self.label):
            if self.path:
                local.edit_path(Path(os.path.realpath(self.path)), layout, change)
            else:
                remote.edit_url(self.label, layout, change)
