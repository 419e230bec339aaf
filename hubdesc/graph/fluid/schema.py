"""The vocabulary of the rules: what an old operator may look like, and how the graph spells it."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, TypeAlias

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.fluid.source import DTYPES, Computed, Operator
from hubdesc.graph.operators import OPERATORS, Kind

# An operator's attributes by name. One that the graph computes is a Value, or a list that holds some.
Settings: TypeAlias = SimpleNamespace
# From the builder, the settings and the inputs to the outputs. Any error says why the operator cannot run.
Spelling: TypeAlias = Callable[..., Any]

REQUIRED: Any = object()
_TENSOR_KINDS = (Kind.TENSOR, Kind.OPTIONAL_TENSOR, Kind.TENSORS, Kind.OPTIONAL_TENSORS)
_INT32 = 2**31 - 1

# These steer devices, memory or distribution, and never change a result.
_HINTS = frozenset(
    """op_role op_role_var op_namescope op_device op_callstack is_test use_cudnn use_mkldnn use_quantizer
    force_cpu force_fp32_output workspace_size_MB exhaustive_search inplace skip_eager_deletion_vars
    mkldnn_data_type use_addto place_type use_onednn onednn_data_type
    x_data_format y_data_format fuse_alpha fuse_beta fuse_brelu_threshold
    @ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@ @ENABLE_CACHE_RUNTIME_CONTEXT@""".split()  # noqa: SIM905
)
# What quantization tools note on ordinary operators, for a backend that computes with integers.
_QUANTIZATION_NOTE = re.compile(
    r"with_quant_attr|skip_quant|quantization_type|bit_length|(activation|weight)_bits|(out|[A-Z]\w*[0-9])_threshold"
)

# Fusion and quantization, which are accepted only when switched off.
_SWITCHED_OFF: Mapping[str, Any] = {
    **dict.fromkeys(("fuse_relu", "fuse_brelu", "fuse_with_relu", "fuse_eltwise"), False),
    **dict.fromkeys(("fuse_relu_before_depthwise_conv", "fuse_residual_connection"), False),
    **dict.fromkeys(("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_x", "Scale_y"), 1.0),
    **dict.fromkeys(("scale_x", "scale_out"), 1.0),
    **dict.fromkeys(("scale_y", "Scale_weights"), (1.0,)),
    **{f"fused_{change}_{slot}": () for change in ("reshape", "transpose") for slot in ("X", "Y", "Out")},
    **dict.fromkeys(("fuse_activation", "fuse_activation_type"), ""),
    **dict.fromkeys(("fuse_activation_alpha", "fuse_activation_beta"), 0.0),
    "fuse_activation_scale": 1.0,
}


@dataclass(frozen=True)
class Attribute:
    """`default` is what an absent attribute meant in old graphs."""

    default: Any
    accepts: Callable[[Any], bool]
    is_list: bool = False
    slots: tuple[Slot, ...] | None = None

    def fed(self, slots: str = "") -> Attribute:
        """The graph may compute it. The first of the input `slots` that is filled overrides the attribute."""
        return replace(self, slots=tuple(map(Slot.parse, slots.split())))

    def of(self, op: Operator, name: str) -> Any:
        for slot in self.slots or ():
            if op.inputs.get(slot.name):
                return Computed(op.inputs[slot.name])
        return op.attrs.get(name, self.default)


def positive(value: float) -> bool:
    return 0 < value < math.inf


def is_whole(x: Value) -> bool:
    """Whether Paddle cuts the fraction off a number that meets `x`. A complex `x` keeps it."""
    return not x.is_float and "complex" not in x.dtype


def dtype(default: Any = REQUIRED) -> Attribute:
    return Attribute(default, lambda value: type(value) is int and (value in DTYPES or value == default))


def flag(default: bool) -> Attribute:
    return Attribute(default, lambda value: type(value) is bool)


def integer(default: Any = REQUIRED, least: int = -_INT32 - 1, most: int = _INT32) -> Attribute:
    return Attribute(default, lambda value: type(value) is int and least <= value <= most)


def number(default: Any = REQUIRED, where: Callable[[float], bool] = lambda _: True) -> Attribute:
    return Attribute(default, lambda value: type(value) in (int, float) and where(value))


def one_of(default: Any, *others: Any) -> Attribute:
    return Attribute(default, lambda value: value in (default, *others))


def integers(
    default: Any = REQUIRED, least: int = -(2**63), sizes: Collection[int] | None = None
) -> Attribute:
    return _list_of(integer(least=least, most=2**63), default, sizes)


def numbers(
    default: Any = REQUIRED,
    where: Callable[[float], bool] = lambda _: True,
    sizes: Collection[int] | None = None,
) -> Attribute:
    return _list_of(number(where=where), default, sizes)


def _list_of(item: Attribute, default: Any, sizes: Collection[int] | None) -> Attribute:
    return Attribute(
        default,
        lambda value: (
            type(value) is tuple and (sizes is None or len(value) in sizes) and all(map(item.accepts, value))
        ),
        is_list=True,
    )


IGNORED = Attribute(None, lambda _: True)
LAYOUT = one_of("NCHW", "NCDHW", "AnyLayout", "NHWC", "NDHWC")


@dataclass(frozen=True)
class Slot:
    name: str
    optional: bool
    many: bool
    needs_lod: bool
    sees_lod: bool

    @classmethod
    def parse(cls, text: str) -> Slot:
        """After the name: `?` optional, `*` a list, `!` must have LoD, `~` may have LoD that matters."""
        return cls(text.rstrip("?*!~"), "?" in text, "*" in text, "!" in text, "!" in text or "~" in text)

    def takes(self, count: int) -> bool:
        return count == 1 or (self.many if count else self.optional)


class Rule:
    """One old operator. Outputs beyond `outputs` may be declared, but are not computed.

    `to` spells it: a function, or the name of its counterpart if that is not its own. The inputs fill
    the counterpart's tensors in order, and the attributes its other arguments of their names. Where
    the names differ, the attributes follow in the counterpart's order: "leaky_relu alpha".
    A dtype's code becomes its name.

    With `passes_lod`, an output that has the rows of the first input has its LoD too. `conflict` names
    attributes that cannot go together.
    """

    def __init__(
        self,
        inputs: str = "X",
        outputs: str = "Out",
        shared: Mapping[str, Attribute] | None = None,
        /,
        *,
        to: str | Spelling = "",
        passes_lod: bool = True,
        conflict: Callable[[SimpleNamespace], str | bool] = lambda _: False,
        **attributes: Attribute,
    ) -> None:
        self.inputs = tuple(map(Slot.parse, inputs.split()))
        self.outputs = tuple(map(Slot.parse, outputs.split()))
        self.passes_lod = passes_lod
        self.to = to
        self.conflict = conflict
        self.attributes = {**(shared or {}), **attributes}
        feeding = (slot for attribute in self.attributes.values() for slot in attribute.slots or ())
        self._all_inputs = (*self.inputs, *(replace(slot, optional=True) for slot in feeding))

    def spell(self, g: Builder, op: Settings, inputs: list[Any]) -> Any:
        if callable(self.to):
            return self.to(g, op, *inputs)
        results = counterpart(self.to or op.type)(g, op, *inputs)
        return results[0] if isinstance(results, tuple) and len(self.outputs) == 1 else results

    def settings(self, op: Operator) -> Settings:
        """Every attribute of this rule, with defaults filled in, and what else a spelling may ask of `op`."""
        return SimpleNamespace(
            **{name: attribute.of(op, name) for name, attribute in self.attributes.items()},
            type=op.type,
            release=op.release,
            paddle2=bool(op.release),
            filled_outputs=frozenset(slot for slot, names in op.outputs.items() if names),
        )

    def objections(self, op: Operator) -> Iterator[str]:
        """What `op` has or lacks that the rule cannot honour."""
        inputs = self._all_inputs
        for slots, given, kind in ((inputs, op.inputs, "input"), (self.outputs, op.outputs, "output")):
            for slot in slots:
                if not slot.takes(count := len(given.get(slot.name, ()))):
                    yield f"with {count} variables as its {kind} {slot.name}"
        known = {slot.name for slot in inputs}
        yield from (
            f"with the input {name}" for name, given in op.inputs.items() if given and name not in known
        )
        settings = self.settings(op)
        values = {**op.attrs, **{n: v for n, v in vars(settings).items() if type(v) is Computed}}
        wrong = [_showing(name, value) for name, value in values.items() if not self._allows(name, value)]
        wrong += [f"without {name}" for name, value in vars(settings).items() if value is REQUIRED]
        yield from wrong
        if not wrong and Computed not in map(type, values.values()) and (conflict := self.conflict(settings)):
            yield f"with {conflict}"

    def _allows(self, name: str, value: Any) -> bool:
        if attribute := self.attributes.get(name):
            if type(value) is Computed:
                return attribute.slots is not None and (attribute.is_list or len(value.names) == 1)
            return attribute.accepts(value)
        is_hint = name in _HINTS or bool(_QUANTIZATION_NOTE.fullmatch(name))
        return is_hint or (name in _SWITCHED_OFF and value == _SWITCHED_OFF[name])


def each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


@functools.cache
def counterpart(text: str) -> Spelling:
    operator, *listed = text.split()
    kinds = OPERATORS[operator].arguments
    names = listed or [name for name, kind in kinds.items() if kind not in _TENSOR_KINDS]
    dtypes = [at for at, kind in enumerate(kinds.values()) if kind is Kind.DTYPE]

    def spell(g: Builder, op: Settings, *inputs: Any) -> Any:
        tensors, settings = iter(inputs), (getattr(op, name) for name in names)
        given: list[Any] = [
            next(tensors, None) if kind in _TENSOR_KINDS else next(settings) for kind in kinds.values()
        ]
        for at in dtypes:
            given[at] = DTYPES.get(given[at])
        return g.call(operator, *given)

    return spell


def channels_first(spelling: str | Spelling) -> Spelling:
    """Lets a spelling for channel-first maps take and return channel-last ones too."""
    spell = counterpart(spelling) if isinstance(spelling, str) else spelling

    def turned(g: Builder, op: Settings, x: Value, *others: Any) -> Any:
        is_last = vars(op).get("data_format", vars(op).get("data_layout")) in ("NHWC", "NDHWC")
        op.data_format = "NCDHW" if op.type in ("conv3d", "conv3d_transpose", "pad3d", "pool3d") else "NCHW"
        return (
            g.moved(spell(g, op, g.moved(x, -1, 1), *others), 1, -1) if is_last else spell(g, op, x, *others)
        )

    return turned


def _showing(name: str, value: Any) -> str:
    return f"with a tensor as its {name}" if type(value) is Computed else f"with {name}={value!r:.60}"
