"""Changing a module where it lies."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from hubdesc.descriptor.manifest import ASSETS, Manifest
from hubdesc.errors import StorageError, UsageError
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.assets import Assets, collect_assets
from hubdesc.formats.native.writing import stage_group
from hubdesc.store.locations import Place


def with_assets(contents: Contents, manifest: Manifest | None, assets: Assets, folder: Path) -> Manifest:
    """Lays all the assets out anew in `folder`, since their own folder is named for them all."""
    if manifest is None:
        raise UsageError("a descriptor by itself has no assets", hint="Give the module.")
    if contents.manifest is None or manifest.assets != contents.manifest.assets:
        raise StorageError("another writer has just changed the assets", hint="Edit the module again.")
    files = collect_assets(assets, contents.assets)
    kept = {name: path for name, path in files.items() if isinstance(path, str)}
    contents.require_intact(kept.values())
    sources = {
        name: contents.tree.fetch(file) if isinstance(file, str) else file for name, file in files.items()
    }
    return dataclasses.replace(manifest, assets=stage_group(folder, ASSETS, sources))


def place_to_change(place: Place, contents: Contents) -> Place:
    """A location opens the one module that lies below it, too."""
    inner = contents.label.removeprefix(place.label).strip("/")
    return place.child(inner) if inner and not contents.tree.is_archive else place
