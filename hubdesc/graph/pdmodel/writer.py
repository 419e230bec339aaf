"""The graph's steps as the operators of Paddle 2."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from hubdesc.graph.building import Value, require
from hubdesc.graph.fluid.rules import RULES
from hubdesc.graph.fluid.schema import Attribute
from hubdesc.graph.fluid.source import DTYPES, Computed, Operator
from hubdesc.graph.program import Block, Program, Step, Type, slots_read
from hubdesc.graph.translating import Translator, first_slot

# From a step's arguments to its results, as a spelling. It may call the graph's operators and `old`.
Rule: TypeAlias = Callable[["Writer", Any], Any]

RELEASE = 2_006_002
CODES = {dtype: code for code, dtype in DTYPES.items()}

_MAKING_ARRAYS = ("array_write", "assign_array", "create_array", "slice_array")
# The default passes fuse each of the second with each of the first, and then fail unless it is in float32.
_FUSING = ("conv2d", "elementwise_add", "elementwise_mul", "elementwise_sub", "matmul_v2", "softplus")
_ACTIVATIONS = frozenset(
    "abs clip gelu hard_sigmoid hard_swish leaky_relu mish relu relu6 sigmoid sqrt swish tanh".split()  # noqa: SIM905
)
_REARRANGING = ("flatten_contiguous_range", "reshape2", "shape", "squeeze2", "transpose2", "unsqueeze2")
# Outputs that nothing reads, and that Paddle demands.
_BY_PRODUCTS = {
    **dict.fromkeys(
        ("flatten_contiguous_range", "reshape2", "squeeze2", "transpose2", "unsqueeze2"), "XShape"
    ),
    **dict.fromkeys(("batch_norm", "instance_norm"), "SavedMean SavedVariance"),
    **dict.fromkeys(("group_norm", "layer_norm"), "Mean Variance"),
    **dict.fromkeys(("graph_send_recv", "graph_send_ue_recv"), "Dst_count"),
    **dict.fromkeys((name for name in RULES if name.startswith("fake_") and "abs_max" in name), "OutScale"),
    "dropout": "Mask",
    "eigvalsh": "Eigenvectors",
    "gru": "BatchGate BatchResetHiddenPrev BatchHidden",
    "huber_loss": "Residual",
    "lstm": "BatchGate BatchCellPreAct",
    "nanmedian": "MedianIndex",
    "rnn": "DropoutState Reserve",
    "roi_pool": "Argmax",
    "segment_pool": "SummedIds",
    "sequence_pool": "MaxIndex",
    "warpctc": "WarpCTCGrad",
    "warprnnt": "warprnntgrad",
    "yolov3_loss": "ObjectnessMask GTMatchMask",
}


@dataclass
class Op:
    """An operator of Paddle 2. One without a type only declares its outputs in its block."""

    type: str
    inputs: dict[str, list[Value]]
    outputs: dict[str, list[Value]]
    attrs: dict[str, Any]  # one that the graph computes is a Value, or a tuple of them
    block: list[Op] | None = None

    @property
    def reads(self) -> list[Value]:
        found = [*self.inputs.values(), *(v if type(v) is tuple else [v] for v in self.attrs.values())]
        return [value for values in found for value in values if isinstance(value, Value)]

    @property
    def writes(self) -> list[Value]:
        return [value for values in self.outputs.values() for value in values]


class Writer(Translator):
    """Each of its Values is a variable."""

    suffix, without_a_rule = ".pdmodel", "Paddle 2 has no such operator"

    def __init__(self, program: Program, rules: Mapping[str, Rule]) -> None:
        super().__init__(program, rules)
        self.ops: list[Op] = []
        self.made_by: dict[int, Op] = {}
        self.stored = set(program.tensors.values())
        self.fixed = set(self.stored)  # and what is computed from nothing else
        self.convolved: set[int] = set()  # what oneDNN may still hold in the layout of a convolution
        self.arrays: set[int] = set()
        self.unset: set[int] = set()
        # A copy that gives some rows the LoD of another variable: those rows, and that variable.
        self.with_lod: dict[int, tuple[Value, Value]] = {}
        self.ragged = {slot for slot, is_sure in program.ragged.items() if is_sure}
        self.current = Step("", {}, ())  # the program's step that is being written
        self.may_overwrite = False  # whether that is the last to read its first argument, and owns it
        self.has_blocks = any(step.blocks for step in program.body.steps)

    def block(self, block: Block) -> list[Any]:
        """Writes its steps, and gives its outputs."""
        last = {slot: step for step in block.steps for slot in slots_read(step)}
        # The arrays that no other slot shares, and that nothing outside the block reads.
        own = {*block.inputs, *(step.results[0] for step in block.steps if step.operator in _MAKING_ARRAYS)}
        own -= {slot for step in block.steps if step.operator == "alias" for slot in slots_read(step)}
        own -= set(block.outputs)
        for step in block.steps:
            first = first_slot(step)
            self.current, self.may_overwrite = step, first in own and last[first] is step
            self.translate(step)
        return [self.without_lod(self.held(slot)) for slot in block.outputs]

    def is_unset(self, value: Any) -> bool:
        return isinstance(value, Value) and value.slot in self.unset

    def without_lod(self, value: Any) -> Any:
        return self.with_lod[value.slot][0] if getattr(value, "slot", None) in self.with_lod else value

    def old(self, kind: str, /, *inputs: Any, **attributes: Any) -> Any:
        """Writes an operator of Paddle 2, if hubdesc would read it back. `count=` is for lists of outputs.

        The inputs and the results are in the order of the rule that reads it, which also says where an
        attribute goes that the graph computes. The results have no types until a step's rule returns them.
        """
        rule, op, count = RULES[kind], Op(kind, {}, {}, {}), attributes.pop("count", 0)
        require(not any(inputs[len(rule.inputs) :]), "with an optional tensor")
        maker = self.made_by.get(inputs[0].slot) if kind in _ACTIVATIONS else None
        if maker and maker.type in _FUSING and inputs[0].type.dtype != "float32":
            inputs = self.copy(inputs[0]), *inputs[1:]
        for slot, given in zip(rule.inputs, inputs, strict=False):
            require(slot.many == isinstance(given, list | tuple) or not given, "with a list that is computed")
            for value in given if slot.many and given else filter(None, [given]):
                rows, source = self.with_lod.get(value.slot, (value, value))
                self.ragged.update([source.slot] if slot.needs_lod else [])
                op.inputs.setdefault(slot.name, []).append(value if source.slot in self.ragged else rows)
        for name, given in attributes.items():
            self._set(op, name, tuple(given) if isinstance(given, list) else given, rule.attributes.get(name))
        op.outputs = {slot.name: self.fresh(count if slot.many else 1) for slot in rule.outputs}
        require(not (objections := list(rule.objections(_as_read(op)))), ", ".join(objections))
        results = [op.outputs[slot.name] if slot.many else op.outputs[slot.name][0] for slot in rule.outputs]
        op.outputs = {name: self.fresh(1) for name in _BY_PRODUCTS.get(kind, "").split()} | op.outputs
        if all(value.slot in self.fixed for value in op.reads):
            self.fixed.update(value.slot for value in op.writes)
        if "conv" in kind or (kind not in _REARRANGING and any(v.slot in self.convolved for v in op.reads)):
            self.convolved.update(value.slot for value in op.writes)
        self.made_by |= {value.slot: op for value in op.writes}
        self.ops.append(op)
        return results[0] if len(results) == 1 else tuple(results)

    def _set(self, op: Op, name: str, given: Any, attribute: Attribute | None) -> None:
        is_computed = Value in map(type, given if isinstance(given, tuple) else [given])
        if not is_computed or attribute is None:
            if attribute and type(attribute.default) is float:
                given = float(given)
            elif attribute and type(given) is float and given.is_integer() and not attribute.accepts(given):
                given = int(given)
            op.attrs[name] = given
            return
        require(attribute.slots is not None, f"with a tensor as its {name}")
        # Paddle ignores these inputs of a reduction.
        slots = () if op.type.startswith("reduce_") else attribute.slots or ()
        whole, items = (next((slot.name for slot in slots if slot.many == m), "") for m in (False, True))
        if attribute.is_list and (isinstance(given, tuple) or (items and not whole)):
            listed = given if isinstance(given, tuple) else tuple(self.items(given))
            values = self._integers(listed, is_bound=name in ("starts", "ends"))
            if items:
                op.inputs[items] = values
                op.attrs[name] = tuple(n if type(n) is int else -1 for n in listed)
                return
            given = self.concat([self.reshape(v, [1]) for v in values], 0) if whole else tuple(values)
        elif not given.is_float and name != "value":
            (given,) = self._integers([given], is_bound=name in ("starts", "ends"))
            if attribute.is_list and given.type.shape == ():  # OpenVINO takes only a vector for a list
                given = self.reshape(given, [1])
        if whole:
            op.inputs[whole] = [given]
            op.attrs[name] = () if attribute.is_list else attribute.default
        else:
            op.attrs[name] = given

    def _integers(self, items: Sequence[Any], is_bound: bool) -> list[Value]:
        """In int32, which some kernels assume. The bound of a slice may lie far beyond that."""
        items = [self.narrow(item) if isinstance(item, Value) else item for item in items]
        is_wide = is_bound and any(isinstance(item, Value) and item.dtype == "int64" for item in items)
        dtype = "int64" if is_wide else "int32"
        return [
            item.astype(dtype) if isinstance(item, Value) else self.full([1], item, dtype) for item in items
        ]

    def narrow(self, value: Value) -> Value:
        """The int32 that it is a cast of, such as a shape, or else itself."""
        op = self.made_by.get(value.slot)
        is_widened = op and op.attrs == {"in_dtype": CODES["int32"], "out_dtype": CODES["int64"]}
        return op.inputs["X"][0] if op and is_widened else value

    def fresh(self, count: int) -> list[Value]:
        return [self.value(Type()) for _ in range(count)]

    def copy(self, source: Any, target: Value | None = None) -> Value:
        require(isinstance(source, Value), "with a list of tensors that is no array")
        target = target or self.value(source.type)
        if source.slot not in self.unset and source.slot != target.slot:
            self.ops.append(Op("assign", {"X": [source]}, {"Out": [target]}, {}))
        self.arrays.update([target.slot] if source.slot in self.arrays else [])
        return target

    @contextmanager
    def inner_ops(self) -> Iterator[list[Op]]:
        outer, self.ops = self.ops, []
        try:
            yield self.ops
        finally:
            self.ops = outer


def _as_read(op: Op) -> Operator:
    def named(slots: Mapping[str, list[Value]]) -> dict[str, tuple[str, ...]]:
        return {name: ("",) * len(values) for name, values in slots.items()}

    def read(item: Any) -> Any:
        items = item if isinstance(item, tuple) else (item,)
        return Computed(("",) * len(items)) if Value in map(type, items) else item

    attrs = {name: read(item) for name, item in op.attrs.items()}
    return Operator(op.type, named(op.inputs), named(op.outputs), attrs, RELEASE)
