"""A live model's values, ready to be stored."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import EncodeError, bullets
from hubdesc.formats.weights import TensorSource
from hubdesc.model import internals
from hubdesc.model.internals import Tensor
from hubdesc.model.models import ModelView
from hubdesc.model.parts import Part, placed_part, state_part
from hubdesc.model.tensors import Array, dtype_name, scope_array, to_array


@dataclass(frozen=True)
class PartSource(TensorSource):
    """This rank has a part of it. Only all ranks together can read the whole."""

    part: Part
    read_own: Callable[[], Array]


def weight_sources(
    view: ModelView, desc: ModuleDesc, others: Mapping[str, Tensor]
) -> dict[str, TensorSource]:
    """Each stored tensor under its first name. `others` are those that only a graph needs."""
    layouts = {name: layout for name, layout in stored_tensors(desc).items() if name not in desc.ties}
    if view.is_program:
        return _scope_sources(layouts)
    tensors = {**view.variables, **view.parameters, **others}
    return tensor_sources({name: tensors[name] for name in layouts}, view.share.parts)


def optimizer_sources(
    view: ModelView, tensors: Mapping[str, Tensor], are_named: bool
) -> dict[str, TensorSource]:
    parts = {}
    for key, tensor in tensors.items() if view.share.parts else ():
        name, _, slot = (key.partition("/")[2] if are_named else key).rpartition("/")
        if part := state_part(view.share.parts.get(name), slot, tensor):
            parts[key] = part
    return tensor_sources(tensors, parts)


def tensor_sources(
    tensors: Mapping[str, Tensor | Array], parts: Mapping[str, Part]
) -> dict[str, TensorSource]:
    sources: dict[str, TensorSource] = {}
    problems = {}
    for name, tensor in tensors.items():
        is_array = isinstance(tensor, np.ndarray)
        dtype = tensor.dtype.name if is_array else dtype_name(tensor.dtype)
        part = parts.get(name)
        if isinstance(tensor, paddle.Tensor) and tensor.is_dist():
            part, tensor = placed_part(tensor), internals.local_value(tensor)
        if dtype not in SAFETENSORS_CODES:
            problems[name] = f"safetensors has no dtype {dtype}"
        elif not (is_array or (part and part.block is None)) and (problem := _why_unreadable(tensor)):
            problems[name] = problem
        read = functools.partial(to_array, tensor)
        if part is None or paddle.distributed.get_world_size() < 2:
            sources[name] = TensorSource(tuple(tensor.shape), dtype, read)
        else:
            sources[name] = PartSource(part.shape, dtype, functools.partial(_refuse_part, name), part, read)
    if problems:
        raise EncodeError("these tensors cannot be stored:" + bullets(problems))
    return sources


def _refuse_part(name: str) -> NoReturn:
    hint = "Save it on every rank with a model that is spread too, or use paddle.distributed.unshard_dtensor."
    raise EncodeError(f"{name!r} is spread over the ranks", hint=hint)


def _why_unreadable(tensor: Tensor) -> str | None:
    if not isinstance(tensor, paddle.Tensor):
        return "it belongs to a static graph; save its Program"
    if not tensor.is_dense():
        return "it is sparse"
    return None if internals.has_values(tensor) else "it has no values yet"


def _scope_sources(layouts: Mapping[str, tuple[tuple[int, ...], str]]) -> dict[str, TensorSource]:
    sources, problems = {}, {}
    for name, (shape, dtype) in layouts.items():
        if (values := internals.scope_values(name)) is None:
            problems[name] = "it has no values in the scope"
        elif (tuple(values.shape()), dtype_name(internals.scope_dtype(values))) != (shape, dtype):
            problems[name] = f"the scope's tensor is not the declared {dtype} {list(shape)}"
        sources[name] = TensorSource(shape, dtype, functools.partial(scope_array, values, dtype))
    if problems:
        hint = "Run the startup program first, and save under the same scope."
        raise EncodeError("these variables cannot be stored:" + bullets(problems), hint=hint)
    return sources
