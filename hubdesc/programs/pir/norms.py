"""Which stored tensors belong to a norm, and norms that hold their statistics."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hubdesc.programs.pir.program import Argument, Program, Programs, Slot, Step, all_steps, with_arguments

_NORMS = ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
_QUANTIZERS = ("fake_quantize_dequantize_moving_average_abs_max", "fake_quantize_moving_average_abs_max")


def norm_tensors(programs: Programs) -> dict[str, str]:
    """The operator that each scale, bias and running statistic is for."""
    return dict(_read_as(programs, _NORMS, ("mean", "variance", "scale", "bias")))


def statistic_names(programs: Programs) -> set[str]:
    """The running means and variances of the batch norms, and the running ranges of the quantizers."""
    means = _read_as(programs, _NORMS, ("mean", "variance"))
    return {
        name for name, _ in (*means, *_read_as(programs, _QUANTIZERS, ("in_scale", "in_accum", "in_state")))
    }


def moved_in_training(programs: Programs) -> set[str]:
    """What only train mode writes, as a norm of the user's own does its statistics."""
    return {
        name
        for modes in programs.values()
        for name in modes["train"].updates.keys() - modes["eval"].updates.keys()
    }


def with_statistics_held(program: Program, held: Mapping[str, bool]) -> Program:
    """By a statistic's name, its norm uses it and leaves it alone (True), or updates it (False)."""
    names = _names(program)

    def changes(step: Step) -> dict[str, Argument]:
        if step.operator in _QUANTIZERS and held.get(names.get(step.arguments["in_scale"], "")):
            return {"is_test": True}
        name = names.get(step.arguments["mean"]) if step.operator == "batch_norm" else None
        if name is None or name not in held:
            return {}
        return {"use_global_stats": True} if held[name] else {"use_global_stats": False, "is_test": False}

    updates = {name: slot for name, slot in program.updates.items() if not held.get(name)}
    return replace(program, body=with_arguments(program.body, changes), updates=updates)


def _read_as(
    programs: Programs, operators: tuple[str, ...], arguments: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    for modes in programs.values():
        for program in modes.values():
            names = _names(program)
            for step in all_steps(program.body):
                if step.operator in operators:
                    given = map(step.arguments.get, arguments)
                    yield from ((names[slot], step.operator) for slot in given if slot in names)


def _names(program: Program) -> dict[Argument, str]:
    """The stored tensor in each slot that holds one, detached or not."""
    names: dict[Argument, str] = {Slot(slot): name for name, slot in program.tensors.items()}
    for step in all_steps(program.body):
        if step.operator == "detach" and step.arguments["x"] in names:
            names |= dict.fromkeys(map(Slot, step.results), names[step.arguments["x"]])
    return names
