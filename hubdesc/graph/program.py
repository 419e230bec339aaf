"""A graph as plain data: steps without side effects that fill numbered slots, each slot once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

MODES = ("eval", "train")
MAX_BLOCK_DEPTH = 32
# The name of a program that takes the inputs of all signatures, for a cut that no one of them can feed.
ALL_INPUTS = ""


class Type(NamedTuple):
    """What a slot holds, or for a list what its items do. None is not known.

    The rank and the dtype always hold. A size is -1 if it is dynamic, and else the one that was
    declared, which an export that is fed other sizes does not keep to.
    """

    shape: tuple[int, ...] | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Slot:
    """An argument that is an input, a stored tensor or the result of an earlier step."""

    index: int


Argument: TypeAlias = "bool | int | float | str | Slot | tuple[Argument, ...] | None"

# What a method takes or returns. `Slot(i)` is its i-th tensor, and `...` an input that a cut left unread.
Structure: TypeAlias = (
    "Argument | EllipsisType | list[Structure] | tuple[Structure, ...] | dict[str | int, Structure]"
)


@dataclass(frozen=True)
class Step:
    """One operator. `if` has two blocks; `while` has one, whose outputs start with the next condition."""

    operator: str
    arguments: Mapping[str, Argument]
    results: tuple[int, ...]
    blocks: tuple[Block, ...] = ()
    source: str = ""  # the operator of a file that it was made from, for messages


@dataclass(frozen=True)
class Block:
    """Steps, which may also read the slots of the blocks around them."""

    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


class Point(NamedTuple):
    """A value of the outermost block at which a program can be cut."""

    slot: int
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Program:
    """One signature in one mode. Stored `tensors` are read before the body, `updates` written after."""

    body: Block
    tensors: Mapping[str, int]
    updates: Mapping[str, int]
    points: Mapping[str, Point] = field(default_factory=dict)  # in running order
    types: Mapping[int, Type] = field(default_factory=dict)
    variables: Mapping[int, str] = field(default_factory=dict)  # the names that `stop_gradient` goes by
    ragged: Mapping[int, bool] = field(default_factory=dict)  # inputs that may (False) or must be a Ragged
    takes: Mapping[str, Structure] | None = None  # by argument; None where each is one tensor
    returns: Structure = None  # None where it was not recorded
    refusal: str = ""  # why the model does not run in this mode; the body then holds the steps up to there


# Signature, then mode.
Programs: TypeAlias = Mapping[str, Mapping[str, Program]]


@dataclass(frozen=True)
class Graph:
    programs: Programs
    internal_names: Mapping[str, str] = field(default_factory=dict)  # Paddle's name for each parameter
    is_export: bool = False  # not traced: it has its train mode from `modes.both_modes`

    def each_program(self) -> Iterator[Program]:
        for modes in self.programs.values():
            yield from modes.values()


def all_steps(block: Block) -> Iterator[Step]:
    """The steps of a block and of the blocks inside it."""
    for step in block.steps:
        yield step
        for inner in step.blocks:
            yield from all_steps(inner)


def rewritten(block: Block, rewrite: Callable[[Step], Iterable[Step]]) -> Block:
    """A copy with other steps in the place of each. Inner blocks come first."""
    steps: list[Step] = []
    for step in block.steps:
        if step.blocks:
            step = replace(step, blocks=tuple(rewritten(inner, rewrite) for inner in step.blocks))
        steps += rewrite(step)
    return replace(block, steps=tuple(steps))


def with_arguments(block: Block, changes: Callable[[Step], Mapping[str, Argument]]) -> Block:
    """A copy in which each step has some arguments replaced."""

    def rewrite(step: Step) -> list[Step]:
        changed = changes(step)
        return [replace(step, arguments={**step.arguments, **changed}) if changed else step]

    return rewritten(block, rewrite)


def filled(structure: Structure, value: Callable[[int], Any]) -> Any:
    """A copy of the structure with `value(i)` for each `Slot(i)`."""
    if isinstance(structure, dict):
        return {key: filled(item, value) for key, item in structure.items()}
    if isinstance(structure, list | tuple):
        return type(structure)(filled(item, value) for item in structure)
    return value(structure.index) if isinstance(structure, Slot) else structure


def leaves(structure: Structure) -> list[int]:
    found: list[int] = []
    filled(structure, found.append)
    return found


def slots_in(arguments: Iterable[Argument]) -> Iterator[int]:
    for argument in arguments:
        if isinstance(argument, Slot):
            yield argument.index
        elif isinstance(argument, tuple):
            yield from slots_in(argument)


def slots_read(step: Step) -> Iterator[int]:
    """Every slot that a step reads, in its blocks too."""
    yield from slots_in(step.arguments.values())
    for block in step.blocks:
        yield from block.outputs
        for inner in block.steps:
            yield from slots_read(inner)


def slots_filled(program: Program) -> set[int]:
    slots = {*program.tensors.values(), *program.body.inputs}
    for step in all_steps(program.body):
        slots.update(step.results, *(block.inputs for block in step.blocks))
    return slots
