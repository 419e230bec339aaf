"""The names in a module's folder."""

from __future__ import annotations

import re

from hubdesc.descriptor.manifest import Manifest, is_inner_path
from hubdesc.errors import DecodeError, bullets

DESCRIPTOR = "hubdesc.pb"
OLD_DESCRIPTOR = "module_desc.pb"
STAGING = ".hubdesc-staging"
REMOTE_LOCK = ".hubdesc-lock"

_PATTERNS = {
    "weights": r"weights-[0-9a-f]{8}\.safetensors",
    "optimizer_state": r"optimizer-[0-9a-f]{8}\.safetensors",
    "assets": r"assets-[0-9a-f]{8}/.*",
    "graph_parts": r"graph-[0-9a-f]{8}/.*",
}
_OWN_FILE = re.compile("|".join(_PATTERNS.values()), re.DOTALL)


def stem(kind: str, digest: bytes) -> str:
    return f"{kind}-{digest[:4].hex()}"


def is_own_file(path: str) -> bool:
    """Whether a writer may have made this file, and so may remove it."""
    return bool(_OWN_FILE.fullmatch(path)) or path.startswith(f"{STAGING}/")


def is_clutter(path: str) -> bool:
    """What macOS and Windows add to a folder or an archive."""
    parts = path.split("/")
    return "__MACOSX" in parts or parts[-1] in (".DS_Store", "Thumbs.db") or parts[-1].startswith("._")


def check_manifest(manifest: Manifest) -> None:
    """Nothing in a manifest may choose where a file is read or written."""
    strays = [
        repr(entry.path)
        for role, pattern in _PATTERNS.items()
        for entry in getattr(manifest, role)
        if not re.fullmatch(pattern, entry.path, re.DOTALL) or not is_inner_path(entry.path)
    ]
    if strays:
        raise DecodeError("the manifest lists paths that are outside a module's layout:" + bullets(strays))
    names = [[entry.path for entry in manifest.files]]
    names += [[entry.inner_name for entry in group] for group in (manifest.assets, manifest.graph_parts)]
    if any(len(set(group)) < len(group) for group in names):
        raise DecodeError("the manifest lists a file twice")
