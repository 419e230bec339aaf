"""The vocabulary in which `support` says what each operator may look like."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from hubdesc.programs.fluid.graph import Operator

REQUIRED: Any = object()
_INT32 = 2**31 - 1

# These steer devices, memory or distribution, and never change a result.
_HINTS = frozenset(
    """op_role op_role_var op_namescope op_device op_callstack is_test use_cudnn use_mkldnn use_quantizer
    force_cpu force_fp32_output workspace_size_MB exhaustive_search inplace skip_eager_deletion_vars
    with_quant_attr mkldnn_data_type use_addto place_type
    x_data_format y_data_format fuse_alpha fuse_beta fuse_brelu_threshold
    @ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@ @ENABLE_CACHE_RUNTIME_CONTEXT@""".split()  # noqa: SIM905
)

# Fusion and quantization, which are accepted only when switched off.
_SWITCHED_OFF: Mapping[str, Any] = {
    **dict.fromkeys(("fuse_relu", "fuse_brelu", "fuse_with_relu", "fuse_eltwise"), False),
    **dict.fromkeys(("fuse_relu_before_depthwise_conv", "fuse_residual_connection"), False),
    **dict.fromkeys(("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_x", "Scale_y"), 1.0),
    **dict.fromkeys(("scale_x", "scale_out"), 1.0),
    **dict.fromkeys(("scale_y", "Scale_weights"), (1.0,)),
    **dict.fromkeys(("fused_reshape_Out", "fused_transpose_Out"), ()),
    "fuse_activation": "",
}


@dataclass(frozen=True)
class Attribute:
    """`default` is what an absent attribute meant in old graphs."""

    default: Any
    accepts: Callable[[Any], bool]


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
    )


IGNORED = Attribute(None, lambda _: True)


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


class Schema:
    """One operator. Its kernel takes the attributes and then `inputs`, and returns `outputs`, in order.

    Other outputs may be declared, but are not computed. With `passes_lod`, an output that has the
    rows of the first input has its LoD too. `conflict` names attributes that cannot go together.
    `has_gradient` is false for a discrete choice, which lets a plan that ends in one skip autograd.
    """

    def __init__(
        self,
        inputs: str = "X",
        outputs: str = "Out",
        shared: Mapping[str, Attribute] | None = None,
        /,
        *,
        passes_lod: bool = True,
        has_gradient: bool = True,
        conflict: Callable[[SimpleNamespace], str | bool] = lambda _: False,
        **attributes: Attribute,
    ) -> None:
        self.inputs = tuple(map(Slot.parse, inputs.split()))
        self.outputs = tuple(map(Slot.parse, outputs.split()))
        self.passes_lod = passes_lod
        self.has_gradient = has_gradient
        self.conflict = conflict
        self.attributes = {**(shared or {}), **attributes}

    def settings(self, op: Operator) -> SimpleNamespace:
        """Every attribute of this schema, with defaults filled in."""
        return SimpleNamespace(**{name: op.attrs.get(name, a.default) for name, a in self.attributes.items()})

    def objections(self, op: Operator) -> Iterator[str]:
        """What `op` has or lacks that the kernel cannot honour."""
        for slots, given, kind in ((self.inputs, op.inputs, "input"), (self.outputs, op.outputs, "output")):
            for slot in slots:
                if not slot.takes(count := len(given.get(slot.name, ()))):
                    yield f"with {count} variables as its {kind} {slot.name}"
        known = {slot.name for slot in self.inputs}
        yield from (
            f"with the input {name}" for name, given in op.inputs.items() if given and name not in known
        )
        wrong = [
            f"with {name}={value!r:.60}" for name, value in op.attrs.items() if not self._allows(name, value)
        ]
        wrong += [f"without {name}" for name, value in vars(self.settings(op)).items() if value is REQUIRED]
        yield from wrong
        if not wrong and (conflict := self.conflict(self.settings(op))):
            yield f"with {conflict}"

    def _allows(self, name: str, value: Any) -> bool:
        if name in self.attributes:
            return self.attributes[name].accepts(value)
        return name in _HINTS or (name in _SWITCHED_OFF and value == _SWITCHED_OFF[name])
