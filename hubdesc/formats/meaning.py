"""Weights that mean something else without what their module records of them."""

from __future__ import annotations

from hubdesc.descriptor.fused import stored_fused
from hubdesc.descriptor.merged import merge_flags
from hubdesc.errors import UnsupportedError, bullets
from hubdesc.formats.contents import Contents


def require_self_sufficient(contents: Contents) -> None:
    """Before the weights go into a file that holds nothing else."""
    if fused := stored_fused(contents.desc, contents.manifest.division if contents.manifest else None):
        raise UnsupportedError(
            "these look like fused weights, and the file could not say that they are joined rank by rank:"
            + bullets(fused),
            file=contents.label,
            features=["fused slices"],
            hint="Put the arrays of module.weights into the plain model's order, unless they are laid out "
            "head by head, give them to hubdesc.pack, and export that.",
        )
    if merged := [prefix + "*" for prefix, is_merged in merge_flags(contents.desc).items() if is_merged]:
        raise UnsupportedError(
            "these LoRA layers were saved merged, so a reader of the file would add their adapters twice:"
            + bullets(merged),
            file=contents.label,
            features=["merged LoRA weights"],
            hint="Restore the module into the unmerged model, or into the base class with exclude= for the "
            "adapters, and save that.",
        )
