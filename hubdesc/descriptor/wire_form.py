"""A descriptor, and a module's manifest, to and from bytes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from hubdesc.descriptor.manifest import ROLES, Base, Change, Cut, Division, FileEntry, Manifest
from hubdesc.descriptor.specs import Description, ParamSpec, Signature, SpecTable, TensorSpec, VarSpec
from hubdesc.errors import DecodeError, UsageError, VersionError
from hubdesc.module_desc_pb2 import FlexibleData
from hubdesc.values import envelope
from hubdesc.values.decoder import Decoder
from hubdesc.values.encoder import Encoder
from hubdesc.values.limits import byte_limit
from hubdesc.values.objects import build_known, find_specs
from hubdesc.values.registry import Registry, entry_named
from hubdesc.wire import envelope_pb2 as pb

T = TypeVar("T")
D = TypeVar("D", bound=Description)

_PAIRS = ("ties", "info", "internal_names")
_VALUES = ("extra_info", "optimizer", "optimizers", "state", "plain_state")


def refuse_rewriting(desc: Description) -> None:
    if vars(desc)["_has_unknown_fields"]:
        raise VersionError(
            "the descriptor has fields that this hubdesc does not know, and writing it would drop them",
            hint="To rewrite it, upgrade hubdesc.",
        )


def write(desc: Description, manifest: Manifest | None, registry: Registry | None, max_bytes: int) -> bytes:
    refuse_rewriting(desc)
    limit = byte_limit(max_bytes)
    encoder = Encoder(registry, limit)
    body = pb.Envelope()
    message = body.desc
    message.SetInParent()

    places = {b"": 0}

    def place_of(data: bytes) -> int:
        if data not in places:
            message.objects.add().MergeFromString(data)
            places[data] = len(places)
        return places[data]

    kinds: dict[bytes, bytes] = {}  # all but the shape and the rate is encoded once
    for param in _write_column(desc.params, message.param_names):
        if param._kind not in kinds:
            kinds[param._kind] = _write_param(param, *map(place_of, param._objects))
        message.params.add(shape=param.shape, learning_rate=param.learning_rate).MergeFromString(
            kinds[param._kind]
        )
    for variable in _write_column(desc.variables, message.variable_names):
        message.variables.add(
            stop_gradient=variable.stop_gradient,
            block_id=variable.block_id,
            persistable=variable.persistable,
            shape=None if variable.shape is None else pb.Shape(dims=variable.shape),
            dtype=variable.dtype,
        )
    for name, signature in desc.signatures.items():
        message.signatures.add(name=name, **dataclasses.asdict(signature))
    if desc.default_signature is not None:
        message.default_signature = desc.default_signature
    if desc.layout != "paddle":
        message.layout = desc.layout
    for name in _PAIRS:
        getattr(message, name).extend(_write_pairs(getattr(desc, name)))
    for name in _VALUES:
        if value := getattr(desc, name):
            getattr(message, name).CopyFrom(FlexibleData(**encoder.encode(value, name)))
    if manifest is not None:
        message.manifest.CopyFrom(_write_manifest(manifest))
    return envelope.seal(envelope.DESCRIPTOR, [body.SerializeToString()], limit)


def _write_param(param: ParamSpec, regularizer: int, clip: int, optimize_attr: int) -> bytes:
    return pb.Param(
        dtype=param.dtype,
        trainable=param.trainable,
        need_clip=param.need_clip,
        do_model_average=param.do_model_average,
        regularizer=regularizer,
        clip=clip,
        optimize_attr=optimize_attr,
        unrecorded=sorted(param.unrecorded),
        use_global_stats=param.use_global_stats,
    ).SerializeToString()


def _write_pairs(pairs: Mapping[str, str]) -> list[pb.Pair]:
    return [pb.Pair(key=key, value=value) for key, value in pairs.items()]


def _write_manifest(manifest: Manifest) -> pb.Manifest:
    message = pb.Manifest(graph_format=manifest.graph_format)
    for role in ROLES:
        getattr(message, role.field).extend(pb.File(**vars(entry)) for entry in manifest.of(role))
    if manifest.graph_version != 1:
        message.graph_version = manifest.graph_version
    if manifest.base:
        message.base.digest = bytes.fromhex(manifest.base.digest)
        message.base.borrowed = manifest.base.borrowed
        message.base.names.extend(_write_pairs(manifest.base.names))
        message.base.changes.extend(pb.Change(name=n, **vars(c)) for n, c in manifest.base.changes.items())
    if division := manifest.division:
        cuts = [pb.Cut(name=name, **vars(cut)) for name, cut in division.cuts.items()]
        message.division.CopyFrom(pb.Division(ranks=division.ranks, stages=division.stages, cuts=cuts))
    return message


def _write_column(table: Any, names: pb.Names) -> list[Any]:
    """Write a SpecTable's names and an index for each, and return the specs that they index."""
    if table.lines is None:
        names.each.extend(table)
    elif table:
        names.lines = table.lines
    if not isinstance(table.indexes, bytes):
        names.indexes.extend(table.indexes)
    elif table:
        names.small_indexes = table.indexes
    return list(table.distinct)


