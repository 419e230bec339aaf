"""Where the operations of Paddle 3.0 to 3.3 differ from the operators that they are stored as."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from hubdesc.graph.operators import OPERATORS
from hubdesc.graph.pir.source import Operation, Value

# They bring values in or hand them out, and the caller of lowering says which those are.
BOUNDARIES = frozenset(
    {"builtin.parameter", "builtin.shadow_output", "builtin.set_persistable_value", "cf.yield"}
    | {"pd_op.data", "pd_op.feed", "pd_op.set_persistable_value"}
)

_RENAMED = {
    "builtin.slice": "slice_array_dense",
    "builtin.split": "unpack",
    "pd_op.assign_out_": "assign",
    "pd_op.memcpy": "assign",  # a graph runs on one device
    "pd_op.share_data": "detach",
    "pd_op.share_data_": "detach",
}
# For each result that is an overwritten operand, that operand. Otherwise a trailing _ means the first.
_WRITES: Mapping[str, Mapping[int, int]] = {
    "pd_op.assign_out_": {0: 1},
    "pd_op.assign_array_": {0: 0},
    "pd_op.array_pop": {0: 0},
    "pd_op.batch_norm_": {},  # updates its statistics itself, in eager mode too
    "pd_op.share_data_": {},
}
_BOOKKEEPING = frozenset(
    {"op_callstack", "struct_name", "stop_gradient", "persistable", "place", "fwd_recompute_id", "origin_id"}
)
# Paddle declares some of their results with another dtype or rank than its kernel gives them.
MISDECLARED = frozenset(
    {"equal_all", "generate_proposals", "unique", "unique_consecutive", "viterbi_decode"}
    | {"affine_grid", "expm1", "log", "log10", "log1p", "log2"}
)
_NOT_STORED = {"assert": "summarize", "create_array": "dtype", "unique": "is_sorted"}
# What an attribute is in a release that does not have it yet.
_ADDED: Mapping[str, Mapping[str, Any]] = {
    "repeat_interleave": {"output_size": -1},
    "repeat_interleave_with_tensor_index": {"output_size": -1},
}


def stored_name(operation: Operation) -> str:
    """Writes in place are stored as the operator that returns a new tensor, where there is one."""
    if operation.name in _RENAMED:
        return _RENAMED[operation.name]
    name = operation.name.removeprefix("pd_op.")
    return name.removesuffix("_") if name not in OPERATORS and name.removesuffix("_") in OPERATORS else name


def named_parts(operation: Operation, operator: str) -> tuple[dict[str, Value | None], dict[str, Any]] | None:
    """The operands and the attributes by name. The operands are the arguments that are no attributes."""
    names, operands = list(OPERATORS[operator].arguments), operation.operands
    attributes = {name: item for name, item in operation.attributes.items() if name not in _BOOKKEEPING}
    attributes.pop(_NOT_STORED.get(operator, ""), None)
    attributes = {**_ADDED.get(operator, {}), **attributes}
    if operation.name == "builtin.slice":
        attributes = {"starts": (attributes.get("index"),)}
    elif operator in ("array_pop", "assert", "assign", "assign_array", "detach", "unpack"):
        operands, attributes = operands[:1], {n: attributes[n] for n in names if n in attributes}
    fed = [name for name in names if name not in attributes]
    if len(fed) != len(operands) or len(fed) + len(attributes) != len(names):
        return None
    return dict(zip(fed, operands, strict=True)), attributes


def writes(operation: Operation) -> Iterator[tuple[Value, Value]]:
    """Each result that is an operand overwritten, with that operand."""
    pairs = _WRITES.get(operation.name, {0: 0} if operation.name.endswith("_") else {})
    results, operands = dict(enumerate(operation.results)), dict(enumerate(operation.operands))
    for result, operand in pairs.items():
        if result in results and (written := operands.get(operand)) is not None:
            yield results[result], written
