"""Says what a file or folder is, when no reader takes it."""

from __future__ import annotations

from hubdesc.errors import ChecksumError, DecodeError, HubDescError, UnsupportedError
from hubdesc.store import archives
from hubdesc.store.trees import Tree


def explain(tree: Tree) -> HubDescError | None:
    if not tree.entry:
        return _code_module() if tree.size("module.py") is not None else None
    if tree.size(tree.entry) is None:
        return None
    if archives.has_archive_name(tree.entry):
        return DecodeError("this is no gzip or zip archive, or its first bytes are cut or damaged")
    return ChecksumError("this is not hubdesc's format, or its first bytes are cut or damaged")


def _code_module() -> HubDescError:
    return UnsupportedError(
        "this is a code-based PaddleHub module: its module.py is a program, which hubdesc never runs",
        features=["module.py"],
        hint="Build its model with PaddleHub, if you trust it, and store that with hubdesc.save.",
    )
