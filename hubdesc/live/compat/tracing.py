"""Paddle's tracer, with its faults mended for as long as a trace lasts."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import paddle
from paddle.jit.dy2static.convert_operators import convert_shape
from paddle.jit.dy2static.program_translator import StaticFunction

try:
    from paddle.jit.dy2static import parameter_recorder
except ImportError:  # its place in Paddle 3.0
    from paddle.jit.pir_dy2static import parameter_recorder

_FAILED_PROGRAMS: list[Any] = []  # held only so that no new program gets one of their addresses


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
    with _failed_traces_forgotten(), _block_arguments_copied(), _values_act_as_tensors():
        traced = paddle.jit.to_static(layer.forward, input_spec=[specs], full_graph=True).concrete_program
    tensors = list(zip(*traced.parameters, strict=True))
    return Traced(traced.main_program, traced.inputs[1], traced.outputs[0]["result"], tensors)


@contextmanager
def _failed_traces_forgotten() -> Iterator[None]:
    """Paddle files a trace's values under the program's address, and leaves them there if tracing fails.

    A later program at that address would be handed the freed values, and crash the process.
    """

    def forget() -> None:
        parameter_recorder._global_parameter_recorder.params_dict.clear()
        parameter_recorder._global_parameter_recorder.tensor2value.clear()
        parameter_recorder._global_inplace_map.params_dict.clear()
        _FAILED_PROGRAMS.clear()

    forget()
    try:
        yield
    finally:
        forget()


def keep_failing_program() -> None:
    """The same guard for a trace that the user started, and may yet go on with: its address stays taken."""
    if not paddle.in_dynamic_mode():
        _FAILED_PROGRAMS.append(paddle.static.default_main_program())


def _block_arguments_copied() -> AbstractContextManager[None]:
    """`Block.args()` points into a vector that moves when a loop's body brings in a new variable.

    pybind then hands out the stale object for any value that lands at its address, and the process crashes.
    """
    original = vars(paddle.pir.Block)["args"]
    return _patched(paddle.pir.Block, {"args": lambda block: [value._clone() for value in original(block)]})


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


def _writing(name: str, original: Callable[..., Any] | None) -> Callable[..., Any]:
    """Paddle traces `buffer.add_(x)` as `buffer.add(x)`, which loses the update. This one writes."""

    def method(target: Any, *args: Any, **kwargs: Any) -> Any:
        source = target.get_defining_op()
        if source is not None and source.name() == "builtin.parameter":
            value = _UPDATES[name](target, *args, **kwargs)
        elif original is not None:
            value = original(target, *args, **kwargs)  # refuses a view, whose base would miss the write
        else:
            raise AttributeError(f"Paddle cannot trace {name}() on an intermediate tensor")
        paddle.assign(value, target)
        return target

    paddle.jit.not_to_static(method)
    return method


def _symbolic_shape(original: Any) -> property:
    """Code that Paddle does not rewrite, such as a lambda, would take a dynamic size for the number -1."""

    def shape(value: Any) -> Any:
        sizes = original.__get__(value)
        reader = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if reader in ("paddle", "hubdesc") or min(sizes, default=0) >= 0 or not value.is_dense_tensor_type():
            return sizes
        return convert_shape(value)

    return property(shape, original.__set__)


def _values_act_as_tensors() -> AbstractContextManager[None]:
    members = vars(paddle.pir.Value)
    writers = {name: _writing(name, members.get(name)) for name in _UPDATES}
    return _patched(paddle.pir.Value, {**writers, "shape": _symbolic_shape(members["shape"])})


@contextmanager
def _patched(cls: type, replacements: Mapping[str, Any]) -> Iterator[None]:
    originals = {name: vars(cls).get(name) for name in replacements}
    try:
        for name, replacement in replacements.items():
            setattr(cls, name, replacement)
        yield
    finally:
        for name, original in originals.items():
            if original is not None:
                setattr(cls, name, original)
            elif name in vars(cls):
                delattr(cls, name)
