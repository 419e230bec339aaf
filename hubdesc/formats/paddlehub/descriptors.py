"""PaddleHub's module_desc.pb, in any of its three generations, as a ModuleDesc."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import INFO_KEYS, ParamSpec, Signature, TensorSpec, VarSpec
from hubdesc.descriptor.wire_form import build_extra_info
from hubdesc.errors import ChecksumError, DecodeError, UsageError
from hubdesc.formats.weight_files import weight_variables
from hubdesc.graph.fluid.source import FluidGraph, Variable
from hubdesc.values.decoder import Decoder
from hubdesc.values.envelope import parse
from hubdesc.values.limits import key_step
from hubdesc.values.object_spec import is_text
from hubdesc.values.registry import Registry
from hubdesc.wire import paddlehub_pb2 as pb

T = TypeVar("T")

CHECK_INFO = "check_info.pb"
_EARLY_PREFIX = "@HUB@"


@dataclass(frozen=True)
class OldDescriptor:
    """The file's content. Shapes are not in it: they come from the graph."""

    generation: str
    prefix: str
    root: Mapping[str, Any]
    signatures: Mapping[str, Any]
    name: str = ""

    @property
    def info(self) -> dict[str, str]:
        return as_info({"name": self.name} if self.name else _entry(self.root, "module_info", dict, {}))

    @property
    def is_code(self) -> bool:
        """From PaddleHub 1.5 on, a module may be a Python class, with no graph of its own."""
        return "param_attrs" not in self.root


def as_info(given: Mapping[str, object]) -> dict[str, str]:
    # Authors wrote `version: 1.0` as a number.
    texts = {key: str(given[key]) for key in INFO_KEYS if type(given.get(key)) in (str, int, float, bool)}
    return {key: text for key, text in texts.items() if is_text(text)}


def parse_descriptor(data: bytes) -> OldDescriptor:
    # Parsing with the wrong schema does not fail: a field of another wire type is just not seen.
    released = parse(pb.AttrDesc(), data)
    if released.HasField("attr"):
        root = _root(released.attr)
        return OldDescriptor("module_attr", _entry(root, "name_prefix", str, ""), root, released.sign2var)
    generation, early = "flexible_float", parse(pb.FloatDesc(), data)
    if not _holds_float32(early.extra_info):
        generation, early = "flexible_double", parse(pb.DoubleDesc(), data)
    return OldDescriptor(generation, _EARLY_PREFIX, _root(early.extra_info), early.sign2var, early.name)


def _holds_float32(message: Any) -> bool:
    tables = message.map, message.list, message.set, message.object
    return bool(message.HasField("f")) or any(_holds_float32(v) for t in tables for v in t.data.values())


def _root(message: Any) -> dict[str, Any]:
    root = Decoder().decode(message, "descriptor")
    if type(root) is not dict or root.keys().isdisjoint(("param_attrs", "module_info")):
        raise DecodeError("this is no PaddleHub descriptor, or it is cut: it has no parameter attributes")
    texts = (*root.values(), *_entry(root, "module_info", dict, {}).values())
    if any(type(text) is str and text.endswith("\0") for text in texts):
        raise ChecksumError("the descriptor is cut or damaged: it ends in zeros", hint="Fetch it again.")
    return root


def _entry(table: Mapping[str, Any], key: str, cls: type[T], default: T) -> T:
    """PaddleHub leaves what it never filled as NONE."""
    value = table.get(key)
    if value is not None and type(value) is not cls:
        raise DecodeError(f"{key!r} is a {type(value).__name__}, not a {cls.__name__}")
    return default if value is None else value


def to_module_desc(old: OldDescriptor, graph: FluidGraph, registry: Registry | None) -> ModuleDesc:
    weights = weight_variables(graph)
    attributes = _entry(old.root, "param_attrs", dict, {})
    try:
        params = {
            name: _param(name, _entry(attributes, name, dict, {}), variable)
            for name, variable in weights.items()
            if name in attributes
        }
        return ModuleDesc(
            params=params,
            variables=_variables(_entry(old.root, "var_infos", dict, {}), weights, params),
            signatures={name: _signature(old, name, graph) for name in sorted(old.signatures)},
            default_signature=_entry(old.root, "default_signature", str, "") or None,
            info=old.info,
            extra_info=build_extra_info(_entry(old.root, "extra_info", dict, {}), registry),
        )
    except UsageError as error:
        raise DecodeError(f"the descriptor is malformed: {error.problem}", path=error.path) from error


def _param(name: str, stored: Mapping[str, Any], variable: Variable) -> ParamSpec:
    others = dict(_entry(stored, "optimize_attr", dict, {}))
    rate = others.pop("learning_rate", 1.0)
    try:
        return ParamSpec(
            shape=variable.shape,
            dtype=variable.dtype or "",
            trainable=stored.get("trainable"),  # type: ignore[arg-type]  # checked there
            learning_rate=1.0 if rate is None else rate,
            regularizer=stored.get("regularizer"),
            clip=stored.get("gradient_clip_attr"),
            do_model_average=stored.get("do_model_average"),
            optimize_attr=others,
            # PaddleHub stored nothing for a rate that the graph computed.
            unrecorded=frozenset(["learning_rate"] if rate is None else ()),
        )
    except UsageError as error:
        raise UsageError(error.problem, path="param_attrs" + key_step(name)) from error


def _variables(
    infos: Mapping[str, Any], weights: Mapping[str, Variable], params: Mapping[str, ParamSpec]
) -> dict[str, VarSpec]:
    variables = {}
    for name in (*infos, *(name for name in weights if name not in infos and name not in params)):
        info, weight = _entry(infos, name, dict, {}), weights.get(name)
        variables[name] = VarSpec(
            stop_gradient=_entry(info, "stop_gradient", bool, name not in infos),
            block_id=_entry(info, "block_id", int, 0),
            persistable=weight is not None,
            shape=weight.shape if weight else None,
            dtype=weight.dtype if weight else None,
        )
    return variables


def _signature(old: OldDescriptor, name: str, graph: FluidGraph) -> Signature:
    def tensors(listed: Sequence[Any]) -> tuple[TensorSpec, ...]:
        pairs = [(item.var_name.removeprefix(old.prefix), item.alias) for item in listed]
        half = pairs[: len(pairs) // 2]
        if old.generation == "module_attr" and half * 2 == pairs:  # its writer stores each list twice
            pairs = half
        specs = []
        for variable_name, alias in pairs:
            variable = graph.blocks[0].variables.get(variable_name)
            if variable is None or variable.dtype is None:
                raise DecodeError(f"the signature {name!r} names {variable_name!r}, no tensor of the graph")
            specs.append(TensorSpec(variable_name, alias, variable.shape, variable.dtype))
        return tuple(specs)

    stored = old.signatures[name]
    return Signature(inputs=tensors(stored.feed_desc), outputs=tensors(stored.fetch_desc))


def required_files(check_info: bytes) -> list[str]:
    """The files that check_info.pb lists as needed. Folders do not count: an empty one is often dropped."""
    listed = parse(pb.CheckInfo(), check_info).file_infos
    return [item.file_name.replace("\\", "/") for item in listed if item.is_need and item.type == 0]
