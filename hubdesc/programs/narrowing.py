"""The descriptor of a graph that was cut."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, stored_tensors


def narrowed(desc: ModuleDesc, name: str, signature: Signature, tensors: Collection[str]) -> ModuleDesc:
    """With one signature, only these tensors and their other names, and nothing of a training run."""
    firsts = {desc.ties.get(tensor, tensor) for tensor in tensors}
    dropped = {each for each in stored_tensors(desc) if desc.ties.get(each, each) not in firsts}
    return replace(
        desc,
        params={key: spec for key, spec in desc.params.items() if key not in dropped},
        variables={key: spec for key, spec in desc.variables.items() if key not in dropped},
        ties={alias: first for alias, first in desc.ties.items() if first in firsts},
        internal_names={key: each for key, each in desc.internal_names.items() if key not in dropped},
        signatures={name: signature},
        default_signature=name,
        optimizer=None,
        optimizers={},
        state={},
    )
