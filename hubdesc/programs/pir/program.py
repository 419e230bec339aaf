"""A traced method as plain data: steps without side effects that fill numbered slots, each slot once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

MODES = ("eval", "train")


@dataclass(frozen=True)
class Slot:
    """An argument that is an input, a stored tensor or the result of an earlier step."""

    index: int


Argument: TypeAlias = "bool | int | float | str | Slot | tuple[Argument, ...] | None"


@dataclass(frozen=True)
class Step:
    """One operator. `if` has two blocks; `while` has one, whose outputs start with the next condition."""

    operator: str
    arguments: Mapping[str, Argument]
    results: tuple[int, ...]
    blocks: tuple[Block, ...] = ()


@dataclass(frozen=True)
class Block:
    """Steps, which may also read the slots of the blocks around them."""

    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    """One signature in one mode. Stored `tensors` are read before the body, `updates` written after."""

    body: Block
    tensors: Mapping[str, int]
    updates: Mapping[str, int]


# Signature, then mode.
Programs: TypeAlias = Mapping[str, Mapping[str, Program]]


def all_steps(block: Block) -> Iterator[Step]:
    """The steps of a block and of the blocks inside it."""
    for step in block.steps:
        yield step
        for inner in step.blocks:
            yield from all_steps(inner)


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


def operators_used(programs: Programs) -> set[str]:
    return {
        step.operator
        for modes in programs.values()
        for program in modes.values()
        for step in all_steps(program.body)
    }
