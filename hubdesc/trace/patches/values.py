"""Makes the values of a trace act as tensors do, where Paddle's do not."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

import paddle
from paddle.jit.dy2static.convert_operators import convert_shape

from hubdesc.trace.patches import TENSOR_METHODS, VALUE_CONVERSIONS, VALUE_OPERATORS, Patches

_MOST_ROWS = 128  # taken one after another from an axis of unknown size, before that counts as endless

# Paddle's functions expect -1 for a dynamic size, but these would compute with it.
_NEED_REAL_SIZES = frozenset(
    {"kl_div", "_feature_alpha_dropout_impl", "adaptive_avg_pool2d", "adaptive_avg_pool3d"}
    | {"adaptive_max_pool2d", "adaptive_max_pool3d", "cross_entropy", "_unpool_output_size"}
)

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

_ROUNDING = ("add__", "sub__", "mul__", "truediv__", "pow__")  # round a Python integer in eager mode too
_DIVIDES_EXACTLY = not paddle.__version__.startswith("3.0.")  # which multiplies by the reciprocal
_QUERIES = ("_", "is_", "dim", "ndimension", "element_size", "item", "numpy", "tolist")


class EndlessIteration(Exception):
    """Python iterates until an index is out of range, and no index is on an axis of unknown size."""


class Sizes(list[Any]):
    """A shape whose dynamic sizes are values. Comparing two such shapes gives a value too."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Sizes(found) if isinstance(index, slice) else found

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, list) or len(self) != len(other):
            return False
        answers = [mine == theirs for mine, theirs in zip(self, other, strict=True) if mine is not theirs]
        open_answers = [answer for answer in answers if is_value(answer)]
        if not all(answer for answer in answers if not is_value(answer)):
            return False
        return functools.reduce(paddle.logical_and, open_answers) if open_answers else True

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return paddle.logical_not(equal) if is_value(equal) else not equal


def is_value(item: object) -> bool:
    return isinstance(item, paddle.pir.Value)


def sizes_of(value: Any) -> Any:
    return Sizes(convert_shape(value)) if is_value(value) else value.shape


def view(x: Any, *sizes: Any, shape_or_dtype: Any = None, size: Any = None, name: object = None) -> Any:
    """Paddle has it only in eager mode. A write through the result fails the trace's check."""
    given = next(
        each for each in (shape_or_dtype, size, sizes[0] if len(sizes) == 1 else sizes) if each is not None
    )
    if not (isinstance(given, int | list | tuple) or is_value(given)):
        raise TypeError("a view of another dtype cannot be traced")
    return paddle.reshape(x, list(given) if isinstance(given, list | tuple) else [given])


def view_as(x: Any, other: Any, name: object = None) -> Any:
    return view(x, sizes_of(other))


def value_patches(
    value_of: Callable[[Any], Any],
    is_stored: Callable[[Any], bool],
    failures: list[Exception],
    named: Iterable[str],
) -> Patches:
    """`value_of` gives the value that stands for an eager tensor, and `is_stored` knows such values.

    `failures` gets the errors of Python's tries to take a value's truth or number, caught ones too.
    `named` may be taken from the class, as in `paddle.Tensor.sum(weight)`.
    """
    members, eager = vars(paddle.pir.Value), vars(paddle.Tensor)
    redirected = (*TENSOR_METHODS, *filter(_is_redirected, named))
    return {
        paddle.pir.Value: {
            **{name: _writing(name, members.get(name), is_stored) for name in _UPDATES},
            **{name: _binary(name, members[name], value_of) for name in VALUE_OPERATORS},
            **{name: _watched(members[name], failures) for name in VALUE_CONVERSIONS},
            "__getitem__": _bounded(members["__getitem__"]),
            "shape": _symbolic_shape(members["shape"]),
            "view": view,
            "view_as": view_as,
        },
        paddle.Tensor: {
            **{name: _redirected(name, eager[name], value_of) for name in redirected},
            "__getattribute__": _redirecting_methods(value_of),
        },
    }


def _is_redirected(name: str) -> bool:
    is_shared = name in vars(paddle.pir.Value) and callable(vars(paddle.Tensor).get(name))
    return is_shared and not name.startswith(_QUERIES)


