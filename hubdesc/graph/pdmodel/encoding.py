"""Operators and their variables as the bytes of a .pdmodel."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from hubdesc.graph.building import Value
from hubdesc.graph.pdmodel.writer import CODES, RELEASE, Op, Writer
from hubdesc.wire import fluid_pb2

_TENSOR, _FEEDS, _FETCHES, _SCOPES, _ARRAY = 7, 9, 10, 11, 13
_TYPES = "i f s ints floats strings b bools block_idx l blocks_idx longs float64s var_name vars_name".split()  # noqa: SIM905
_FIELDS = {bool: "b", int: "i", float: "f", str: "s", tuple: "ints", Value: "var_name"}
# The attributes that have 64 bits, by operator. OpenVINO and Paddle's passes convert nothing.
_WIDE = {
    **dict.fromkeys(("arg_max", "arg_min"), "axis"),
    **dict.fromkeys(("fft_c2c", "fft_c2r", "fft_r2c"), "axes last_dim_size"),
    **dict.fromkeys(("fill_constant", "gaussian_random", "randint", "uniform_random"), "shape"),
    **dict.fromkeys(("graph_send_recv", "graph_send_ue_recv"), "out_size"),
    **dict.fromkeys(("reduce_all", "reduce_any"), "dim"),
    "assign_value": "int64_values",
    "eye": "num_rows num_columns",
    "fill_diagonal_tensor": "offset",
    "histogram": "bins",
    "lookup_table_v2": "padding_idx",
    "nll_loss": "ignore_index",
    "roll": "shifts axis",
    "set_value": "axes starts ends steps decrease_axes none_axes shape",
}
_IN_PLACE = ("MeanOut", "VarianceOut")  # a norm names its statistics as outputs, and leaves them alone
_WIDER = {"i": "l", "ints": "longs"}
_LISTS_OF_FLOATS = frozenset(
    {"anchor_sizes", "aspect_ratios", "fp32_values", "max_sizes", "min_sizes", "scale"}
    | {"stride", "variance", "variances"}
)


def live(ops: list[Op], needed: set[int]) -> list[Op]:
    """Those that lead to the variables in `needed`, to which it adds what they read."""
    kept = []
    for op in reversed(ops):
        writes = [
            value.slot for name, values in op.outputs.items() if name not in _IN_PLACE for value in values
        ]
        if op.type in ("feed", "fetch") or not needed.isdisjoint(writes):
            if op.block is not None:
                needed.update(writes)
                op.block = live(op.block, needed)
            needed.update(value.slot for value in op.reads)
            kept.append(op)
    return kept[::-1]


class Encoder:
    """`names` has those of the inputs, the outputs and the weights. Other variables take none in `taken`."""

    def __init__(self, g: Writer, names: Mapping[int, str], taken: Collection[str]) -> None:
        self._g, self._names, self._taken = g, dict(names), {*taken, *names.values(), "feed", "fetch"}
        self._program = fluid_pb2.ProgramDesc()
        self._homes: dict[int, int] = {}  # the block that declares each variable
        self._needed: set[int] = set()

    def encoded(self, ops: list[Op]) -> bytes:
        ops = live(ops, self._needed)
        block = self._program.blocks.add(idx=0, parent_idx=-1)
        for name, kind in (("feed", _FEEDS), ("fetch", _FETCHES)):
            block.vars.add(name=name, persistable=True).type.type = kind
        for slot in self.weights():
            self._name(Value(self._g, slot), block, "a weight")
        self._fill(block, ops)
        version = fluid_pb2.Writer(version=fluid_pb2.Version(version=RELEASE))
        return self._program.SerializeToString(deterministic=True) + version.SerializeToString()

    def weights(self) -> list[int]:
        """Those that the operators read, in the order of a .pdiparams."""
        return sorted(self._g.stored & self._needed, key=self._names.__getitem__)

    def _fill(self, block: fluid_pb2.BlockDesc, ops: list[Op]) -> list[Value]:
        """Gives the variables of other blocks that the operators read."""
        outer: dict[int, Value] = {}
        for op in ops:
            for value in (*op.writes, *op.reads):
                self._name(value, block, op.type or "list")
            if op.type:
                self._add(block, op)
            outer |= {value.slot: value for value in op.reads if self._homes[value.slot] != block.idx}
        return list(outer.values())

    def _add(self, block: fluid_pb2.BlockDesc, op: Op) -> None:
        written = block.ops.add(type=op.type)
        if op.type in ("feed", "fetch"):
            slots, parameter = (written.inputs, "X") if op.type == "feed" else (written.outputs, "Out")
            slots.add(parameter=parameter, arguments=[op.type])
        if op.block is not None:
            inner = self._program.blocks.add(idx=len(self._program.blocks), parent_idx=block.idx)
            read, scopes = ("X", "StepScopes") if op.type == "while" else ("Input", "Scope")
            op.inputs[read] = list(
                {v.slot: v for v in op.inputs[read] + self._fill(inner, op.block)}.values()
            )
            block.vars.add(name=(name := self._new_name("scope"))).type.type = _SCOPES
            written.outputs.add(parameter=scopes, arguments=[name])
            written.attrs.add(name="sub_block", type=_TYPES.index("block_idx"), block_idx=inner.idx)
        for slots, given in ((written.inputs, op.inputs), (written.outputs, op.outputs)):
            for parameter, values in given.items():
                slots.add(parameter=parameter, arguments=[self._names[value.slot] for value in values])
        for name, value in op.attrs.items():
            try:
                field, value = self._field(op.type, name, value)
                written.attrs.add(name=name, type=_TYPES.index(field), **{field: value})
            except ValueError:
                self._g.refusals.add(f"{op.type}: its {name} is out of range")

    def _field(self, operator: str, name: str, value: Any) -> tuple[str, Any]:
        field = _FIELDS[type(value)]
        if field == "var_name":
            return field, self._names[value.slot]
        if field == "ints" and Value in map(type, value):
            return "vars_name", [self._names[each.slot] for each in value]
        field = "floats" if field == "ints" and name in _LISTS_OF_FLOATS else field
        return _WIDER[field] if name in _WIDE.get(operator, "").split() else field, value

    def _new_name(self, kind: str) -> str:
        name = f"{kind}.tmp_{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _name(self, value: Value, block: fluid_pb2.BlockDesc, operator: str) -> None:
        """Declares a variable where it first appears."""
        g, slot, (shape, dtype) = self._g, value.slot, value.type
        if slot in self._homes:
            return
        self._homes[slot] = block.idx
        if slot not in self._names:
            self._names[slot] = self._new_name(operator)
        # The format cannot say that it does not know, and a reader would believe what it says instead.
        if slot in self._needed and slot not in g.arrays and (shape is None or dtype not in CODES):
            g.refusals.add(f"{operator}: the rank or the dtype of its result is not known to Paddle 2")
        declared = block.vars.add(name=self._names[slot], persistable=slot in g.stored).type
        declared.type = _ARRAY if slot in g.arrays else _TENSOR
        tensor = declared.tensor_array if slot in g.arrays else declared.lod_tensor
        tensor.lod_level = int(slot in g.ragged)
        tensor.tensor.data_type = CODES.get(dtype or "", CODES["float32"])
        tensor.tensor.dims.extend(shape or ())
