"""Copies that keep the default passes of Paddle 3.3's CPU predictor from spoiling what `jit.save` traces.

The predictor runs some operators in oneDNN, and lets the others write into their operand. It does not see
that a result of oneDNN is read again, so that `silu(h) + h` comes out wrong. It also fuses pairs that it
then cannot compute, and multiplies matrices in the wrong layout. A copy in between prevents each of these.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import paddle

from hubdesc.run.internals import operator_function
from hubdesc.run.kernels.common import RELEASE, Tensor

_Body = Callable[..., list[Any]]

# In float32 these run in oneDNN themselves, and never write into an operand. They are most of a network.
_HARMLESS = frozenset(
    {"add", "clip", "multiply", "relu", "reshape", "scale", "sigmoid", "softmax", "subtract", "transpose"}
)
_FUSED_WITH_THE_NEXT = frozenset(
    {"add", "batch_norm_", "conv", "divide", "matmul", "multiply", "scale", "softplus", "subtract"}
    | {"squeeze", "transpose"}
)
# Fused, these pairs declare a shape that they do not have.
_MISSHAPEN = frozenset({("squeeze", "transpose"), ("transpose", "reshape"), ("transpose", "unsqueeze")})
# A dense layer that is fused with two of these keeps only one factor. A dropout becomes a scale, or nothing.
_SCALING = frozenset({"dropout", "scale"})
_REARRANGING = ("flatten", "matmul", "reshape", "squeeze", "transpose", "unsqueeze")
_OF_ONEDNN = (paddle.float32, paddle.int8, paddle.uint8)
_WITH_SEVERAL_RESULTS = ("batch_norm_", "if", "layer_norm", "split", "while")
_MOST_TILED_AXES = 6


def shielded(body: _Body) -> _Body:
    """`body` adds operators to the trace, and returns values."""

    def run(*arguments: Any) -> list[Any]:
        block = paddle.pir.get_current_insertion_point().block()
        start = len(block.ops)
        results = body(*arguments)
        end = paddle.pir.get_current_insertion_point()
        convolved: set[int] = set()  # the operators whose results may have the layout of a convolution
        for op in list(_with_inner(block.ops[start:])):
            misread = [_is_convolved(operand, convolved) for operand in op.operands_source()]
            if any(misread) and _name(op) not in _REARRANGING:
                convolved.add(op.id())
            for place, operand in enumerate(op.operands_source() if op.name().startswith("pd_op.") else ()):
                if _is_tensor(operand) and (
                    (misread[place] and _name(op) == "matmul" and operand.ndim > 3)
                    or _is_overwritten(op, place)
                    or _is_fused_wrongly(op, place)
                ):
                    paddle.pir.set_insertion_point(op)
                    op.operand(place).set_source(_copy(operand))
        paddle.pir.set_insertion_point(end)
        # The predictor refuses an input that is also an output.
        return [_copy(each) if _is_tensor(each) and _maker(each) == "data" else each for each in results]

    return run


def _with_inner(ops: Iterable[Any]) -> Iterator[Any]:
    for op in ops:
        yield op
        for block in op.blocks():
            yield from _with_inner(block.ops)


def _is_convolved(value: Any, known: set[int]) -> bool:
    """oneDNN's product of matrices would take it to lie in the plain order."""
    if not value.initialized():
        return False
    maker = _maker(value)
    return "conv" in maker or maker in ("", "if", "while") or value.get_defining_op().id() in known


def _is_overwritten(op: Any, place: int) -> bool:
    """This also covers leaky_relu, whose fusion with a convolution or a product ends the process."""
    name, operand = _name(op), op.operand_source(place)
    if place != (name == "where") or (name in _HARMLESS and operand.dtype == paddle.float32):
        return False
    return _may_be_of_onednn(operand) and operator_function(f"{name}_") is not None


def _is_fused_wrongly(op: Any, place: int) -> bool:
    name, operand = _name(op), op.operand_source(place)
    maker = "conv" if "conv" in _maker(operand) else _maker(operand)
    if operand.dtype != paddle.float32:  # no fused operator has a kernel for it
        return maker in _FUSED_WITH_THE_NEXT
    if name == "add" and maker == "conv":  # it would take a vector for the bias
        return bool(op.operand_source(1 - place).ndim == 1)
    if name == "add" and maker == "matmul":  # it would not broadcast the product
        return bool(operand.shape != op.result(0).shape)
    return (maker, name) in _MISSHAPEN or {maker, name} <= _SCALING


def _is_tensor(value: Any) -> bool:
    return isinstance(value, paddle.pir.Value) and value.initialized() and value.is_dense_tensor_type()


def _may_be_of_onednn(value: Any) -> bool:
    op, maker = value.get_defining_op(), _maker(value)
    if op is not None and op.num_results() > 1 and maker not in _WITH_SEVERAL_RESULTS:
        return False  # a copy could fail, since Paddle declares a wrong dtype for some of these
    if maker.startswith("matrix_rank"):  # an integer that is declared as a float
        return False
    return maker in ("cast", "shape") or (value.dtype in _OF_ONEDNN and maker not in ("data", "parameter"))


def _maker(value: Any) -> str:
    """Empty for what a loop carries."""
    op = value.get_defining_op()
    return "" if op is None else _name(op)


def _name(op: Any) -> str:
    return str(op.name()).partition(".")[2]


def _copy(x: Tensor) -> Tensor:
    """The predictor would run `assign` in place too."""
    if RELEASE < 3_003_000 and x.dtype in (paddle.int8, paddle.uint8):  # which its `tile` may lack
        return x.astype("int32").astype(x.dtype)
    tile = operator_function("tile")
    return tile(x, [1] * x.ndim) if tile and x.ndim <= _MOST_TILED_AXES else paddle.maximum(x, x)
