"""What objects and functions hold, found without running their code."""

from __future__ import annotations

import dis
import functools
import inspect
import types
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

_GENERIC_ALIAS = "__orig_class__"  # typing leaves it on the result of Box[int]()
_HASH_CACHE = "_attrs_cached_hash"
_WRAPPERS = (
    *(functools.partial, staticmethod, classmethod, property),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType),
)
_WRAPPED = ("__self__", "__func__", "fget", "func", "args", "keywords")
_EDITS = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
_EDITORS = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "move_to_end"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate", "fill"),
}


def attributes_of(obj: Any) -> dict[str, Any]:
    """Those that it holds itself, in its __dict__ or in slots."""
    found = dict(table_of(obj))
    return found | in_slots(obj) if _may_have_slots(type(obj)) else found


def table_of(obj: Any) -> dict[str, Any]:
    """The object's own __dict__, or an empty dict."""
    try:
        table = object.__getattribute__(obj, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return table if isinstance(table, dict) else {}


def in_slots(obj: Any) -> dict[str, Any]:
    found = {}
    for name, slot in _slots_of(type(obj)).items():
        try:
            found[name] = slot.__get__(obj)
        except AttributeError:  # it was never set
            continue
    return found


def _may_have_slots(cls: type) -> bool:
    return hasattr(cls, "__slots__") or issubclass(cls, defaultdict)


def _slots_of(cls: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base) or base is defaultdict
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    }


def stored_attributes(obj: Any) -> dict[str, Any]:
    """Those that are part of its value: no caches."""
    if str(type(obj).__module__).startswith("hubdesc."):  # beside their fields, ours hold only caches
        return {}
    found = attributes_of(obj)
    found.pop(_GENERIC_ALIAS, None)
    if _HASH_CACHE in found:
        found[_HASH_CACHE] = None
    return found


def set_attributes(obj: Any, attributes: Mapping[str, Any], keeping: Collection[str] = ()) -> None:
    """Replace all but those in `keeping`. No setter runs, since a file chooses the names."""
    slots = _slots_of(type(obj))
    if clashes := [name for name in attributes if name in keeping]:
        raise ValueError(f"{clashes[0]!r} is a field, and is stored among the other attributes")
    for name in stored_attributes(obj).keys() - {*attributes, *keeping, *slots}:
        del vars(obj)[name]
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(obj, value)
        else:
            vars(obj)[name] = value


def compiled_base(cls: type) -> type | None:
    """A base that is written in C, such as set or BytesIO, keeps state where no attribute shows it."""
    makers = ((base, vars(base).get("__new__")) for base in cls.__mro__[:-1])
    return next((base for base, maker in makers if getattr(maker, "__self__", None) is base), None)


def wrapped_by(value: Any) -> dict[str, Any]:
    """The parts of a method, a partial, a property or their like. Anything else has none."""
    if not issubclass(type(value), _WRAPPERS):
        return {}
    return {name: getattr(value, name) for name in _WRAPPED if hasattr(value, name)}


def closure_of(function: types.FunctionType) -> Iterator[tuple[str, types.CellType, Any]]:
    """The name, the cell and the value of each variable that it takes from an outer function."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell, cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def assigned_by(classes: Collection[type], *methods: str) -> set[str]:
    """The attributes that these methods of the classes, and those that they name, may assign."""
    assigned = set()
    for code in _codes_run_by(classes, methods):
        assigned |= {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}
        if {"setattr", "__setattr__"} & {*code.co_names}:
            assigned |= {text for text in code.co_consts if type(text) is str and text.isidentifier()}
    return assigned


def edited_by(classes: Collection[type], *methods: str) -> set[str]:
    """Those whose containers they may edit: named in a line that edits one, or put into a variable."""
    edited = set()
    for code in _codes_run_by(classes, methods):
        lines: list[list[dis.Instruction]] = [[]]
        for step in dis.get_instructions(code):
            lines += [[]] if step.starts_line else []
            lines[-1].append(step)
        editing = [line for line in lines if any(map(_is_an_edit, line))]
        lending = [line[-2:] for line in lines if editing and line and line[-1].opname == "STORE_FAST"]
        edited |= {step.argval for line in editing + lending for step in line if step.opname == "LOAD_ATTR"}
    return edited


def _is_an_edit(step: dis.Instruction) -> bool:
    return step.opname in _EDITS or (step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _EDITORS)


def _codes_run_by(classes: Collection[type], methods: Collection[str]) -> Iterator[types.CodeType]:
    names = list(methods)
    for name in names:
        members = (vars(cls).get(name) for cls in classes)
        functions = (each.fget if type(each) is property else each for each in members)
        codes = [written_code(inspect.unwrap(each)) for each in functions if type(each) is types.FunctionType]
        for code in filter(None, codes):
            yield code
            codes += [inner for inner in code.co_consts if type(inner) is types.CodeType]
            names += {*code.co_names} - {*names, "__init__"}


def written_code(function: Any) -> types.CodeType | None:
    """The code of a function, unless `dataclasses` generated it."""
    if type(function) is not types.FunctionType:
        return None
    code = function.__code__
    return None if (code.co_filename, code.co_name) == ("<string>", "__init__") else code


def names_in(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that the code and its inner functions name."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)
