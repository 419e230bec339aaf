"""Which stored tensors belong to a norm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hubdesc.programs.pir.program import Argument, Program, Programs, Slot, Step, all_steps, with_arguments

_NORMS = ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")


def norm_tensors(programs: Programs) -> dict[str, str]:
    """The operator that each scale, bias and running statistic is for."""
    return dict(_read_as(programs, ("mean", "variance", "scale", "bias")))


def statistic_names(programs: Programs) -> set[str]:
    return {name for name, _ in _read_as(programs, ("mean", "variance"))}


def with_statistics_held(program: Program, held: Mapping[str, bool]) -> Program:
    """By the name of its mean, a batch norm uses its running statistics (True) or updates them (False)."""
    names = _names(program)

    def changes(step: Step) -> dict[str, Argument]:
        name = names.get(step.arguments["mean"]) if step.operator == "batch_norm" else None
        if name is None or name not in held:
            return {}
        return {"use_global_stats": True} if held[name] else {"use_global_stats": False, "is_test": False}

    return replace(program, body=with_arguments(program.body, changes))


def _read_as(programs: Programs, arguments: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for modes in programs.values():
        for program in modes.values():
            names = _names(program)
            for step in all_steps(program.body):
                if step.operator in _NORMS:
                    given = map(step.arguments.get, arguments)
                    yield from ((names[slot], step.operator) for slot in given if slot in names)


def _names(program: Program) -> dict[Argument, str]:
    """The stored tensor in each slot that holds one, detached or not."""
    names: dict[Argument, str] = {Slot(slot): name for name, slot in program.tensors.items()}
    for step in all_steps(program.body):
        if step.operator == "detach" and step.arguments["x"] in names:
            names |= dict.fromkeys(map(Slot, step.results), names[step.arguments["x"]])
    return names
