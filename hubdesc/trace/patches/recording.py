"""Runs Python code so that Paddle records its operators in a program, without computing them.

This does the work of `to_static`, which takes quadratic time and buries errors in pages of text.
"""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import paddle
from paddle.base import core, framework
from paddle.base.dygraph.base import to_static_mode_guard
from paddle.jit import pir_translated_layer
from paddle.jit.dy2static.program_translator import StaticFunction, check_view_api_used_by_inplace
from paddle.nn.layer import layers as layer_module
from paddle.pir.core import static_op_arg_cast_guard, vartype_to_datatype

from hubdesc.model.internals import is_from_jit_load
from hubdesc.run.internals import FAILED_PROGRAMS
from hubdesc.trace.patches import Patches, parameter_recorder, patched
from hubdesc.trace.patches.operators import Corrections, operator_patches
from hubdesc.trace.patches.rewriting import Rewriter, recompute_inlined
from hubdesc.trace.patches.values import value_patches

LAYER_FLAGS = ("training", "_built", "_is_test", "_data_format")  # what Paddle itself changes in a layer


def eager_method(method: object) -> Callable[..., Any] | None:
    """The method that `paddle.jit.to_static` wrapped, if `method` is such a wrapper."""
    return method.dygraph_function if isinstance(method, StaticFunction) else None


def cuts_gradients(layer: Any) -> bool:
    """A layer from `jit.load` passes none until its own `train()` is called. Its graph always does."""
    return is_from_jit_load(layer) and bool(layer._is_test)


def hide_static_methods(layer: Any) -> None:
    """A method under `to_static` has its own input_spec and cache, and may not trace at all."""
    for owner in (layer, *type(layer).__mro__):
        if owner is paddle.nn.Layer:
            continue
        for name, method in list(vars(owner).items()):
            if eager_method(method) and (eager := eager_method(getattr(layer, name))):
                vars(layer)[name] = eager


class Recording:
    """One trace. Its values crash the process once it is collected, so hold on to it while using them."""

    def __init__(self) -> None:
        self.program = paddle.static.Program()
        self.tensors: dict[int, tuple[Any, Any]] = {}  # each eager tensor that was read, with its value
        self.corrections: Corrections = {}
        self.failures: list[Exception] = []  # of conversions to Python values
        self._stored: set[int] = set()
        self._numbers = itertools.count()

    @contextmanager
    def active(
        self, layers: Sequence[Any], rewriter: Rewriter | None, named: Iterable[str]
    ) -> Iterator[None]:
        """Inside, operators go to `program`. `layers` are all that the traced code may call.

        `named` are the methods that it may take from the class `Tensor`.
        """
        patches: Patches = {
            parameter_recorder._global_parameter_recorder: {"get": lambda _, tensor: self.value_of(tensor)},
            layer_module: {"name_struct": nullcontext},  # lists every operator at each call
            traceback: {"extract_stack": _remembering(traceback.extract_stack)},
            pir_translated_layer: {"_run_static_graph": functools.partial(self._inline, layers)},
            paddle.pir.Block: {"args": _copying(vars(paddle.pir.Block)["args"])},
            **value_patches(self.value_of, lambda value: value.id in self._stored, self.failures, named),
            **operator_patches(self.corrections),
            **recompute_inlined(rewriter),
            **(rewriter.patches() if rewriter else {}),
        }
        with (
            _static_in_this_thread(),
            paddle.static.program_guard(self.program, paddle.static.Program()),
            to_static_mode_guard(True),
            static_op_arg_cast_guard(self.value_of),
            _earlier_traces_forgotten(),
            patched(patches),
        ):
            yield
        check_view_api_used_by_inplace(self.program)

    def new_input(self, shape: Sequence[int], dtype: Any, stop_gradient: bool) -> Any:
        """A value that no operator computes. It stands first, so that every block can read it."""
        position = paddle.pir.get_current_insertion_point()
        paddle.pir.reset_insertion_point_to_start()
        value = paddle._pir_ops.data(f"value_{next(self._numbers)}", list(shape), dtype, core.Place())
        paddle.pir.set_insertion_point(position)
        value.stop_gradient = stop_gradient
        return value

    def value_of(self, tensor: Any) -> Any:
        """What stands for an eager tensor in the program. Anything else stands for itself."""
        if not isinstance(tensor, paddle.Tensor) or isinstance(tensor, paddle.pir.Value):
            return tensor
        if id(tensor) not in self.tensors:
            dtype = vartype_to_datatype.get(tensor.dtype, tensor.dtype)
            value = self.new_input(tensor.shape, dtype, tensor.stop_gradient)
            value.trainable = not tensor.stop_gradient
            self.tensors[id(tensor)] = tensor, value
            self._stored.add(value.id)
        return self.tensors[id(tensor)][1]

    def _inline(self, layers: Sequence[Any], inputs: Sequence[Any], holder: Any, program: Any) -> Any:
        """Copy the program of a layer from `jit.load`, which Paddle would cut off from its parameters."""
        layer = next(
            one for one in filter(is_from_jit_load, layers) if holder in one._program_holder_dict.values()
        )
        mapping = paddle.pir.IrMapping()
        for value, name in zip(holder.persistable_vars, holder.persistable_names, strict=True):
            attribute = layer._persistable_var_name_dict[holder._suffix_varname_dict[name]]
            mapping.add(value, getattr(layer, attribute))
        for value, given in zip(holder.input_vars, inputs, strict=True):
            mapping.add(value, given)
        program.copy_to_block(mapping, paddle.pir.get_current_insertion_point().block())
        outputs = list(map(mapping.look_up, holder.output_vars))
        return outputs[0] if len(outputs) == 1 else outputs


