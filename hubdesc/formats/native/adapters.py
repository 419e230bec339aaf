"""Modules that leave out the tensors which another module, their base, holds."""

from __future__ import annotations

import dataclasses

from hubdesc.descriptor.manifest import WEIGHTS, Base
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.shards import tensor_digest


def less_the_base(draft: Draft, base: Contents) -> Draft:
    """A tensor is left out if the base has its shape, dtype and bytes, under any name."""
    own = draft.tensors[WEIGHTS]
    layouts = {(tensor.shape, tensor.dtype) for tensor in own.values()}
    base.insist_on_digests()
    candidates = base.weights.sources(skipped=base.desc.ties)
    held = {
        (tensor.shape, tensor.dtype, tensor_digest(tensor.read())): name
        for name, tensor in reversed(candidates.items())
        if (tensor.shape, tensor.dtype) in layouts
    }
    base.forget_tensors()
    keys = {name: (tensor.shape, tensor.dtype, tensor_digest(tensor.read())) for name, tensor in own.items()}
    names = {name: held[key] for name, key in keys.items() if key in held}
    rest = {name: tensor for name, tensor in own.items() if name not in names}
    return dataclasses.replace(draft, tensors={**draft.tensors, WEIGHTS: rest}, base=Base(base.digest, names))
