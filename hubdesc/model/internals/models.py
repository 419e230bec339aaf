"""Private Paddle APIs of layers, Programs and tensors."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from operator import attrgetter
from typing import Any

import paddle
from paddle.base import core, framework
from paddle.base.framework import EagerParamBase
from paddle.nn.utils.spectral_norm_hook import SpectralNorm

from hubdesc.model.internals.ranks import MODEL_WRAPPERS

Tensor = Any
Layer = Any


@functools.lru_cache(maxsize=1024)
def _is_wrapper(cls: type) -> bool:
    """By class, as this is asked of every sublayer."""
    return issubclass(cls, MODEL_WRAPPERS)


def unwrapped(layer: Layer) -> Layer:
    while _is_wrapper(type(layer)):  # type: ignore[arg-type]
        layer = layer._layers
    return layer


def slots(layer: Layer) -> tuple[dict[str, Tensor], dict[str, Tensor], set[str], dict[str, Layer]]:
    """A layer's own parameters, buffers, names of non-persistable buffers, and sublayers."""
    return layer._parameters, layer._buffers, layer._non_persistable_buffer_names_set, layer._sub_layers


def have_state_dict_hooks(layers: Iterable[Layer]) -> bool:
    return any(map(attrgetter("_state_dict_hooks"), layers))


def overriding(layers: Collection[Layer], method: str) -> list[Layer]:
    """Those whose class, or which themselves, have another method of this name than Paddle's Layer."""
    usual = getattr(paddle.nn.Layer, method)
    classes = {cls for cls in set(map(type, layers)) if getattr(cls, method) is not usual}
    return [layer for layer in layers if method in layer.__dict__ or type(layer) in classes]


def replace_tensors(layer: Layer, replacements: Mapping[int, Tensor]) -> None:
    """Put another tensor wherever the layer holds the one with this id."""
    # Slots are dicts among a layer's attributes; an RNN also keeps its weights in a list.
    for holder in (vars(layer), *vars(layer).values()):
        if isinstance(holder, dict | list):
            for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                if id(item) in replacements:
                    holder[key] = replacements[id(item)]


def deriving_hooks(layer: Layer) -> list[Any]:
    """The hooks of `weight_norm`, `spectral_norm` and their like, which compute the attribute `.name`."""
    hooks = layer._forward_pre_hooks
    return [h for h in hooks.values() if hasattr(h, "compute_weight") and hasattr(h, "name")] if hooks else []


def is_spectral(hook: Any) -> bool:
    return isinstance(hook, SpectralNorm)


def derive_again(layer: Layer, hook: Any) -> None:
    stale = getattr(layer, hook.name)
    # Without a power iteration, which would move the stored vectors.
    fresh = hook.compute_weight(layer, False) if is_spectral(hook) else hook.compute_weight(layer)
    fresh.stop_gradient = stale.stop_gradient
    setattr(layer, hook.name, fresh)


def set_all_attributes(param: Tensor, values: Mapping[str, Any]) -> None:
    """For a Layer's parameter, around Tensor.__setattr__, which costs more than all the rest of `apply`."""
    if param.stop_gradient == values["trainable"]:
        param.stop_gradient = not values["trainable"]
    state = param.__dict__
    state["optimize_attr"] = {"learning_rate": values["learning_rate"], **values["optimize_attr"]}
    state["regularizer"] = values["regularizer"]
    state["gradient_clip_attr"] = values["clip"]
    state["need_clip"] = values["need_clip"]
    state["do_model_average"] = values["do_model_average"]


PRELU_SLOT = "_weight"
REGULARIZER_ATTRIBUTES = {"coeff": "_coeff"}

OldProgram: Any = framework.Program
OldParameter: Any = framework.Parameter
OLD_DENSE_TENSOR: Any = core.VarDesc.VarType.DENSE_TENSOR


def dynamic_mode() -> Any:
    """A context in which tensors can be made while the process is in static mode."""
    return paddle.base.dygraph.guard()


@contextmanager
def global_mode_kept() -> Iterator[None]:
    """Undo what `Layer.train()` and `Layer.eval()` do to the whole process."""
    tracer = framework._dygraph_tracer()
    training = tracer._train_mode
    try:
        yield
    finally:
        tracer._train_mode = training


def parameter_from(tensor: Tensor) -> Tensor:
    return EagerParamBase.from_tensor(tensor)


def has_values(tensor: Tensor) -> bool:
    return bool(tensor._is_initialized()) or 0 in tensor.shape


def copy_to_host(tensor: Tensor) -> Tensor:
    """Only its own elements. `contiguous()` would part a view from its base, even through `detach()`."""
    with nullcontext() if paddle.in_dynamic_mode() else dynamic_mode():  # in static mode Paddle crashes
        return tensor._copy_to(paddle.CPUPlace(), True)


def adopt(tensor: Tensor, source: Tensor) -> None:
    """Give `tensor` the memory of `source`, and call off a LazyGuard's initializer."""
    tensor.get_tensor()._share_data_with(source.get_tensor())
    if getattr(tensor, "_init_func", None) is not None:
        tensor._init_func = None


def initialize(tensor: Tensor) -> None:
    """Run the initializer that a LazyGuard put off. The user's own `initialize()` still works after it."""
    initializer = getattr(tensor, "_init_func", None)
    if initializer is not None and not has_values(tensor):
        initializer(tensor, None)


def scope_has_values(scope_tensor: Any) -> bool:
    return bool(scope_tensor._is_initialized())


def scope_dtype(scope_tensor: Any) -> Any:
    return scope_tensor._dtype()


def current_place() -> Any:
    return paddle.framework._current_expected_place()
