"""A descriptor, and a module's manifest, to and from bytes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from hubdesc.descriptor.manifest import FileEntry, Manifest
from hubdesc.descriptor.spec_table import SpecTable
from hubdesc.descriptor.specs import ModuleDesc, ParamSpec, Signature, TensorSpec, VarSpec
from hubdesc.errors import DecodeError, UsageError, VersionError
from hubdesc.module_desc_pb2 import FlexibleData
from hubdesc.values import envelope
from hubdesc.values.decoder import Decoder
from hubdesc.values.encoder import Encoder
from hubdesc.values.limits import byte_limit
from hubdesc.values.objects import build_known
from hubdesc.values.registry import Registry
from hubdesc.wire import envelope_pb2 as pb

T = TypeVar("T")

_FILE_LISTS = ("weights", "optimizer_state", "assets", "graph_parts")


def refuse_rewriting(desc: ModuleDesc) -> None:
    if vars(desc)["_has_unknown_fields"]:
        raise VersionError(
            "the descriptor has fields that this hubdesc does not know, and writing it would drop them",
            hint="To rewrite it, upgrade hubdesc.",
        )


def write(desc: ModuleDesc, manifest: Manifest | None, registry: Registry | None, max_bytes: int) -> bytes:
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

    for param in _write_column(desc.params, message.param_names):
        regularizer, clip, optimize_attr = map(place_of, param._objects)
        message.params.add(
            shape=param.shape,
            dtype=param.dtype,
            trainable=param.trainable,
            learning_rate=param.learning_rate,
            need_clip=param.need_clip,
            do_model_average=param.do_model_average,
            regularizer=regularizer,
            clip=clip,
            optimize_attr=optimize_attr,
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
    message.ties.extend(pb.Pair(key=key, value=value) for key, value in desc.ties.items())
    message.info.extend(pb.Pair(key=key, value=value) for key, value in desc.info.items())
    for name, value in (("extra_info", desc.extra_info), ("optimizer", desc.optimizer)):
        if value:
            getattr(message, name).CopyFrom(FlexibleData(**encoder.encode(value, name)))
    if manifest is not None:
        message.manifest.CopyFrom(pb.Manifest(**dataclasses.asdict(manifest)))
    return envelope.seal(envelope.DESCRIPTOR, body, limit)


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


def read(data: bytes, registry: Registry | None, max_bytes: int) -> tuple[ModuleDesc, Manifest | None]:
    body = envelope.unseal(envelope.DESCRIPTOR, data, byte_limit(max_bytes))
    body.DiscardUnknownFields()
    known = body.ByteSize()
    # A writer other than protobuf's own may spend more bytes on the same fields.
    unknown_fields = known != len(data) and known != pb.Envelope.FromString(bytes(data)).ByteSize()
    message = body.desc
    try:
        desc = _read_desc(message, len(data), registry, unknown_fields)
    except UsageError as error:
        raise DecodeError(f"the descriptor is malformed: {error.problem}") from error
    if not message.HasField("manifest"):
        return desc, None
    files = {
        name: tuple(FileEntry(file.path, file.size, file.digest) for file in getattr(message.manifest, name))
        for name in _FILE_LISTS
    }
    return desc, Manifest(**files, graph_format=message.manifest.graph_format)


def _read_desc(
    message: pb.Descriptor, size: int, registry: Registry | None, unknown_fields: bool
) -> ModuleDesc:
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
    extra_info = decoder.decode(message.extra_info, "extra_info") if message.HasField("extra_info") else {}
    signatures = [
        (item.name, Signature(inputs=_read_tensors(item.inputs), outputs=_read_tensors(item.outputs)))
        for item in message.signatures
    ]
    return ModuleDesc(
        params=_read_column(message.param_names, params),
        variables=_read_column(message.variable_names, variables),
        signatures=_once(signatures),
        default_signature=message.default_signature if message.HasField("default_signature") else None,
        ties=_once([(pair.key, pair.value) for pair in message.ties]),
        info=_once([(pair.key, pair.value) for pair in message.info]),
        extra_info=build_extra_info(extra_info, registry),
        optimizer=decoder.decode(message.optimizer, "optimizer"),
        _has_unknown_fields=unknown_fields,
    )


def build_extra_info(extra_info: Any, registry: Registry | None) -> Any:
    """Build the user's own classes. Paddle's stay inert, so that reading needs no Paddle."""
    if registry is None:
        return extra_info
    return build_known(extra_info, registry, root="extra_info", choice=lambda entry: entry.cls is not None)


def _read_params(message: pb.Descriptor, size: int, objects: list[Any]) -> list[ParamSpec]:
    # Each spec copies its optimize_attr. A few bytes must not ask for many large copies.
    sizes = [0, *(item.ByteSize() for item in message.objects)]
    budget = 256 * size + 2**24
    specs = []
    for item in message.params:
        places = item.regularizer, item.clip, item.optimize_attr
        if max(places) >= len(objects):
            raise UsageError("a parameter refers to an attribute that is not stored")
        budget -= 64 * sizes[item.optimize_attr] + sizes[item.regularizer] + sizes[item.clip]
        if budget < 0:
            raise UsageError("its parameters' attributes expand far beyond its size")
        regularizer, clip, optimize_attr = (objects[place] for place in places)
        spec = ParamSpec(
            shape=tuple(item.shape),
            dtype=item.dtype,
            trainable=item.trainable,
            learning_rate=item.learning_rate,
            regularizer=regularizer,
            clip=clip,
            need_clip=item.need_clip,
            do_model_average=item.do_model_average if item.HasField("do_model_average") else None,
            optimize_attr={} if optimize_attr is None else optimize_attr,
        )
        specs.append(spec)
    return specs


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
