"""Downloaded modules, kept by digest. One appears here only when it is whole and verified."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from blake3 import blake3

from hubdesc.store.files import locked, remove, scratch
from hubdesc.store.trees import Tree


class Cache:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hubdesc")
        self.root = Path(folder or os.environ.get("HUBDESC_CACHE") or default).expanduser().absolute()

    def tree(self, digest: str, label: str) -> Tree:
        return Tree(self.root / "modules" / digest, label)

    def turn(self, url: str) -> contextlib.AbstractContextManager[None]:
        """Those who load one URL take turns, so all but the first find it in the cache."""
        return locked(self.root / "downloads" / blake3(url.encode(errors="replace")).hexdigest(16))

    def keep(self, tree: Tree, digest: str) -> None:
        entry = self.root / "modules" / digest
        with locked(entry.parent), scratch(entry.parent / "incoming") as work:
            shutil.move(tree.root, work / digest)
            remove(entry)
            (work / digest).rename(entry)
        tree.root = entry
