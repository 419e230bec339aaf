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
    """Store a Layer or a Program with its training attributes, as a folder, an archive or at a URL.

    `optimizer` is an optimizer, or a mapping from name to optimizer. `state` maps names to objects that have
    a state dict. `input_spec` lists a `paddle.static.InputSpec` for each input of `forward`, or maps the
    names of methods to such lists. The graph is then stored too, for `Module.to_layer`. With `base`, the
    result is an adapter, which leaves out the tensors that the base holds.

    `info` holds the name, version, type, summary, author, author_email and license, as text. `extra_info`
    holds any other values. A layer from `to_layer` keeps its graph, entry points and metadata: `info` and
    `assets` add to the layer's own, and `extra_info` replaces the layer's own.

    If the model is wrapped for several ranks, or divided among them, every rank must call `save`.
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
    """Write a live model for other tools, in the format that `path` ends in. The model is not changed.

    A .pdmodel or .onnx file gets the graph in eval mode, and the `assets` are written beside that file. A
    graph needs `input_spec`, as in `save`, unless the model is a layer from `to_layer`, or a Sequential that
    starts with one. A .pdparams or .safetensors file gets the weights alone, or just those that the patterns
    in `select` match. `convert`, `rename` and `layout` then work as in `Module.restore`, but from the model's
    names and layout to the file's.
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
    """Write a module to `path` from a descriptor and NumPy arrays. This needs no Paddle.

    `weights` maps names to arrays, whose names, shapes and dtypes must be exactly those in `desc`.
    """
    from hubdesc.formats.native.drafting import draft_of_arrays

    place = Place.of(path, storage_options)
    draft_of_arrays(desc, weights, assets, registry, max_shard_size).write(place, overwrite)


def sign(path: Location, private_key: PrivateKey, *, storage_options: StorageOptions = None) -> None:
    """Check the module at `path`, and write its signature, hubdesc.sig. This needs the extra "sign".

    `private_key` is a key on the curve P-256: the path of a PEM file, that file's content, or a key object of
    the package cryptography. Signing needs no Paddle.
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