def read(cls: type[D], data: bytes, registry: Registry | None, max_bytes: int) -> tuple[D, Manifest | None]:
    body = envelope.unseal(envelope.DESCRIPTOR, data, byte_limit(max_bytes))
    body.DiscardUnknownFields()
    known = body.ByteSize()
    # A writer other than protobuf's own may spend more bytes on the same fields.
    unknown_fields = known != len(data) and known != pb.Envelope.FromString(bytes(data)).ByteSize()
    message = body.desc
    try:
        desc = _read_desc(cls, message, len(data), registry, unknown_fields)
        return desc, _read_manifest(message.manifest) if message.HasField("manifest") else None
    except UsageError as error:
        raise DecodeError(f"the descriptor is malformed: {error.problem}") from error


def _read_manifest(message: pb.Manifest) -> Manifest:
    files: dict[str, Any] = {
        role.field: tuple(FileEntry(f.path, f.size, f.digest) for f in getattr(message, role.field))
        for role in ROLES
    }
    if message.graph_version > envelope.FORMAT_VERSION:
        raise UsageError("its graph is of a later version than itself")
    return Manifest(
        **files,
        graph_format=message.graph_format,
        graph_version=message.graph_version or 1,
        base=_read_base(message.base) if message.HasField("base") else None,
        division=_read_division(message.division) if message.HasField("division") else None,
    )


def _read_base(message: pb.Base) -> Base:
    changes = _once([(c.name, Change(c.block, c.blocks, c.transposed)) for c in message.changes])
    return Base(message.digest.hex(), _read_pairs(message.names), message.borrowed, changes)


def _read_division(message: pb.Division) -> Division:
    cuts = _once([(cut.name, Cut(tuple(cut.grid), cut.by_layer, cut.gathered)) for cut in message.cuts])
    return Division(message.ranks, message.stages, cuts)


def _read_pairs(pairs: Sequence[pb.Pair]) -> dict[str, str]:
    return _once([(pair.key, pair.value) for pair in pairs])


