"""The descriptor's frozen dataclasses. Each checks its fields, so a built one can be stored."""

from __future__ import annotations

import contextlib
import itertools
import numbers
import operator
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, cast

from hubdesc.errors import UsageError, suggest
from hubdesc.frozen import FrozenMap
from hubdesc.values import paddle_types
from hubdesc.values.codec import encode
from hubdesc.values.leaves import as_lines
from hubdesc.values.object_spec import ObjectSpec, is_text
from hubdesc.values.objects import to_inert, with_paddle_inert
from hubdesc.values.registry import spec_of
from hubdesc.values.sameness import same

T = TypeVar("T")

INFO_KEYS = ("name", "version", "type", "summary", "author", "author_email", "license")
LAYOUTS = ("paddle", "torch")
_DEFAULTS: dict[str, object] = {
    "trainable": True,
    "learning_rate": 1.0,
    "regularizer": None,
    "clip": None,
    "need_clip": True,
    "do_model_average": None,
    "optimize_attr": {},
}
ATTRIBUTES = frozenset(_DEFAULTS)


class _Spec:
    """Equal specs have one `_key`, which makes comparing them, and finding the distinct ones, quick."""

    _key: str | bytes
    _objects: tuple[bytes, ...]  # a parameter's regularizer, clip and optimize_attr, as they are stored
    _kind: bytes  # a parameter's key, less its shape and learning rate

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, type(self)) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParamSpec(_Spec):
    """A parameter's shape, dtype and training attributes.

    `learning_rate` multiplies the optimizer's rate, and `optimize_attr` has the other entries of Paddle's
    dict of that name. `use_global_stats` is set on a norm's statistics, and says whether the norm holds them
    in train mode. `unrecorded` names the attributes that the source file did not hold. Those read as Paddle's
    defaults, and `restore` and `apply` do not set them.
    """

    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    trainable: bool = True
    learning_rate: float = 1.0
    regularizer: ObjectSpec | None = None
    clip: ObjectSpec | None = None
    need_clip: bool = True
    do_model_average: bool | None = None
    optimize_attr: Mapping[str, Any] = field(default_factory=FrozenMap)
    use_global_stats: bool | None = None
    unrecorded: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        rate: object = self.learning_rate
        if (
            not isinstance(rate, float | numbers.Real)
            or isinstance(rate, bool)
            or (isinstance(rate, int) and rate.bit_length() > 1023)
        ):
            raise _wrong("learning_rate", "a number", rate)
        _require(self, bool, "trainable", "need_clip")
        if self.do_model_average is not None:
            _require(self, bool, "do_model_average")
        if self.use_global_stats is not None:
            _require(self, bool, "use_global_stats")
        _require(self, str, "dtype")
        others = _mapping("optimize_attr", self.optimize_attr)
        if "learning_rate" in others:
            raise UsageError("optimize_attr holds only the entries other than learning_rate")
        _normalize(
            self,
            shape=_shape(self.shape),
            learning_rate=float(rate),
            regularizer=_object("regularizer", self.regularizer),
            clip=_object("clip", self.clip),
            optimize_attr=FrozenMap(to_inert(others, root="optimize_attr")) if others else others,
        )
        if self.unrecorded or type(self.unrecorded) is not frozenset:
            _normalize(self, unrecorded=self._still_unrecorded())
        switches = self.trainable, self.need_clip, self.do_model_average, self.use_global_stats
        objects = _stored(self.regularizer), _stored(self.clip), _stored(self.optimize_attr)
        head = repr((self.dtype, switches, sorted(self.unrecorded), *map(len, objects))).encode()
        kind = b"".join((head, *objects))
        _normalize(self, _objects=objects, _kind=kind, _key=_param_key(kind, self.learning_rate, self.shape))

    def _variant(self, shape: tuple[int, ...], learning_rate: float) -> ParamSpec:
        """As `dataclasses.replace` for 64-bit ints and a float, in a fifth of its time."""
        if shape and min(shape) < -1:
            _shape(shape)  # says what is wrong
        spec = object.__new__(ParamSpec)
        key = _param_key(self._kind, learning_rate, shape)
        state = self.__dict__.copy()
        state["shape"], state["learning_rate"], state["_key"] = shape, learning_rate, key
        object.__setattr__(spec, "__dict__", state)
        return spec

    def _still_unrecorded(self) -> frozenset[str]:
        """An attribute that was given a value, as by `dataclasses.replace`, must not be ignored."""
        names = self.unrecorded
        if not isinstance(names, set | frozenset | list | tuple) or set(map(str, names)) - ATTRIBUTES:
            raise _wrong("unrecorded", "a set of attributes' names", names)
        return frozenset(name for name in names if getattr(self, name) == _DEFAULTS[name])


