"""What changed between two descriptors."""

from __future__ import annotations

import dataclasses
import reprlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec, Signature, TensorSpec, VarSpec
from hubdesc.errors import UsageError, printable
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.sameness import same


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print an int of thousands of digits.
        return super().repr_int(x, level) if x.bit_length() < 2048 else "a large int"

    def repr_ndarray(self, array: Any, level: int) -> str:
        # NumPy prints every item of a field, or of many short axes: billions, from a few bytes.
        if array.size <= self.maxlist and not array.dtype.names:
            return self.repr_instance(array, level)
        return f"<{array.dtype.name} array {list(array.shape)}>"

    repr_void = repr_ndarray


class _Words(str):
    """Shown without quotes."""

    __repr__ = str.__str__


_FIELDS = {cls: [each.name for each in dataclasses.fields(cls)] for cls in (ParamSpec, VarSpec, Signature)}
_NOT_RECORDED = _Words("not recorded")
_BRIEF = _Brief()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlist = _BRIEF.maxtuple = _BRIEF.maxdict = _BRIEF.maxset = 12
_ROOMY = _Brief()
_ROOMY.maxstring = _ROOMY.maxother = _ROOMY.maxlong = 10_000
_ROOMY.maxlist = _ROOMY.maxtuple = _ROOMY.maxdict = _ROOMY.maxset = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """One change that `diff` found, from the value `old` to the value `new`.

    `section` is a field of `ModuleDesc`, `name` is an entry of that field, and `field` is a part of the
    entry.
    """

    kind: Literal["added", "removed", "changed", "reordered"]
    section: str
    name: Any = None
    field: str | None = None
    old: Any = None
    new: Any = None

    def __str__(self) -> str:
        name = "" if self.name is None else f" {self.name if type(self.name) is str else spell(self.name)}"
        return printable(f"{self.section}{name}: {spell_change(self)}")


def spell_change(change: Difference) -> str:
    if change.kind == "changed":
        old, new = spell(change.old), spell(change.new)
        words = f"{old} -> {new}" if old != new else f"changed within {new}"
    elif change.kind == "reordered":
        words = "the order changed"
    else:
        words = f"{change.kind} {spell(change.new if change.kind == 'added' else change.old)}"
    return f"{change.field} {words}" if change.field else words


def diff(a: ModuleDesc, b: ModuleDesc) -> list[Difference]:
    """Return the changes from descriptor `a` to descriptor `b`. The list is empty exactly when `a == b`."""
    if not isinstance(a, ModuleDesc) or not isinstance(b, ModuleDesc):
        raise UsageError("diff takes two ModuleDescs", hint="Pass module.desc, or hubdesc.describe(model).")
    changes: list[Difference] = []
    for section in (field.name for field in dataclasses.fields(a)):
        old, new = getattr(a, section), getattr(b, section)
        if isinstance(old, Mapping):
            changes += diff_tables(section, old, new)
        elif type(old) is type(new) is ObjectSpec and old.name == new.name:
            changes += diff_tables(section, old.fields, new.fields)
        elif not same(old, new):
            changes.append(Difference(kind="changed", section=section, old=old, new=new))
    return changes


def diff_tables(section: str, old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Iterator[Difference]:
    new_keys = {key: key for key in new}
    if section == "extra_info":  # 1, 1.0 and True are one key to Python
        new_keys = {key: key for key in old if key in new_keys and same(key, new_keys[key])}
    kept = []
    by_pair: dict[tuple[object, object], list[tuple[str | None, Any, Any]]] = {}
    are_specs = section in ("params", "variables")  # many are equal, and those compare alike
    for name, before in old.items():
        if name not in new_keys:
            yield Difference(kind="removed", section=section, name=name, old=before)
            continue
        kept.append(name)
        after = new[name]
        pair = (before, after) if are_specs else (id(before), id(after))
        if (parts := by_pair.get(pair)) is None:
            parts = by_pair[pair] = _changed_parts(before, after)
        for field, was, now in parts:
            yield Difference(kind="changed", section=section, name=name, field=field, old=was, new=now)
    common = set(kept)
    for name, after in new.items():
        if name not in common:
            yield Difference(kind="added", section=section, name=name, new=after)
    if kept != [name for name in new if name in common]:
        yield Difference(kind="reordered", section=section)


def _changed_parts(before: Any, after: Any) -> list[tuple[str | None, Any, Any]]:
    if type(before) is type(after) and type(before) in _FIELDS:
        if before == after:
            return []
        parts = ((name, getattr(before, name), getattr(after, name)) for name in _FIELDS[type(before)])
        changed = [part for part in parts if not same(part[1], part[2])]
        if type(before) is not ParamSpec or before.unrecorded == after.unrecorded:
            return list(changed)
        one_sided = before.unrecorded ^ after.unrecorded
        others = [part for part in changed if part[0] != "unrecorded" and part[0] not in one_sided]
        return [*others, *_recorded_by_one(before, after, one_sided)]
    return [] if same(before, after) else [(None, before, after)]


def _recorded_by_one(a: ParamSpec, b: ParamSpec, names: Collection[str]) -> list[tuple[str, Any, Any]]:
    """What is not recorded has no value to show. Against a file of weights alone, one line says it all."""
    if len(names) > len(ATTRIBUTES) // 2:
        words = _NOT_RECORDED, _Words("recorded")
        return [("attributes", *(words if len(a.unrecorded) > len(b.unrecorded) else words[::-1]))]
    return [
        (name, _NOT_RECORDED, getattr(b, name))
        if name in a.unrecorded
        else (name, getattr(a, name), _NOT_RECORDED)
        for name in sorted(names)
    ]


def spell(value: Any, is_roomy: bool = False) -> str:
    """A value in a line or less, or if roomy in a page or so, with floats at full precision."""
    if isinstance(value, ObjectSpec):
        lone = len(value.fields) == 1
        fields = (spell(item) if lone else f"{key}={spell(item)}" for key, item in value.fields.items())
        return f"{value.name}({', '.join(fields)})"
    if isinstance(value, TensorSpec):
        return f"{value.alias or value.name}: {value.dtype} {list(value.shape)}"
    if isinstance(value, Signature):
        return f"{spell(value.inputs)} -> {spell(value.outputs)}"
    if isinstance(value, ParamSpec | VarSpec):
        return "a variable" if value.shape is None else f"{value.dtype} {list(value.shape)}"
    if type(value) is tuple and value and all(isinstance(item, TensorSpec) for item in value):
        return f"({', '.join(map(spell, value))})"
    return (_ROOMY if is_roomy else _BRIEF).repr(dict(value) if isinstance(value, Mapping) else value)