def _read_desc(
    cls: type[D], message: pb.Descriptor, size: int, registry: Registry | None, unknown_fields: bool
) -> D:
    decoder = Decoder()
    objects = [None, *(decoder.decode(item, "an attribute") for item in message.objects)]
    params = _read_params(message, size, objects)
    variables = [
        VarSpec(
            stop_gradient=item.stop_gradient,
            block_id=item.block_id,
            persistable=item.persistable,
            shape=tuple(item.shape.dims) if item.HasField("shape") else None,
            dtype=item.dtype if item.HasField("dtype") else None,
        )
        for item in message.variables
    ]
    others: dict[str, Any] = {name: _read_pairs(getattr(message, name)) for name in _PAIRS}
    for name in _VALUES:
        if message.HasField(name):
            others[name] = decoder.decode(getattr(message, name), name)
    if decoder.met_objects:
        others["extra_info"] = build_extra_info(others.get("extra_info", {}), registry)
    signatures = [
        (item.name, Signature(inputs=_read_tensors(item.inputs), outputs=_read_tensors(item.outputs)))
        for item in message.signatures
    ]
    return cls(
        params=_read_column(message.param_names, params),
        variables=_read_column(message.variable_names, variables),
        signatures=_once(signatures),
        default_signature=message.default_signature if message.HasField("default_signature") else None,
        layout=message.layout or "paddle",
        _has_unknown_fields=unknown_fields,
        **others,
    )


def build_extra_info(extra_info: Any, registry: Registry | None) -> Any:
    """Build Python's and the user's classes. Paddle's stay inert, so that reading needs no Paddle."""
    if not any(entry_named(registry, spec.name) for _, spec in find_specs(extra_info)):
        return extra_info
    return build_known(extra_info, registry, root="extra_info", choice=lambda entry: entry.cls is not None)


def _read_params(message: pb.Descriptor, size: int, objects: list[Any]) -> list[ParamSpec]:
    # Each spec copies its optimize_attr. A few bytes must not ask for many large copies.
    sizes = [0, *(item.ByteSize() for item in message.objects)]
    budget = 256 * size + 2**24
    specs = []
    kinds: dict[bytes, ParamSpec] = {}
    for item in message.params:
        shape, learning_rate = tuple(item.shape[:]), item.learning_rate
        # Specs mostly differ in these two alone, so all the rest is checked once.
        item.ClearField("shape")
        item.ClearField("learning_rate")
        rest = item.SerializeToString()
        kind = kinds.get(rest)
        if kind is None:
            if max(item.regularizer, item.clip, item.optimize_attr) >= len(objects):
                raise UsageError("a parameter refers to an attribute that is not stored")
            budget -= 64 * sizes[item.optimize_attr]
            kind = kinds[rest] = _read_param(item, objects)
        budget -= len(kind._kind)
        if budget < 0:
            raise UsageError("its parameters' attributes expand far beyond its size")
        specs.append(kind._variant(shape, learning_rate))
    return specs


def _read_param(item: pb.Param, objects: list[Any]) -> ParamSpec:
    optimize_attr = objects[item.optimize_attr]
    return ParamSpec(
        dtype=item.dtype,
        trainable=item.trainable,
        regularizer=objects[item.regularizer],
        clip=objects[item.clip],
        need_clip=item.need_clip,
        do_model_average=item.do_model_average if item.HasField("do_model_average") else None,
        optimize_attr={} if optimize_attr is None else optimize_attr,
        use_global_stats=item.use_global_stats if item.HasField("use_global_stats") else None,
        unrecorded=frozenset(item.unrecorded),
    )


def _read_tensors(tensors: Sequence[pb.Tensor]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(item.name, item.alias, tuple(item.shape), item.dtype) for item in tensors)


def _read_column(stored: pb.Names, distinct: list[T]) -> SpecTable[T]:
    indexes: Sequence[int] = stored.small_indexes or stored.indexes[:] or b""
    lines = stored.lines
    names = lines.split("\n", len(indexes))
    rest = names.pop()
    try:
        entries = dict(zip(names or stored.each, map(distinct.__getitem__, indexes), strict=True))
    except (ValueError, IndexError) as error:
        raise UsageError("its names and specs do not pair up") from error
    if rest or len(entries) != len(indexes) or (lines and stored.each):
        raise UsageError("a name is stored twice, or has no spec")
    return SpecTable(entries, lines, distinct, indexes) if lines else SpecTable.of(entries)


def _once(pairs: list[tuple[str, T]]) -> dict[str, T]:
    entries = dict(pairs)
    if len(entries) != len(pairs):
        raise UsageError("a name is stored twice")
    return entries
