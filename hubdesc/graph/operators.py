"""The operators that a graph may use. Nothing outside their table is ever called.

Each computes tensors from tensors. Left out on purpose: whatever touches files, other processes or Python,
and the operators that address memory by raw strides.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from types import MappingProxyType, NoneType
from typing import NamedTuple

from hubdesc.graph import operator_table as table
from hubdesc.graph.program import Argument, Slot

DTYPES = frozenset(
    {"bool", "uint8", "int8", "int16", "int32", "int64"}
    | {"float16", "bfloat16", "float32", "float64", "complex64", "complex128"}
)


class Kind(enum.Enum):
    """What an argument takes. Paddle aborts the process on some wrong types, so a reader checks each."""

    TENSOR = ""
    OPTIONAL_TENSOR = "opt"
    TENSORS = "list"
    OPTIONAL_TENSORS = "optlist"
    BOOL = "bool"
    INT = "int"
    FLOAT = "float"
    TEXT = "str"
    INTS = "ints"
    FLOATS = "floats"
    NUMBER_OR_TENSOR = "scalar"
    INTS_OR_TENSORS = "sizes"
    DTYPE = "dtype"


class Operator(NamedTuple):
    arguments: Mapping[str, Kind]
    results: int

    def misfit(self, arguments: Mapping[str, Argument]) -> str | None:
        """What is wrong with a step's arguments, if anything."""
        if arguments.keys() != self.arguments.keys():
            return f"must have the fields {sorted(self.arguments)}, not {sorted(arguments)}"
        for name, kind in self.arguments.items():
            if not is_of_kind(arguments[name], kind):
                return f"has a wrong {name!r}: expected {kind.name.lower().replace('_', ' ')}"
        return None


def _read(*tables: str) -> Mapping[str, Operator]:
    operators: dict[str, Operator] = {}
    for names, listed, results in re.findall(r"([^()]+)\(([^)]*)\)(\s+\d+)?", "".join(tables)):
        arguments = {name: Kind(kind) for name, kind in re.findall(r"(\w+):?(\w*)", listed)}
        operators |= dict.fromkeys(names.split(), Operator(arguments, int(results or 1)))
    return MappingProxyType(operators)


STRUCTURAL = _read(table.STRUCTURAL)
OF_PADDLE_1 = _read(table.OF_PADDLE_1)  # Paddle 3's namesakes keep their lengths inside a tensor
OPERATORS = _read(
    table.GENERAL,
    table.DETECTION,
    table.QUANTIZATION,
    table.OF_PADDLE_1,
    table.OLD_CONVENTIONS,
    table.STRUCTURAL,
)

# They make a discrete choice, so nothing before them needs to record a gradient.
WITHOUT_GRADIENT = frozenset(
    {
        "all",
        "any",
        "argmax",
        "argmin",
        "crf_decoding",
        "gather_tree",
        "generate_proposals",
        "isfinite",
        "isinf",
    }
    | {"generate_proposals_v1", "isnan", "matrix_nms", "multiclass_nms3", "nms", "nonzero", "viterbi_decode"}
)

# They raise, update statistics or advance the random generator, so they run even if nothing reads them.
WITH_EFFECTS = frozenset(
    {"assert", "batch_norm", "bernoulli", "binomial", "dropout", "exponential_", "gaussian", "gumbel_softmax"}
    | {"multinomial", "poisson", "randint", "randperm", "rnn", "rrelu", "truncated_gaussian_random"}
    | {"uniform", "dirichlet", "gaussian_inplace", "standard_gamma", "uniform_inplace"}
    | {"uniform_random_batch_size_like"}
)


# The types of an argument that is no list, and of the items of one that is. A slot may hold a list.
_ALLOWED: Mapping[Kind, tuple[set[type], set[type]]] = {
    Kind.TENSOR: ({Slot}, set()),
    Kind.OPTIONAL_TENSOR: ({Slot, NoneType}, set()),
    Kind.TENSORS: ({Slot}, {Slot}),
    Kind.OPTIONAL_TENSORS: ({Slot, NoneType}, {Slot}),
    Kind.BOOL: ({bool}, set()),
    Kind.INT: ({int}, set()),
    Kind.FLOAT: ({float}, set()),
    Kind.TEXT: ({str}, set()),
    Kind.INTS: (set(), {int}),
    Kind.FLOATS: (set(), {bool, int, float}),
    Kind.NUMBER_OR_TENSOR: ({bool, int, float, Slot}, set()),
    Kind.INTS_OR_TENSORS: ({Slot}, {int, Slot}),
}


def is_of_kind(argument: object, kind: Kind) -> bool:
    if kind is Kind.DTYPE:
        return argument is None or (isinstance(argument, str) and argument in DTYPES)
    single, in_list = _ALLOWED[kind]
    if isinstance(argument, tuple):
        return bool(in_list) and set(map(type, argument)) <= in_list
    return type(argument) in single
