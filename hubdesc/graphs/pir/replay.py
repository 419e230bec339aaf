"""Runs a `Program` through Paddle's eager operators, so that autograd treats it as it treats any model.

While Paddle traces, the same calls add the operators to its program. That is how a loaded layer is exported.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import paddle

from hubdesc.errors import HubDescError, UnsupportedError, UsageError
from hubdesc.graphs.pir.adapter import function_for
from hubdesc.live.compat.operators import operator_dtype
from hubdesc.programs.pir.operators import OPERATORS, Kind
from hubdesc.programs.pir.program import Block, Program, Slot, Step, all_steps, slots_in, slots_read
from hubdesc.programs.pir.pruning import without_dead_steps

_Values = dict[int, Any]


class Replay:
    """A program with its operators looked up. It holds no tensor and never changes."""

    def __init__(self, program: Program) -> None:
        self.program = program = without_dead_steps(replace(program, points={}))
        operators = {step.operator for step in all_steps(program.body)}
        lacking = sorted(o for o in operators - _CONTROL.keys() if not function_for(o))
        if lacking:
            raise UnsupportedError(
                f"the graph needs operators that Paddle {paddle.__version__} lacks: {', '.join(lacking)}",
                features=lacking,
                hint="Use the Paddle release that saved the module, or a later one.",
            )
        self._has_growing_list = "create_array" in operators
        body = program.body
        self._body = _Runner(Block(body.inputs, body.steps, (*body.outputs, *program.updates.values())))

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self.program,)

    def __deepcopy__(self, memo: object) -> Replay:
        return self

    def __call__(self, inputs: Sequence[Any], tensor: Callable[[str], Any]) -> list[Any]:
        """`tensor` gives a stored tensor by name."""
        program, eager = self.program, paddle.in_dynamic_mode()
        if self._has_growing_list and not eager:
            raise UnsupportedError(
                "a loaded graph that collects tensors in a list of varying length cannot be traced again",
                features=["tensor arrays"],
                hint="Export the original model instead, or cut the graph before the list.",
            )
        values: _Values = {slot: tensor(name) for name, slot in program.tensors.items()}
        for name in program.updates:  # backward may still need the value from before the update
            values[program.tensors[name]] = paddle.assign(tensor(name))
        results = self._body(values, inputs)
        if not all(isinstance(result, paddle.Tensor | paddle.pir.Value) for result in results):
            raise UsageError("the graph returns something that is not a tensor")
        count = len(program.body.outputs)
        for name, value in zip(program.updates, results[count:], strict=True):
            with paddle.no_grad():
                _overwrite(tensor(name), value)
        return results[:count]


def _overwrite(target: Any, value: Any) -> None:
    stop_gradient = target.stop_gradient
    paddle.assign(value.detach(), target)
    target.stop_gradient = stop_gradient


class _Call(NamedTuple):
    operator: str
    function: Callable[..., Any]
    arguments: list[Any]  # with gaps for the two fields below
    single_slots: tuple[tuple[int, int], ...]
    other_slots: tuple[tuple[int, Callable[[_Values], Any]], ...]
    results: tuple[int, ...]
    last_use_of: tuple[int, ...]
    blocks: tuple[_Runner, ...]


class _Runner:
    """One block. It lets go of each result after its last use, as Python code does."""

    def __init__(self, block: Block) -> None:
        self._inputs, self._outputs = block.inputs, block.outputs
        unreleased = {slot for step in block.steps for slot in step.results}.difference(block.outputs)
        self._calls: list[_Call] = []
        for step in reversed(block.steps):
            released = unreleased.intersection((*slots_read(step), *step.results))
            unreleased -= released
            self._calls.append(_prepare(step, tuple(released)))
        self._calls.reverse()

    def __call__(self, values: _Values, inputs: Sequence[Any]) -> list[Any]:
        values.update(zip(self._inputs, inputs, strict=True))
        operator = ""
        try:
            for operator, function, template, singles, others, results, released, blocks in self._calls:  # noqa: B007
                arguments = template.copy()
                for position, slot in singles:
                    arguments[position] = values[slot]
                for position, read in others:
                    arguments[position] = read(values)
                returned = function(values, *blocks, *arguments) if blocks else function(*arguments)
                if type(returned) is tuple:
                    values.update(zip(results, returned, strict=True))
                else:
                    (slot,) = results
                    values[slot] = returned
                for slot in released:
                    del values[slot]
        except (HubDescError, MemoryError):
            raise
        except Exception as error:
            raise UsageError(
                f"the graph's {operator} failed: {str(error).strip()}",
                hint="Check the values and the dynamic sizes of the inputs.",
            ) from error
        return [values[slot] for slot in self._outputs]


def _read_list(argument: Any, values: _Values) -> Any:
    if isinstance(argument, Slot):
        return values[argument.index]
    return [values[item.index] if isinstance(item, Slot) else item for item in argument]


def _read_number(argument: Slot, values: _Values) -> Any:
    value = values[argument.index]
    return value.item() if isinstance(value, paddle.Tensor) else value


def _read_sizes(argument: Any, values: _Values) -> Any:
    sizes = _read_list(argument, values)
    if isinstance(sizes, paddle.Tensor):
        return sizes.numpy().ravel().tolist()
    return (
        [s.item() if isinstance(s, paddle.Tensor) else s for s in sizes] if isinstance(sizes, list) else sizes
    )


# Eager operators want Python numbers where traced ones take tensors.
_READERS: dict[Kind, Callable[[Any, _Values], Any]] = {
    Kind.TENSORS: _read_list,
    Kind.OPTIONAL_TENSORS: _read_list,
    Kind.NUMBER_OR_TENSOR: _read_number,
    Kind.INTS_OR_TENSORS: _read_sizes,
}


def _prepare(step: Step, released: tuple[int, ...]) -> _Call:
    arguments: list[Any] = []
    singles, others = [], []
    for position, (name, kind) in enumerate(OPERATORS[step.operator].arguments.items()):
        argument: Any = step.arguments[name]
        if kind is Kind.DTYPE:
            argument = operator_dtype(argument)
        elif kind in _READERS and list(slots_in([argument])):
            others.append((position, functools.partial(_READERS[kind], argument)))
        elif isinstance(argument, Slot):
            singles.append((position, argument.index))
        arguments.append(list(argument) if isinstance(argument, tuple) else argument)
    blocks = tuple(map(_Runner, step.blocks))
    function = _CONTROL.get(step.operator) or function_for(step.operator)
    assert function is not None
    return _Call(
        step.operator, function, arguments, tuple(singles), tuple(others), step.results, released, blocks
    )


def _branch(values: _Values, then: _Runner, otherwise: _Runner, condition: Any) -> tuple[Any, ...]:
    if paddle.in_dynamic_mode():
        return tuple((then if condition else otherwise)(values, ()))
    chosen = paddle.static.nn.cond(condition, lambda: then(values, ()), lambda: otherwise(values, ()))
    return tuple(paddle.utils.flatten(chosen)) if chosen is not None else ()


def _loop(values: _Values, body: _Runner, condition: Any, carried: list[Any]) -> tuple[Any, ...]:
    if not paddle.in_dynamic_mode():
        # Copies, because Paddle's loop writes to the values that it carries.
        state = [paddle.assign(value) for value in (condition, *carried)]
        ended = paddle.static.nn.while_loop(lambda *now: now[0], lambda *now: body(values, now[1:]), state)
        return tuple(ended[1:])
    while condition:
        condition, *carried = body(values, carried)
    return tuple(carried)


_CONTROL: dict[str, Callable[..., Any]] = {"if": _branch, "while": _loop}