@contextmanager
def mixed_precision_off() -> Iterator[None]:
    """`auto_cast(enable=False)` alone makes `amp_state()` true, which models take for a call to cast."""
    amp = sys.modules["paddle.amp.auto_cast"]  # the package's attribute of that name is a function
    if amp.amp_state() is None:
        yield
        return
    with paddle.amp.auto_cast(enable=False), patched({amp: {"_g_amp_state_": None}}):
        yield


@contextmanager
def _static_in_this_thread() -> Iterator[None]:
    """A thread that first uses Paddle takes its mode from a global, which every switch sets."""
    tracer = framework._dygraph_tracer()
    with framework._dygraph_guard(None):
        framework._dygraph_tracer_ = tracer
        yield


@contextmanager
def _earlier_traces_forgotten() -> Iterator[None]:
    """A program at the address of one whose trace failed would be handed its freed values, and crash."""

    def forget() -> None:
        parameter_recorder._global_parameter_recorder.params_dict.clear()
        parameter_recorder._global_parameter_recorder.tensor2value.clear()
        parameter_recorder._global_inplace_map.params_dict.clear()
        FAILED_PROGRAMS.clear()

    forget()
    try:
        yield
    finally:
        forget()


def _copying(args: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    """`Block.args()` points into a vector that moves when a loop's body brings in a new variable.

    pybind then hands out the stale object for any value that lands at its address, and the process crashes.
    """
    return lambda block: [value._clone() for value in args(block)]


def _remembering(extract_stack: Callable[..., Any]) -> Callable[..., Any]:
    """Paddle reads the whole stack for each operator, which would take a quarter of a trace."""
    known: dict[tuple[str, str, int], traceback.FrameSummary] = {}

    def remembered(f: Any = None, limit: int | None = None) -> Any:
        start, found = f or sys._getframe(1), []
        if limit is not None:
            return extract_stack(start, limit)
        for frame, line in traceback.walk_stack(start):
            if (key := (frame.f_code.co_filename, frame.f_code.co_name, line)) not in known:
                known[key] = extract_stack(frame, 1)[0]
            found.append(known[key])
        return traceback.StackSummary(reversed(found))

    return remembered
