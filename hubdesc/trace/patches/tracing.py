"""Runs Python code so that Paddle records its operators in a program, without computing them.

This does the work of `to_static`, which takes quadratic time and buries errors in pages of text.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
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
from hubdesc.trace.patches.appended_operators import appending_mended
from hubdesc.trace.patches.patching import patched
from hubdesc.trace.patches.traced_operators import Corrections, operators_mended
from hubdesc.trace.patches.traced_values import values_mended

try:
    from paddle.jit.dy2static import parameter_recorder
except ImportError:  # its place in Paddle 3.0
    from paddle.jit.pir_dy2static import parameter_recorder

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
        self._stored: set[int] = set()
        self._numbers = itertools.count()

    @contextmanager
    def active(self, layers: Sequence[Any]) -> Iterator[None]:
        """Inside, operators go to `program`. `layers` are all that the traced code may call."""
        recorder = parameter_recorder._global_parameter_recorder
        guards = (
            _static_in_this_thread(),
            paddle.static.program_guard(self.program, paddle.static.Program()),
            to_static_mode_guard(True),
            static_op_arg_cast_guard(self.value_of),
            _earlier_traces_forgotten(),
            patched(recorder, {"get": lambda program, tensor: self.value_of(tensor)}),
            patched(layer_module, {"name_struct": nullcontext}),  # lists every operator at each call
            patched(pir_translated_layer, {"_run_static_graph": functools.partial(self._inline, layers)}),
            _block_arguments_copied(),
            values_mended(self.value_of, lambda value: value.id in self._stored),
            operators_mended(self.corrections),
            appending_mended(),
        )
        with ExitStack() as stack:
            for guard in guards:
                stack.enter_context(guard)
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
    with paddle.amp.auto_cast(enable=False), patched(amp, {"_g_amp_state_": None}):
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
    """Paddle files a trace's values under the program's address, and leaves them there if tracing fails.

    A later program at that address would be handed the freed values, and crash the process.
    """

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


def _block_arguments_copied() -> AbstractContextManager[None]:
    """`Block.args()` points into a vector that moves when a loop's body brings in a new variable.

    pybind then hands out the stale object for any value that lands at its address, and the process crashes.
    """
    original = vars(paddle.pir.Block)["args"]
    return patched(paddle.pir.Block, {"args": lambda block: [value._clone() for value in original(block)]})
