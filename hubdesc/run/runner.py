"""Runs a `Program` through Paddle's eager operators, so that autograd treats it as it treats any model.

While Paddle traces, the same calls add the operators to its program. That is how a loaded layer is exported.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import paddle

from hubdesc.errors import HubDescError, UnsupportedError, UsageError
from hubdesc.graph.older_kernels import for_kernels_of
from hubdesc.graph.operators import OPERATORS, WITH_EFFECTS, Kind
from hubdesc.graph.program import Block, Program, Slot, Step, Type, all_steps, slots_in, slots_read
from hubdesc.graph.pruning import has_gradient, without_dead_steps
from hubdesc.graph.speeding import for_the_cpu
from hubdesc.model.internals import current_place
from hubdesc.ragged import Ragged
from hubdesc.run import control, shielding
from hubdesc.run.internals import as_traced, operator_dtype
from hubdesc.run.kernels.common import RELEASE, Kernel, dense, require
from hubdesc.run.kernels.structure import Unset
from hubdesc.run.kernels.table import kernel_for, plain_kernel

_Values = dict[int, Any]


def require_kernels(programs: Iterable[Program]) -> None:
    operators = {step.operator for program in programs for step in all_steps(program.body)}
    if lacking := sorted(each for each in operators - control.EAGER.keys() if not plain_kernel(each)):
        raise UnsupportedError(
            f"the graph needs operators that Paddle {paddle.__version__} lacks: {', '.join(lacking)}",
            features=lacking,
            hint="Use the Paddle release that saved the module, or a later one.",
        )


class Runner:
    """A program with its kernels looked up. It holds no tensor and never changes.

    It runs what the outputs and the updates need, and the steps with one of the `effects`. If it is
    `respelled_for` a mode, it runs faster steps on the CPU, which may round differently. No trace sees those.
    """

    def __init__(
        self, program: Program, effects: Collection[str] = WITH_EFFECTS, respelled_for: str = ""
    ) -> None:
        self.program = program = without_dead_steps(replace(program, points={}), effects)
        require_kernels([program])
        self._effects, self._has_gradient = effects, has_gradient(program)
        self._respelled_for = respelled_for

    @functools.cached_property
    def _eager(self) -> _Body:
        return _body_of(self.program, is_traced=False)

    @functools.cached_property
    def _respelled(self) -> _Body:
        return _body_of(
            without_dead_steps(for_the_cpu(self._respelled_for, self.program), self._effects), is_traced=False
        )

    def _eager_body(self) -> _Body:
        return (
            self._respelled
            if self._respelled_for and isinstance(current_place(), paddle.CPUPlace)
            else self._eager
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.program, self._effects, self._respelled_for)

    def __deepcopy__(self, memo: object) -> Runner:
        return self

    def __call__(self, inputs: Sequence[Any], tensor: Callable[[str], Any]) -> list[Any]:
        """`tensor` gives a stored tensor by name."""
        program, is_eager = self.program, paddle.in_dynamic_mode()
        values: _Values = {slot: tensor(name) for name, slot in program.tensors.items()}
        if not is_eager:
            _require_traceable(program)
            values = {slot: as_traced(value) for slot, value in values.items()}
        for name in program.updates:  # backward may still need the value from before the update
            values[program.tensors[name]] = paddle.assign(tensor(name))
        body = self._eager_body() if is_eager else shielding.shielded(_body_of(program, is_traced=True))
        if self._has_gradient:
            results = body(values, inputs)
        else:
            with paddle.no_grad():
                results = body(values, inputs)
        for result in results:
            if isinstance(result, Unset):
                result.refuse()
            if not isinstance(result, paddle.Tensor | paddle.pir.Value | Ragged):
                raise UsageError("the graph returns something that is not a tensor")
        count = len(program.body.outputs)
        for name, value in zip(program.updates, results[count:], strict=True):
            with paddle.no_grad():
                _overwrite(tensor(name), value)
        return results[:count]


def _body_of(program: Program, is_traced: bool) -> _Body:
    """It returns the outputs, and then the updates."""
    program = for_kernels_of(RELEASE, program)
    block = replace(program.body, outputs=(*program.body.outputs, *program.updates.values()))
    return _Body(block, program.types, is_traced)


def _require_traceable(program: Program) -> None:
    for step in all_steps(program.body):
        if step.operator == "create_array":
            raise UnsupportedError(
                "a graph that collects tensors in a list cannot be exported, and cannot be traced again",
                features=["tensor arrays"],
                path=step.source,
                hint="Export the original model instead, or cut the graph before the list.",
            )


def _overwrite(target: Any, value: Any) -> None:
    stop_gradient = target.stop_gradient
    paddle.assign(value.detach(), target)
    target.stop_gradient = stop_gradient


class _Call(NamedTuple):
    step: Step
    kernel: Kernel
    arguments: list[Any]  # with gaps for the two fields below
    single_slots: tuple[tuple[int, int], ...]
    other_slots: tuple[tuple[int, Callable[[_Values], Any]], ...]
    results: tuple[int, ...]
    last_use_of: tuple[int, ...]


class _Body:
    """One block. It lets go of each result after its last use, as Python code does."""

    def __init__(self, block: Block, types: Mapping[int, Type], is_traced: bool) -> None:
        self._inputs, self._outputs = block.inputs, block.outputs
        unreleased = {slot for step in block.steps for slot in step.results}.difference(block.outputs)
        self._calls: list[_Call] = []
        for step in reversed(block.steps):
            released = unreleased.intersection((*slots_read(step), *step.results))
            unreleased -= released
            self._calls.append(_prepare(step, types, is_traced, tuple(released)))
        self._calls.reverse()

    def __call__(self, values: _Values, inputs: Sequence[Any]) -> list[Any]:
        values.update(zip(self._inputs, inputs, strict=True))
        for step, kernel, template, singles, others, results, released in self._calls:
            try:
                arguments = template.copy()
                for position, slot in singles:
                    arguments[position] = values[slot]
                for position, read in others:
                    arguments[position] = read(values)
                returned = kernel(*arguments)
                if type(returned) is tuple:
                    values.update(zip(results, returned, strict=True))
                else:
                    (slot,) = results
                    values[slot] = returned
            except MemoryError:
                raise
            except HubDescError as error:
                error.path = error.path or step.source
                raise
            except Exception as error:
                raise _failure(step, values, error) from error
            for slot in released:
                del values[slot]
        return [values[slot] for slot in self._outputs]


def _failure(step: Step, values: _Values, error: Exception) -> UsageError:
    operands = [dense(values.get(slot)) for slot in slots_in(step.arguments.values())]
    for operand in operands:
        if isinstance(operand, Unset):
            operand.refuse()
    shapes = ", ".join(str(list(each.shape)) for each in operands if hasattr(each, "shape"))
    return UsageError(
        f"the graph's {step.operator} failed: {str(error).strip()}",
        path=step.source,
        hint=f"Its inputs had the shapes {shapes or '[]'}. Check the inputs' values and dynamic sizes.",
    )


def _read_list(argument: Any, values: _Values) -> Any:
    if isinstance(argument, Slot):
        return values[argument.index]
    return [values[item.index] if isinstance(item, Slot) else item for item in argument]


def _number(value: Any) -> Any:
    if not isinstance(value, paddle.Tensor):
        return value
    require(value.size == 1, f"a tensor of shape {list(value.shape)} stands in the place of one number")
    return value.item()


def _read_sizes(argument: Any, values: _Values) -> Any:
    sizes = _read_list(argument, values)
    if isinstance(sizes, paddle.Tensor):
        return sizes.numpy().ravel().tolist()
    if not isinstance(sizes, list):
        return sizes
    return list(map(_number, sizes)) if paddle.in_dynamic_mode() else paddle.utils.get_int_tensor_list(sizes)


# Eager operators want Python numbers where traced ones take tensors.
_READERS: dict[Kind, Callable[[Any, _Values], Any]] = {
    Kind.TENSORS: _read_list,
    Kind.OPTIONAL_TENSORS: _read_list,
    Kind.NUMBER_OR_TENSOR: lambda argument, values: _number(values[argument.index]),
    Kind.INTS_OR_TENSORS: _read_sizes,
}


def _prepare(step: Step, types: Mapping[int, Type], is_traced: bool, released: tuple[int, ...]) -> _Call:
    arguments: list[Any] = []
    singles: list[tuple[int, int]] = []
    others: list[tuple[int, Callable[[_Values], Any]]] = []
    for position, block in enumerate(step.blocks):  # each comes as a function of its inputs
        others.append((position, functools.partial(functools.partial, _Body(block, types, is_traced))))
        arguments.append(None)
    for position, (name, kind) in enumerate(OPERATORS[step.operator].arguments.items(), len(arguments)):
        argument: Any = step.arguments[name]
        if kind is Kind.DTYPE:
            argument = operator_dtype(argument)
        elif kind in _READERS and list(slots_in([argument])):
            others.append((position, functools.partial(_READERS[kind], argument)))
        elif isinstance(argument, Slot):
            singles.append((position, argument.index))
        arguments.append(list(argument) if isinstance(argument, tuple) else argument)
    kernel = (control.TRACED if is_traced else control.EAGER).get(step.operator) or kernel_for(
        step, types, is_traced
    )
    if is_traced and step.operator == "while":
        (body,) = step.blocks
        read = {*body.outputs, *(slot for inner in body.steps for slot in slots_read(inner))}
        unread = {
            at: types.get(body.outputs[1 + at], Type())
            for at, slot in enumerate(body.inputs)
            if slot not in read
        }
        kernel = functools.partial(kernel, unread=unread)
    return _Call(step, kernel, arguments, tuple(singles), tuple(others), step.results, released)