@dataclass(frozen=True, eq=False, kw_only=True)
class VarSpec(_Spec):
    """A buffer, or a variable of a graph. `shape` and `dtype` are set if the values are stored."""

    stop_gradient: bool = False
    block_id: int = 0
    persistable: bool = False
    shape: tuple[int, ...] | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        _require(self, bool, "stop_gradient", "persistable")
        if type(self.block_id) is not int or not 0 <= self.block_id < 2**32:
            raise _wrong("block_id", "a block's number", self.block_id)
        if self.dtype is not None:
            _require(self, str, "dtype")
        shape = None if self.shape is None else _shape(self.shape)
        key = repr((self.stop_gradient, self.block_id, self.persistable, shape, self.dtype))
        _normalize(self, shape=shape, _key=key)


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of an entry point, or a cut point. In `shape`, -1 is a dynamic size.

    `name` is the graph's name for the tensor, and `alias` is the name that a caller uses, if there is one.
    """

    name: str
    alias: str = ""
    shape: tuple[int, ...] = ()
    dtype: str = "float32"

    def __post_init__(self) -> None:
        _require(self, str, "name", "alias", "dtype")
        _normalize(self, shape=_shape(self.shape))


@dataclass(frozen=True, kw_only=True)
class Signature:
    """An entry point: one way to call a module's graph, with these `inputs` and `outputs`."""

    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs"):
            tensors = getattr(self, name)
            if not isinstance(tensors, list | tuple) or any(type(t) is not TensorSpec for t in tensors):
                raise _wrong(name, "a tuple of TensorSpecs", tensors)
            _normalize(self, **{name: tuple(tensors)})


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Description:
    """The data of a ModuleDesc, for the modules that its methods call."""

    params: Mapping[str, ParamSpec] = field(default_factory=FrozenMap)
    variables: Mapping[str, VarSpec] = field(default_factory=FrozenMap)
    signatures: Mapping[str, Signature] = field(default_factory=FrozenMap)
    default_signature: str | None = None
    ties: Mapping[str, str] = field(default_factory=FrozenMap)
    info: Mapping[str, str] = field(default_factory=FrozenMap)
    extra_info: Mapping[Any, Any] = field(default_factory=FrozenMap)
    optimizer: ObjectSpec | None = None
    optimizers: Mapping[str, ObjectSpec] = field(default_factory=FrozenMap)  # saved from a mapping
    state: Mapping[str, Any] = field(default_factory=FrozenMap)  # all of `state=` but its tensors
    internal_names: Mapping[str, str] = field(default_factory=FrozenMap)  # in Paddle's own files
    layout: str = "paddle"  # "torch" for weights that are known to be PyTorch's
    plain_state: Mapping[str, Any] = field(default_factory=FrozenMap)  # what else `state_dict()` holds

    # `from_bytes` met fields that this version does not know, and writing would drop them. An
    # InitVar with a default is no field, yet `dataclasses.replace` carries it over.
    _has_unknown_fields: InitVar[bool] = False

    def __post_init__(self, _has_unknown_fields: bool) -> None:
        if self.default_signature is not None:
            _require(self, str, "default_signature")
        if not isinstance(self.layout, str) or self.layout not in LAYOUTS:
            raise _wrong("layout", " or ".join(map(repr, LAYOUTS)), self.layout)
        _normalize(
            self,
            params=_table("params", self.params, ParamSpec),
            variables=_table("variables", self.variables, VarSpec),
            signatures=_named("signatures", self.signatures, Signature),
            ties=_names("ties", self.ties),
            internal_names=_names("internal_names", self.internal_names),
            optimizers=_named("optimizers", self.optimizers, ObjectSpec),
            state=_named("state", self.state, None),
            plain_state=_named("plain_state", self.plain_state, None),
            _has_unknown_fields=_has_unknown_fields,
            info=checked_info(self.info),
            extra_info=_mapping("extra_info", with_paddle_inert(self.extra_info)),
            optimizer=_object("optimizer", self.optimizer),
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Description):
            return NotImplemented
        for name in (each.name for each in fields(self)):
            mine, theirs = getattr(self, name), getattr(other, name)
            by_key = name in ("params", "variables")
            if not (list(mine.items()) == list(theirs.items()) if by_key else same(mine, theirs)):
                return False
        return True

    def __hash__(self) -> int:
        return hash((tuple(self.params.items()), tuple(self.variables.items())))


