"""`save`, `pack` and `sign`: writing a module from a live model or from arrays, and vouching for it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import StorageError, UsageError
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.formats.opening import open_checked
from hubdesc.formats.shards import MAX_SHARD_SIZE
from hubdesc.formats.weights import Array
from hubdesc.module import Module, given_base
from hubdesc.store.locations import Location, Place, Source, StorageOptions
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry

if TYPE_CHECKING:
    from hubdesc.formats.native.assets import Assets
    from hubdesc.formats.native.signatures import PrivateKey
    from hubdesc.hints import Model, Optimizers, State


def save(
    model: Model,
    path: Location,
    *,
    optimizer: Optimizers | None = None,
    input_spec: object = None,
    info: Mapping[str, str] | None = None,
    extra_info: Mapping[Any, Any] | None = None,
    assets: Assets | None = None,
    overwrite: bool = False,
    registry: Registry | None = None,
    max_shard_size: int = MAX_SHARD_SIZE,
    max_bytes: int = MAX_BYTES,
    state: State | None = None,
    base: Source | Module | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Store a Layer or a Program, with its training attributes, as a folder, an archive or at a URL.

    `optimizer` is one, or a mapping of several. `state` maps names to objects with a state dict.
    With `input_spec` the graph is stored too, for `Module.to_layer`. With `base`, the tensors that
    it holds are left out. A layer from `to_layer` keeps its graph, signatures and metadata; `info`
    and `assets` add to its own, and `extra_info` replaces. Every rank calls it for a model that is wrapped
    for several ranks, or divided among them.
    """
    from hubdesc.capturing import captured
    from hubdesc.formats.native.adapters import Lender
    from hubdesc.ranks.team import find_team

    with contextlib.ExitStack() as stack:
        if input_spec is not None:  # another thread's trace changes the model for a moment
            from hubdesc.trace.export import TRACING

            stack.enter_context(TRACING)
        if team := find_team(model, optimizer):
            stack.enter_context(team.together("save", roll_call=bool(team.partial)))
        place = Place.of(path, storage_options)  # a wrong path must not wait for tracing
        with captured(
            model,
            team,
            optimizer=optimizer,
            state=state,
            input_spec=input_spec,
            info=info,
            extra_info=extra_info,
            assets=assets,
            registry=registry,
            max_shard_size=max_shard_size,
            max_bytes=max_bytes,
        ) as draft:
            if draft and base is not None:
                draft = Lender(given_base(base, storage_options)).adapter(draft, place)
            if draft:
                draft.write(place, overwrite)


def pack(
    desc: ModuleDesc,
    weights: Mapping[str, Array],
    path: Location,
    *,
    assets: Assets | None = None,
    overwrite: bool = False,
    registry: Registry | None = None,
    max_shard_size: int = MAX_SHARD_SIZE,
    storage_options: StorageOptions = None,
) -> None:
    """Write a module from a descriptor and NumPy arrays, which must agree exactly. Needs no Paddle."""
    from hubdesc.formats.native.drafting import draft_of_arrays

    place = Place.of(path, storage_options)
    draft_of_arrays(desc, weights, assets, registry, max_shard_size).write(place, overwrite)


def sign(path: Location, private_key: PrivateKey, *, storage_options: StorageOptions = None) -> None:
    """Check a module, and write its signature, hubdesc.sig. Needs the extra "sign", and no Paddle.

    The key is on the curve P-256: a PEM file, its content, or a key of the package cryptography.
    """
    from hubdesc.formats.native.drafting import place_to_change
    from hubdesc.formats.native.signatures import signer

    make, place = signer(private_key), Place.of(path, storage_options)
    contents = open_checked(place, ReadOptions(), None, None)
    if contents.manifest is None:
        problem = "only a module in hubdesc's format can be signed: other files hold no digests"
        raise UsageError(problem, file=place.label, hint="Convert it first.")

    def signature_of(descriptor: bytes) -> bytes:
        if blake3(descriptor).hexdigest() != contents.digest:
            raise StorageError("the module was replaced while it was being signed")
        return make(descriptor)

    place_to_change(place, contents).sign(LAYOUT, signature_of)
