"""The pieces of graph.json, written and read with their types checked."""

from __future__ import annotations

import json
import math
from typing import Any, TypeVar

from hubdesc.errors import DecodeError
from hubdesc.programs.pir.program import Argument, Slot

PART = "graph.json"

_NON_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
_T = TypeVar("_T")


def compact(fields: Any) -> str:
    return json.dumps(fields, separators=(",", ":"), allow_nan=False)


def parsed(data: bytes, where: str) -> Any:
    try:
        return json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise malformed(where, f"is not JSON ({error})") from error


def malformed(where: str, problem: str) -> DecodeError:
    return DecodeError(f"{where} {problem}", file=PART, hint="Save the module again from its model.")


def typed(value: object, expected: type[_T], where: str) -> _T:
    if type(value) is not expected:
        raise malformed(where, f"must be of type {expected.__name__}, not {type(value).__name__}")
    return value


def exact_fields(value: object, names: tuple[str, ...], where: str) -> list[Any]:
    found = typed(value, dict, where)
    if set(found) != set(names):
        raise malformed(where, f"must have the fields {sorted(names)}, not {sorted(found)}")
    return [found[name] for name in names]


def argument_field(argument: Argument) -> Any:
    if isinstance(argument, Slot):
        return {"slot": argument.index}
    if isinstance(argument, tuple):
        return list(map(argument_field, argument))
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"float": repr(float(argument))}
    return argument


def read_argument(value: Any, where: str, in_list: bool = False) -> Argument:
    if isinstance(value, list) and not in_list:
        return tuple(read_argument(item, where, in_list=True) for item in value)
    if isinstance(value, dict) and list(value) == ["slot"]:
        return Slot(typed(value["slot"], int, where))
    if isinstance(value, dict) and list(value) == ["float"] and str(value["float"]) in _NON_FINITE:
        return _NON_FINITE[value["float"]]
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise malformed(where, "does not fit in 64 bits")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise malformed(where, "is not a literal, a slot or a flat list of them")
