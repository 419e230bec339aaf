"""A live model's values, ready to be stored."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES, numpy_dtype
from hubdesc.descriptor.specs import ModuleDesc, stored_tensors
from hubdesc.errors import EncodeError, StorageError, bullets
from hubdesc.formats.weights import TensorSource
from hubdesc.live import compat
from hubdesc.live.compat import Tensor
from hubdesc.live.models import ModelView
from hubdesc.live.tensors import Array, dtype_name, to_array


def weight_sources(
    view: ModelView, desc: ModuleDesc, others: Mapping[str, Tensor]
) -> dict[str, TensorSource]:
    """Each stored tensor under its first name. `others` are those that only a graph needs."""
    layouts = {name: layout for name, layout in stored_tensors(desc).items() if name not in desc.ties}
    if view.is_program:
        return _scope_sources(layouts)
    tensors = {**view.variables, **view.parameters, **others}
    return tensor_sources({name: tensors[name] for name in layouts})


def tensor_sources(tensors: Mapping[str, Tensor | Array]) -> dict[str, TensorSource]:
    sources, problems = {}, {}
    for name, tensor in tensors.items():
        is_array = isinstance(tensor, np.ndarray)
        dtype = tensor.dtype.name if is_array else dtype_name(tensor.dtype)
        if dtype not in SAFETENSORS_CODES:
            problems[name] = f"safetensors has no dtype {dtype}"
        elif not is_array and (problem := _why_unreadable(tensor)):
            problems[name] = problem
        sources[name] = TensorSource(tuple(tensor.shape), dtype, functools.partial(to_array, tensor))
    if problems:
        raise EncodeError("these tensors cannot be stored:" + bullets(problems))
    return sources


def _why_unreadable(tensor: Tensor) -> str | None:
    if not isinstance(tensor, paddle.Tensor):
        return "it belongs to a static graph; save its Program"
    if not tensor.is_dense() or tensor.is_dist():
        return "it is sparse or sharded"
    return None if compat.has_values(tensor) else "it has no values yet"


def _scope_sources(layouts: Mapping[str, tuple[tuple[int, ...], str]]) -> dict[str, TensorSource]:
    """A Program's values live in the global scope."""
    sources, problems = {}, {}
    for name, (shape, dtype) in layouts.items():
        variable = paddle.static.global_scope().find_var(name)
        values = variable.get_tensor() if variable else None
        if values is None or not compat.scope_has_values(values):
            problems[name] = "it has no values in the scope"
        elif (tuple(values.shape()), dtype_name(compat.scope_dtype(values))) != (shape, dtype):
            problems[name] = f"the scope's tensor is not the declared {dtype} {list(shape)}"
        sources[name] = TensorSource(shape, dtype, functools.partial(_scope_array, values, dtype))
    if problems:
        hint = "Run the startup program first, and save under the same scope."
        raise EncodeError("these variables cannot be stored:" + bullets(problems), hint=hint)
    return sources


def _scope_array(values: Any, dtype: str) -> Array:
    return np.array(values, order="C").view(numpy_dtype(dtype))


def on_one_rank(model: Any, write: Callable[[], None]) -> None:
    """Under DataParallel every rank calls `save`: the first writes, and the others wait for its verdict."""
    distributed = paddle.distributed
    if not isinstance(model, paddle.DataParallel) or distributed.get_world_size() < 2:
        write()
        return
    group = getattr(model, "group", None)
    writer = group.ranks[0] if group else 0

    def share(text: str) -> str:
        # As a tensor: Paddle's broadcast of objects uses pickle.
        message = np.frombuffer(text.encode(errors="replace")[:2048].ljust(2048), np.uint8).astype("int32")
        tensor = paddle.to_tensor(message)
        distributed.broadcast(tensor, src=writer, group=group)
        return bytes(tensor.numpy().astype(np.uint8)).decode(errors="replace").strip()

    if distributed.get_rank() != writer:
        if failure := share(""):
            raise StorageError(f"rank {writer} could not save: {failure}")
        return
    try:
        write()
    except Exception as error:
        share(f"{type(error).__name__}: {error}")
        raise
    share("")
