"""A descriptor, and a module's manifest, to and from bytes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from hubdesc.descriptor.manifest import FileEntry, Manifest
from hubdesc.descriptor.specs import ModuleDesc, ParamSpec, Signature, TensorSpec, VarSpec, with_tables
from hubdesc.errors import DecodeError, UsageError, VersionError
from hubdesc.frozen import FrozenMap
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
_KEY = attrgetter("_key")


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

    places: dict[bytes, int] = {}

    def place_of(value: Any) -> int:
        if not value:
            return 0
        stored = FlexibleData(**encoder.encode(value))
        data = stored.SerializeToString()
        if data not in places:
            message.objects.append(stored)
            places[data] = len(places) + 1
        return places[data]

    for param in _write_column(desc.params, message.param_names, message.param_indexes):
        message.params.add(
            shape=param.shape,
            dtype=param.dtype,
            trainable=param.trainable,
            learning_rate=param.learning_rate,
            need_clip=param.need_clip,
            do_model_average=param.do_model_average,
            regularizer=place_of(param.regularizer),
            clip=place_of(param.clip),
            optimize_attr=place_of(param.optimize_attr),
        )
    for variable in _write_column(desc.variables, message.variable_names, message.variable_indexes):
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


def _write_column(entries: Mapping[str, T], names: pb.Names, indexes: Any) -> list[T]:
    """Write the names and an index for each, and return the table that they index."""
    if not entries:
        return []
    lines = "\n".join(entries) + "\n"
    if lines.count("\n") == len(entries):
        names.lines = lines
    else:
        names.each.extend(entries)
    keys = list(map(_KEY, entries.values()))
    table = dict(zip(keys, entries.values(), strict=True))
    places = {key: place for place, key in enumerate(table)}
    indexes.extend(list(map(places.__getitem__, keys)))
    return list(table.values())


def read(data: bytes, registry: Registry | None, max_bytes: int) -> tuple[ModuleDesc, Manifest | None]:
    body = envelope.unseal(envelope.DESCRIPTOR, data, byte_limit(max_bytes))
    size = body.ByteSize()
    body.DiscardUnknownFields()
    message = body.desc
    try:
        desc = _read_desc(message, registry, unknown_fields=body.ByteSize() != size)
    except UsageError as error:
        raise DecodeError(f"the descriptor is malformed: {error.problem}") from error
    if not message.HasField("manifest"):
        return desc, None
    files = {
        name: tuple(FileEntry(file.path, file.size, file.digest) for file in getattr(message.manifest, name))
        for name in _FILE_LISTS
    }
    return desc, Manifest(**files, graph_format=message.manifest.graph_format)


def _read_desc(message: pb.Descriptor, registry: Registry | None, unknown_fields: bool) -> ModuleDesc:
    decoder = Decoder()
    objects = [None, *(decoder.decode(item, "an attribute") for item in message.objects)]
    params = _read_params(message, objects)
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
    desc = ModuleDesc(
        signatures=_once(signatures),
        default_signature=message.default_signature if message.HasField("default_signature") else None,
        ties=_once([(pair.key, pair.value) for pair in message.ties]),
        info=_once([(pair.key, pair.value) for pair in message.info]),
        extra_info=build_extra_info(extra_info, registry),
        optimizer=decoder.decode(message.optimizer, "optimizer"),
        _has_unknown_fields=unknown_fields,
    )
    return with_tables(
        desc,
        _read_column(message.param_names, message.param_indexes[:], params),
        _read_column(message.variable_names, message.variable_indexes[:], variables),
    )


def build_extra_info(extra_info: Any, registry: Registry | None) -> Any:
    """Build the user's own classes. Paddle's stay inert, so that reading needs no Paddle."""
    if registry is None:
        return extra_info
    return build_known(extra_info, registry, root="extra_info", choice=lambda entry: entry.cls is not None)


def _read_params(message: pb.Descriptor, objects: list[Any]) -> list[ParamSpec]:
    # A spec holds a copy of its objects in its key. A few bytes must not ask for many large copies.
    sizes = [0, *(item.ByteSize() for item in message.objects)]
    budget = 64 * message.ByteSize() + 2**24
    specs = []
    for item in message.params:
        places = item.regularizer, item.clip, item.optimize_attr
        if max(places) >= len(objects):
            raise UsageError("a parameter refers to an attribute that is not stored")
        budget -= sum(sizes[place] for place in places)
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


def _read_column(stored: pb.Names, indexes: list[int], table: list[T]) -> FrozenMap[T]:
    *names, rest = stored.lines.split("\n", len(indexes))
    names += stored.each
    try:
        entries = FrozenMap(zip(names, map(table.__getitem__, indexes), strict=True))
    except (ValueError, IndexError) as error:
        raise UsageError("its names and specs do not pair up") from error
    if rest or len(entries) != len(names):
        raise UsageError("a name is stored twice, or has no spec")
    return entries


def _once(pairs: list[tuple[str, T]]) -> dict[str, T]:
    entries = dict(pairs)
    if len(entries) != len(pairs):
        raise UsageError("a name is stored twice")
    return entries
