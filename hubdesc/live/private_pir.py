"""The private Paddle APIs that tracing and replaying a PIR graph rest on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import paddle
from paddle.base import core, framework
from paddle.jit.dy2static.program_translator import StaticFunction


def operator_function(name: str) -> Callable[..., Any] | None:
    """Runs the operator, or adds it to the program being traced. `name` must come from a fixed table."""
    function: Callable[..., Any] | None = getattr(paddle._C_ops, name, None)
    return function


def operator_dtype(name: str | None) -> Any:
    """A dtype as operators take it. None leaves the choice to the operator."""
    return core.DataType.__members__["UNDEFINED" if name is None else name.upper()]


def eager_method(method: object) -> Callable[..., Any] | None:
    """The method that `paddle.jit.to_static` wrapped, if `method` is such a wrapper."""
    return method.dygraph_function if isinstance(method, StaticFunction) else None


class Traced(NamedTuple):
    """Values crash the process once their program is collected, so hold on to `program` while using them."""

    program: Any
    inputs: list[Any]
    result: Any
    tensors: list[tuple[Any, Any]]  # each eager tensor that was in reach, with its value in the program


def trace_to_pir(layer: Any, specs: list[Any]) -> Traced:
    """`layer.forward` takes one list of inputs and returns a dict with the key "result"."""
    with _stored_tensors_writable():
        traced = paddle.jit.to_static(layer.forward, input_spec=[specs], full_graph=True).concrete_program
    tensors = list(zip(*traced.parameters, strict=True))
    return Traced(traced.main_program, traced.inputs[1], traced.outputs[0]["result"], tensors)


# The in-place methods that keep shape and dtype, as functions that return the new value.
_UPDATES: dict[str, Callable[..., Any]] = {
    "add_": paddle.add,
    "clip_": paddle.clip,
    "copy_": lambda target, source, blocking=True: paddle.assign(source),
    "divide_": paddle.divide,
    "fill_": paddle.full_like,
    "lerp_": paddle.lerp,
    "multiply_": paddle.multiply,
    "scale_": paddle.scale,
    "set_value": lambda target, value: paddle.assign(value).detach(),
    "subtract_": paddle.subtract,
    "zero_": paddle.zeros_like,
}


@contextmanager
def _stored_tensors_writable() -> Iterator[None]:
    """Paddle traces `buffer.add_(x)` as `buffer.add(x)`, which loses the update. Make it a write."""
    cls = paddle.pir.Value
    originals = {name: vars(cls).get(name) for name in _UPDATES}

    def writing(name: str) -> Callable[..., Any]:
        def method(target: Any, *args: Any, **kwargs: Any) -> Any:
            source = target.get_defining_op()
            if source is not None and source.name() == "builtin.parameter":
                paddle.assign(_UPDATES[name](target, *args, **kwargs), target)
                return target
            if (original := originals[name]) is None:
                raise AttributeError(f"Paddle cannot trace {name}() on an intermediate tensor")
            return original(target, *args, **kwargs)

        return paddle.jit.not_to_static(method)  # type: ignore[no-any-return]

    try:
        for name in _UPDATES:
            setattr(cls, name, writing(name))
        yield
    finally:
        for name, original in originals.items():
            delattr(cls, name)
            if original is not None:
                setattr(cls, name, original)


@contextmanager
def global_mode_kept() -> Iterator[None]:
    """Undo what `Layer.train()` and `Layer.eval()` do to the whole process."""
    tracer = framework._dygraph_tracer()
    training = tracer._train_mode
    try:
        yield
    finally:
        tracer._train_mode = training
