"""The names in a module's folder."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.manifest import ROLES, FileEntry, Manifest, Role, is_inner_path
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import DecodeError, bullets
from hubdesc.store.layout import Layout
from hubdesc.values import envelope
from hubdesc.values.limits import PROTOBUF_MAX_BYTES

DESCRIPTOR = "hubdesc.pb"
SIGNATURE = "hubdesc.sig"
OLD_DESCRIPTOR = "module_desc.pb"
STEP = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,17})")  # a module in the folder of a run
CHANGED = "the file has changed: its digest does not match"

_PATTERNS = {
    role: re.compile(
        role.stem + "-[0-9a-f]{8}" + (r"\.safetensors" if role.holds_tensors else "/.*"), re.DOTALL
    )
    for role in ROLES
}


def path_for(role: Role, digest: bytes) -> str:
    """A shard's name, or that of the folder of a role's files."""
    return f"{role.stem}-{digest[:4].hex()}" + ".safetensors" * role.holds_tensors


def looks_like_a_part(path: str) -> bool:
    return any(pattern.fullmatch(path) for pattern in _PATTERNS.values())


def check_manifest(manifest: Manifest) -> None:
    """Nothing in a manifest may choose where a file is read or written."""
    strays = [
        repr(entry.path)
        for role, pattern in _PATTERNS.items()
        for entry in manifest.of(role)
        if not pattern.fullmatch(entry.path) or not is_inner_path(entry.path)
    ]
    if strays:
        raise DecodeError("the manifest lists paths that are outside a module's layout:" + bullets(strays))
    names = [[entry.path for entry in manifest.files]]
    names += [[entry.inner_name for entry in manifest.of(role)] for role in ROLES if not role.holds_tensors]
    if any(len(set(group)) < len(group) for group in names):
        raise DecodeError("the manifest lists a file twice")


def _listed_in(descriptor: bytes) -> Sequence[FileEntry] | None:
    manifest = wire_form.read(ModuleDesc, descriptor, None, PROTOBUF_MAX_BYTES)[1]
    if manifest is None:
        return None
    check_manifest(manifest)
    return manifest.files


LAYOUT = Layout(
    index=DESCRIPTOR,
    is_index=envelope.is_sealed,
    listed_in=_listed_in,
    signature=SIGNATURE,
    protected={OLD_DESCRIPTOR: "this is a PaddleHub module, which is never changed in place"},
    is_own_file=looks_like_a_part,
)
