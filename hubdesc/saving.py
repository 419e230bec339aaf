"""`save`, `export`, `pack` and `sign`: writing a live model or arrays, and vouching for a module."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.patterns import Pattern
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
    from hubdesc.model.naming import Layout, Rename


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


def export(
    model: Model,
    path: Location,
    *,
    input_spec: object = None,
    layout: Layout | None = None,
    select: Pattern | None = None,
    rename: Rename | None = None,
    convert: Callable[[str, Array], Mapping[str, Array] | None] | None = None,
    assets: Assets | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a live model for other tools, as the suffix says. The model stays as it is, in its mode.

    A .pdmodel or an .onnx file gets the graph in eval mode, with the assets beside it. It needs
    `input_spec`, unless the model is a layer from `to_layer`, or a Sequential that starts with one.
    A .pdparams or a .safetensors file gets the weights alone: those that `select` matches, after
    `convert`, `rename` and `layout`, which work as in `Module.restore`, the other way.
    """
    from hubdesc import outgoing
    from hubdesc.formats.exporting import writer_for, writes_a_graph
    from hubdesc.ranks.team import find_team

    with contextlib.ExitStack() as stack:
        if team := find_team(model, None):
            stack.enter_context(team.together("export", roll_call=bool(team.partial)))
        place = Place.of(path, storage_options)
        write = writer_for(place)
        changes = {"layout": layout, "select": select, "rename": rename, "convert": convert}
        if writes_a_graph(place):
            _refuse_given(changes, place, "a .pdparams or .safetensors file, which holds weights alone")
            drafting = outgoing.with_graph(model, team, input_spec, assets)
        else:
            for_graphs = {"input_spec": input_spec, "assets": assets}
            _refuse_given(for_graphs, place, "a .pdmodel or .onnx file, which holds a graph")
            drafting = outgoing.weights_alone(model, team, **changes)
        if draft := stack.enter_context(drafting):
            write(draft, place, overwrite)


def _refuse_given(arguments: Mapping[str, object], place: Place, suited: str) -> None:
    if given := [f"{name}=" for name, value in arguments.items() if value is not None]:
        raise UsageError(
            f"{' and '.join(given)} can only be given for {suited}",
            file=place.label,
            hint="Leave that out, or change the suffix.",
        )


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
