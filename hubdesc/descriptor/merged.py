"""How a descriptor records whether a LoRA layer's weight has its adapter added to it."""

from __future__ import annotations

from hubdesc.descriptor.specs import Description

# In `plain_state`, after the layer's prefix.
MERGED = "merged"


def merge_flags(desc: Description) -> dict[str, bool]:
    """Whether each LoRA layer was merged, by the prefix of its tensors' names."""
    return {
        name.removesuffix(MERGED): value
        for name, value in desc.plain_state.items()
        if type(value) is bool and name.rpartition(".")[2] == MERGED
    }
