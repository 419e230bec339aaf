"""Modules that leave out the tensors which another module, their base, holds."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection, Mapping

from blake3 import blake3

from hubdesc.descriptor.manifest import WEIGHTS, Base
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.shards import tensor_digest
from hubdesc.formats.weights import TensorSource

_Identity = tuple[tuple[int, ...], str, bytes]


def less_the_base(draft: Draft, base: Contents) -> Draft:
    """A tensor is left out if the base has its shape, dtype and bytes, under any name."""
    own = draft.tensors[WEIGHTS]
    layouts = {(tensor.shape, tensor.dtype) for tensor in own.values()}
    base.insist_on_digests()
    candidates = base.weights.sources(skipped=base.desc.ties)
    theirs = {n: _identity(t) for n, t in candidates.items() if (t.shape, t.dtype) in layouts}
    base.forget_tensors()
    held = {identity: name for name, identity in reversed(theirs.items())}
    mine = {name: _identity(tensor) for name, tensor in own.items()}
    # Its namesake first: another tensor of the same values, such as zeros, may be trained while this is not.
    names = {n: n if theirs.get(n) == each else held[each] for n, each in mine.items() if each in held}
    rest = {name: tensor for name, tensor in own.items() if name not in names}
    borrowed = _digest({name: theirs[name] for name in names.values()})
    return dataclasses.replace(
        draft, tensors={**draft.tensors, WEIGHTS: rest}, base=Base(base.digest, names, borrowed)
    )


def is_base(contents: Contents, wanted: Base) -> bool:
    if contents.has_digests and contents.digest == wanted.digest:
        return True
    if not wanted.borrowed:
        return contents.had_digest(wanted.digest)
    return lends(contents, wanted.names.values(), wanted.borrowed)


def lends(contents: Contents, names: Collection[str], borrowed: bytes) -> bool:
    """Whether its tensors of these names have this digest."""
    tensors = contents.weights.sources()
    contents.forget_tensors()
    if not tensors.keys() >= set(names):
        return False
    return _digest({name: _identity(tensors[name]) for name in set(names)}) == borrowed


def _identity(tensor: TensorSource) -> _Identity:
    return tensor.shape, tensor.dtype, tensor_digest(tensor.read())


def _digest(tensors: Mapping[str, _Identity]) -> bytes:
    rows = [[name, shape, dtype, digest.hex()] for name, (shape, dtype, digest) in sorted(tensors.items())]
    return blake3(json.dumps(rows, separators=(",", ":")).encode()).digest()
