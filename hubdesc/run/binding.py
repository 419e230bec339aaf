"""The arguments of a call, as the list of tensors that a signature takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import UsageError, bullets, suggest, warn
from hubdesc.graph.program import Slot, Structure, leaves
from hubdesc.model.tensors import dtype_name, to_tensor
from hubdesc.ragged import Ragged
from hubdesc.run.kernels.common import Tensor

Takes = Mapping[str, Structure] | None  # by argument; None where each is one tensor
_ABSENT = object()


def label(spec: TensorSpec) -> str:
    return spec.alias or spec.name


def argument_labels(specs: Sequence[TensorSpec], takes: Takes) -> list[str]:
    if takes is None:
        return list(map(label, specs))
    return [label(specs[item.index]) if isinstance(item, Slot) else name for name, item in takes.items()]


def bind(
    signature: str, specs: Sequence[TensorSpec], takes: Takes, inputs: Sequence[Any], named: Mapping[str, Any]
) -> Sequence[Any]:
    """A constant may be left out. A tensor inside a list or a dict may also be given by its own name."""
    if takes is None and not named and len(inputs) == len(specs):
        return inputs
    labels = argument_labels(specs, takes)
    structures = list(map(Slot, range(len(specs))) if takes is None else takes.values())
    known: dict[str, Structure] = {spec.name: Slot(i) for i, spec in enumerate(specs)}
    known |= {label(spec): Slot(i) for i, spec in enumerate(specs)} | dict(takes or {})
    problems = [f"{len(inputs)} inputs were given by position"] if len(inputs) > len(labels) else []
    unknown = [name for name in named if name not in known]
    problems += [f"it has no input {name!r}" for name in unknown]
    problems += [f"{name!r} was given twice" for name in labels[: len(inputs)] if name in named]
    given = [*zip(labels, structures, inputs, strict=False)]
    given += [(name, known[name], value) for name, value in named.items() if name in known]
    found: dict[int, Any] = {}
    for name, structure, value in given:
        problems += _unpack(name, structure, value, found)
    problems += [f"{label(spec)!r} is missing" for i, spec in enumerate(specs) if i not in found]
    if problems:
        raise UsageError(
            f"the entry point {signature!r} takes {labels}, but:{bullets(list(dict.fromkeys(problems)))}",
            hint=suggest(unknown[0], known) if unknown else None,
        )
    return [found[i] for i in range(len(specs))]


def _unpack(name: str, structure: Structure, value: Any, found: dict[int, Any]) -> Iterator[str]:
    """Puts the tensors into `found`, and yields what does not fit."""
    if structure is ... or value is _ABSENT:
        return
    if isinstance(structure, Slot):
        if structure.index in found:
            yield f"{name!r} was given twice"
        found[structure.index] = value
    elif isinstance(structure, dict) and isinstance(value, Mapping):
        yield from (f"{name!r} was saved without the key {key!r}" for key in value if key not in structure)
        for key, item in structure.items():
            yield from _unpack(f"{name}.{key}", item, value.get(key, _ABSENT), found)
    elif isinstance(structure, list | tuple) and isinstance(value, list | tuple):
        if len(value) != len(structure):
            yield f"{name!r} must have {len(structure)} items, not {len(value)}"
        for index, (item, each) in enumerate(zip(structure, value, strict=False)):
            yield from _unpack(f"{name}.{index}", item, each, found)
    elif leaves(structure):
        shown = f"a dict with the keys {list(structure)}" if isinstance(structure, dict) else "a list"
        yield f"{name!r} must be {shown}, not {type(value).__name__}"
    elif not _is_same_constant(structure, value):
        shown = repr(value) if isinstance(value, int | float | str | None) else f"a {type(value).__name__}"
        yield f"{name!r} was fixed at {structure!r} when the graph was saved, and cannot be {shown}"


def _is_same_constant(fixed: Structure, value: Any) -> bool:
    plain = value.item() if isinstance(value, np.generic) else value
    return isinstance(plain, int | float | str | None) and (plain == fixed or repr(plain) == repr(fixed))


def checked(signature: str, spec: TensorSpec, value: Any, ragged: bool | None, is_export: bool) -> Any:
    """A Tensor, or a Ragged of one. It must be that if `ragged`, and must not if that is None."""
    what = f"the input {label(spec)!r} of {signature!r}"
    if isinstance(value, Ragged):
        if ragged is None:
            raise UsageError(f"{what} takes a plain tensor, not a Ragged", hint="Pad the sequences.")
        return Ragged(_checked_tensor(what, spec, value.data, is_export), value.lengths)
    if ragged:
        raise UsageError(
            f"{what} is a batch of sequences, and its LoD is missing",
            hint="Pass hubdesc.Ragged(data, lengths).",
        )
    return _checked_tensor(what, spec, value, is_export)


def _checked_tensor(what: str, spec: TensorSpec, value: Any, is_export: bool) -> Tensor:
    is_array = isinstance(value, np.ndarray | np.generic)
    if not is_array and not isinstance(value, paddle.Tensor | paddle.pir.Value):
        raise UsageError(f"{what} must be a Tensor or a NumPy array, not {type(value).__name__}")
    dtype = value.dtype.name if is_array else dtype_name(value.dtype)
    if dtype != spec.dtype:
        raise UsageError(
            f"{what} must have dtype {spec.dtype}, not {dtype}", hint="Convert it with astype()."
        )
    shape = tuple(value.shape)
    if len(shape) != len(spec.shape):
        raise UsageError(
            f"{what} must have rank {len(spec.shape)}, shape {list(spec.shape)}, not rank {len(shape)}, "
            f"shape {list(shape)}"
        )
    # While Paddle traces the layer, a size may be unknown.
    if any(
        size != wanted and -1 not in (size, wanted) for size, wanted in zip(shape, spec.shape, strict=True)
    ):
        if (
            not is_export
        ):  # a traced size may be a constant of the graph. The predictor takes any for an export
            raise UsageError(f"{what} must have shape {list(spec.shape)}, not {list(shape)}")
        message = f"{what} is declared as {list(spec.shape)}; other sizes suit only a network made for them"
        warn(message)
    return to_tensor(np.asarray(value, value.dtype.newbyteorder("="), order="C")) if is_array else value