def _redirecting_methods(value_of: Callable[[Any], Any]) -> Callable[[Any, str], Any]:
    """One look-up stands for Tensor's hundreds of methods. Python passes it by for the operators."""
    look_up = paddle.Tensor.__getattribute__

    def attribute(tensor: Any, name: str) -> Any:
        if _is_redirected(name) and not paddle.in_dynamic_mode():
            return MethodType(_redirected(name, getattr(paddle.Tensor, name), value_of), tensor)
        return look_up(tensor, name)

    return attribute


def _redirected(
    name: str, original: Callable[..., Any], value_of: Callable[[Any], Any]
) -> Callable[..., Any]:
    """Code that is not rewritten can reach an eager tensor, whose methods crash the process in a trace."""

    def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if paddle.in_dynamic_mode() or is_value(tensor):
            return original(tensor, *args, **kwargs)
        return getattr(value_of(tensor), name)(*map(value_of, args), **kwargs)

    return method


def _watched(original: Callable[..., Any], failures: list[Exception]) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        try:
            return original(*args)
        except Exception as error:
            failures.append(error)
            raise

    return method


def _writing(
    name: str, original: Callable[..., Any] | None, is_stored: Callable[[Any], bool]
) -> Callable[..., Any]:
    """Paddle traces `buffer.add_(x)` as `buffer.add(x)`, which loses the update. This one writes."""

    def method(target: Any, *args: Any, **kwargs: Any) -> Any:
        if is_stored(target):
            value = _UPDATES[name](target, *args, **kwargs)
        elif original is not None:
            value = original(target, *args, **kwargs)  # refuses a view, whose base would miss the write
        else:
            raise AttributeError(f"Paddle cannot trace {name}() on an intermediate tensor")
        paddle.assign(value, target)
        return target

    return method


def _binary(name: str, original: Callable[..., Any], value_of: Callable[[Any], Any]) -> Callable[..., Any]:
    """With a Python number, some of Paddle's traced operators round otherwise than the eager ones."""

    def method(value: Any, other: Any) -> Any:
        if type(other) not in (int, float) or not value.is_dense_tensor_type():
            return original(value, value_of(other))
        is_integer = value.dtype in (paddle.int32, paddle.int64)
        is_float = value.dtype in (paddle.float32, paddle.float64)
        if name == "__pow__" and value.dtype == paddle.float32:
            return paddle.pow(value, other)
        if name == "__truediv__" and (is_integer or (is_float and _DIVIDES_EXACTLY)):
            dividend = value.astype("float32") if is_integer else value  # 21 * (1 / 7) is more than 3
            return paddle.divide(dividend, paddle.full([], other, dividend.dtype))
        if (
            value.dtype == paddle.int64
            and type(other) is int
            and float(other) != other
            and not name.endswith(_ROUNDING)
        ):
            other = paddle.full([], other, "int64")
        return original(value, other)

    return method


def _bounded(original: Callable[..., Any]) -> Callable[..., Any]:
    rows_taken: dict[int, int] = {}

    def method(value: Any, index: Any) -> Any:
        if type(index) is int and index == rows_taken.get(value.id, 0):
            rows_taken[value.id] = index + 1
            if index == _MOST_ROWS and (not value.is_dense_tensor_type() or value.shape[0] < 0):
                del rows_taken[value.id]
                raise EndlessIteration("it iterates in Python over an axis whose size is dynamic")
        return original(value, index)

    return method


def _symbolic_shape(original: Any) -> property:
    """Code that Paddle does not rewrite, such as a lambda, would take a dynamic size for the number -1."""

    def shape(value: Any) -> Any:
        sizes, reader = original.__get__(value), sys._getframe(1)
        module = reader.f_globals.get("__name__", "")
        if module.partition(".")[0] in ("paddle", "hubdesc") and not module.startswith(
            "paddle.vision.models"
        ):
            if reader.f_code.co_name == "fold":  # only asserts that their product is not negative
                return list(map(abs, sizes))
            if reader.f_code.co_name not in _NEED_REAL_SIZES:
                return sizes
        return sizes_of(value) if value.is_dense_tensor_type() else sizes

    return property(shape, original.__set__)