def stored_tensors(desc: Description) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape and dtype of every name that has values, tied aliases included."""
    params = cast("SpecTable[ParamSpec]", desc.params)
    layouts = [(spec.shape, spec.dtype) for spec in params.distinct]
    tensors = dict(zip(params, map(layouts.__getitem__, params.indexes), strict=True))
    for name, spec in desc.variables.items():
        if spec.shape is not None and spec.dtype is not None:
            tensors.setdefault(name, (spec.shape, spec.dtype))
    return tensors


def checked_info(info: Any) -> FrozenMap[str]:
    info = dict(_mapping("info", info))
    if "licence" in info and info.setdefault("license", licence := info.pop("licence")) != licence:
        raise UsageError("license and licence are one key of info, and are given different values")
    for key, value in info.items():
        if key not in INFO_KEYS:
            known = f"Its keys are {', '.join(INFO_KEYS)}; anything else goes in extra_info."
            raise UsageError(f"info has no key {key!r}", hint=suggest(key, INFO_KEYS) or known)
        if not is_text(value):
            raise _wrong(f'info["{key}"]', "text", value)
    return FrozenMap({key: info[key] for key in INFO_KEYS if key in info})


def _param_key(kind: bytes, learning_rate: float, shape: tuple[int, ...]) -> bytes:
    return kind + struct.pack(f"d{len(shape)}q", learning_rate, *shape)


def _normalize(spec: object, **values: Any) -> None:
    vars(spec).update(values)


def _wrong(name: str, expected: str, value: object) -> UsageError:
    shown = repr(value) if isinstance(value, str | float | bool | None) else f"this {type(value).__name__}"
    return UsageError(f"{name} must be {expected}, not {shown}")


def _require(spec: object, cls: type, *names: str) -> None:
    for name in names:
        value = getattr(spec, name)
        if not (is_text(value) if cls is str else type(value) is cls):
            raise _wrong(name, "text" if cls is str else "True or False", value)


def _shape(shape: Iterable[int]) -> tuple[int, ...]:
    try:
        sizes = tuple([-1 if size is None else operator.index(size) for size in shape])
    except TypeError:
        raise _wrong("shape", "a tuple of ints", shape) from None
    if sizes and not (min(sizes) >= -1 and max(sizes) < 2**63):
        raise UsageError("a shape's sizes must be -1, for a dynamic axis, or more, and fit 64 bits")
    return sizes


def _object(name: str, value: Any) -> ObjectSpec | None:
    if value is None or type(value) is ObjectSpec:
        return value
    if paddle_types.name_of(type(value)) in paddle_types.PADDLE_TYPES:
        return spec_of(value, None)
    raise _wrong(name, "an ObjectSpec or None", value)


def _stored(value: ObjectSpec | Mapping[str, Any] | None) -> bytes:
    if not isinstance(value, ObjectSpec):
        return encode(value).SerializeToString() if value else b""
    known: dict[str, bytes] = vars(value)  # many specs share one object, so it keeps its bytes
    if "_stored" not in known:
        known["_stored"] = encode(value).SerializeToString()
    return known["_stored"]


def _mapping(name: str, value: Any) -> FrozenMap[Any]:
    if not isinstance(value, dict | Mapping):
        raise _wrong(name, "a mapping", value)
    return FrozenMap(value)


def _names(name: str, value: Mapping[str, str]) -> FrozenMap[str]:
    entries = _named(name, value, str)
    if not is_text("".join(entries.values())):
        raise _wrong(name, "a mapping from name to name", entries)
    return entries


def _named(name: str, value: Mapping[str, T], cls: type[T] | None) -> FrozenMap[T]:
    entries = _mapping(name, value)
    if set(map(type, entries)) - {str} or not is_text("".join(entries)):
        raise _wrong(f"a name in {name}", "text", next(key for key in entries if not is_text(key)))
    if cls and set(map(type, entries.values())) - {cls}:
        stranger = next(item for item in entries.values() if type(item) is not cls)
        raise _wrong(f"an entry of {name}", f"a {cls.__name__}", stranger)
    return entries


def _table(name: str, value: Mapping[str, T], cls: type[T]) -> SpecTable[T]:
    table = value if isinstance(value, SpecTable) else None
    if table is None and isinstance(value, Mapping) and set(map(type, value)) <= {str}:
        with contextlib.suppress(AttributeError, TypeError):
            table = SpecTable.of(dict(value if isinstance(value, dict) else value.items()))
    if table is None or not is_text(table.lines or "".join(table)) or set(map(type, table.distinct)) - {cls}:
        _named(name, value, cls)  # finds the culprit, and says so
        raise _wrong(name, f"a mapping from name to {cls.__name__}", value)
    return table


class SpecTable(FrozenMap[T]):
    """A mapping from name to spec that also knows its columns: the names, the distinct specs, the indexes.

    Checking a new descriptor takes a pass over its entries, and that pass yields the columns.
    """

    __slots__ = ("distinct", "indexes", "lines")

    def __init__(
        self, entries: dict[str, T], lines: str | None, distinct: list[T], indexes: Sequence[int]
    ) -> None:
        self._entries = entries
        self.lines = lines  # None where a name holds a line feed
        self.distinct = distinct  # in order of first use
        self.indexes = indexes

    @classmethod
    def of(cls, entries: dict[str, T]) -> SpecTable[T]:
        """Takes over the dict. Raises AttributeError for an entry that is no spec."""
        specs = list(entries.values())
        places: dict[object, int] = defaultdict(itertools.count().__next__)
        indexes = list(map(places.__getitem__, map(attrgetter("_key"), specs)))
        distinct, first = [], 0
        for place in range(len(places)):
            first = indexes.index(place, first)
            distinct.append(specs[first])
        return cls(entries, as_lines(entries), distinct, bytes(indexes) if len(places) <= 256 else indexes)
