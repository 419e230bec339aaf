"""Private Paddle APIs of layers, Programs and tensors."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.base import core, framework
from paddle.base.framework import EagerParamBase

Tensor = Any
Layer = Any


def unwrapped(layer: Layer) -> Layer:
    return layer._layers if isinstance(layer, paddle.DataParallel) else layer


def slots(layer: Layer) -> tuple[dict[str, Tensor], dict[str, Tensor], set[str], dict[str, Layer]]:
    """A layer's own parameters, buffers, names of non-persistable buffers, and sublayers."""
    return layer._parameters, layer._buffers, layer._non_persistable_buffer_names_set, layer._sub_layers


OldProgram: Any = framework.Program
OldParameter: Any = framework.Parameter
OLD_DENSE_TENSOR: Any = core.VarDesc.VarType.DENSE_TENSOR


def dynamic_mode() -> Any:
    """A context in which tensors can be made while the process is in static mode."""
    return paddle.base.dygraph.guard()


def parameter_from(tensor: Tensor) -> Tensor:
    return EagerParamBase.from_tensor(tensor)


def has_values(tensor: Tensor) -> bool:
    return bool(tensor._is_initialized()) or 0 in tensor.shape


def adopt(tensor: Tensor, source: Tensor) -> None:
    """Give `tensor` the memory of `source`, and call off a LazyGuard's initializer."""
    tensor.get_tensor()._share_data_with(source.get_tensor())
    if getattr(tensor, "_init_func", None) is not None:
        tensor._init_func = None


def scope_has_values(scope_tensor: Any) -> bool:
    return bool(scope_tensor._is_initialized())


def scope_dtype(scope_tensor: Any) -> Any:
    return scope_tensor._dtype()


def current_place() -> Any:
    return paddle.framework._current_expected_place()
