"""What training changes in a graph: its train mode, its dropouts, its norms and where gradients stop."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hubdesc.graph.program import (
    Argument,
    Graph,
    Program,
    Slot,
    Step,
    all_steps,
    rewritten,
    slots_filled,
    with_arguments,
)

_WITH_A_MODE = ("batch_norm", "dropout", "rnn", "rrelu")
_NORMS = ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
_QUANTIZERS = ("fake_quantize_dequantize_moving_average_abs_max", "fake_quantize_moving_average_abs_max")
_UPSCALE, _DOWNSCALE, _STORED_DOWNSCALE = "upscale_in_train", "downscale_in_infer", "downgrade_in_infer"


def both_modes(program: Program) -> dict[str, Program]:
    """Of an export, which holds eval mode alone. Only train mode moves the statistics."""
    fresh = fresh_slots(program)

    def on_copies(step: Step) -> list[Step]:
        if step.operator != "batch_norm" or not step.arguments["trainable_statistics"]:
            return [step]
        copies = {
            name: Step("assign", {"x": step.arguments[name]}, (next(fresh),)) for name in ("mean", "variance")
        }
        arguments = {**step.arguments, **{name: Slot(copy.results[0]) for name, copy in copies.items()}}
        return [*copies.values(), replace(step, arguments=arguments)]

    train = with_arguments(
        program.body, lambda step: {"is_test": False} if step.operator in _WITH_A_MODE else {}
    )
    return {
        "eval": replace(program, body=rewritten(program.body, on_copies)),
        "train": replace(program, body=train),
    }


def with_gradients_stopped(program: Program, variables: Collection[str]) -> Program:
    stopped = {slot for slot, name in program.variables.items() if name in variables}
    stopped.update(point.slot for name, point in program.points.items() if name in variables)
    fresh = fresh_slots(program)

    def stop(step: Step) -> list[Step]:
        before = {slot: next(fresh) for slot in step.results if slot in stopped}
        results = tuple(before.get(slot, slot) for slot in step.results)
        cuts = [Step("detach", {"x": Slot(source)}, (slot,)) for slot, source in before.items()]
        return [replace(step, results=results), *cuts] if cuts else [step]

    return replace(program, body=rewritten(program.body, stop)) if stopped else program


def fresh_slots(program: Program) -> Iterator[int]:
    yield from itertools.count(max({*slots_filled(program), *program.types}, default=0) + 1)


class Rate(NamedTuple):
    p: float
    mode: str  # as paddle.nn.Dropout spells it
    training: bool | None = None  # None follows the program's mode


def rates(graph: Graph) -> dict[Hashable, Rate]:
    """The dropouts of an export, in running order. An RNN with several layers has one between them."""
    programs = graph.each_program() if graph.is_export else ()
    steps = (step for program in programs for step in all_steps(program.body))
    return {_identity(step): rate for step in steps if (rate := _rate(step))}


def with_rates(program: Program, new: Mapping[Hashable, Rate]) -> Program:
    def changes(step: Step) -> dict[str, Argument]:
        rate = new.get(_identity(step)) if _rate(step) else None
        if rate is None:
            return {}
        if step.operator == "rnn":  # its is_test also decides whether it has a gradient
            return {"dropout_prob": 0.0 if rate.training is False else rate.p}
        is_test = step.arguments["is_test"] if rate.training is None else not rate.training
        mode = _UPSCALE if rate.mode == _UPSCALE else _STORED_DOWNSCALE
        return {"p": rate.p, "mode": mode, "is_test": is_test}

    return replace(program, body=with_arguments(program.body, changes)) if new else program


def _identity(step: Step) -> Hashable:
    """The same in each program that has the step."""
    return step.source or step.results


def _rate(step: Step) -> Rate | None:
    is_stacked_rnn = step.operator == "rnn" and step.arguments["num_layers"] != 1
    p = step.arguments["dropout_prob"] if is_stacked_rnn else step.arguments.get("p")
    if (
        not (is_stacked_rnn or step.operator == "dropout")
        or not isinstance(p, int | float)
        or not 0 <= p <= 1
    ):
        return None
    # The graph holds a float32; its shortest decimal is the rate that the author wrote.
    mode = _DOWNSCALE if step.arguments["mode"] in (_DOWNSCALE, _STORED_DOWNSCALE) else _UPSCALE
    return Rate(float(str(np.float32(p))), mode)


def norm_tensors(graph: Graph) -> dict[str, str]:
    """The operator that each scale, bias and running statistic is for."""
    return dict(_read_as(graph, _NORMS, ("mean", "variance", "scale", "bias")))


def statistic_names(graph: Graph) -> set[str]:
    """The running means and variances of the batch norms, and the running ranges of the quantizers."""
    means = _read_as(graph, _NORMS, ("mean", "variance"))
    return {name for name, _ in (*means, *_read_as(graph, _QUANTIZERS, ("in_scale", "in_accum", "in_state")))}


def moved_in_training(graph: Graph) -> set[str]:
    """What only train mode writes, as a norm of the user's own does its statistics."""
    return {
        name
        for modes in graph.programs.values()
        for name in modes["train"].updates.keys() - modes["eval"].updates.keys()
    }


def with_statistics_held(program: Program, held: Mapping[str, bool]) -> Program:
    """By a statistic's name, its norm uses it and leaves it alone (True), or updates it (False)."""
    if not held:
        return program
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
    graph: Graph, operators: tuple[str, ...], arguments: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    for program in graph.each_program():
        names = _names(program)
        for step in all_steps(program.body):
            if step.operator in operators:
                given = map(step.arguments.get, arguments)
                yield from ((names[slot], step.operator) for slot in given if slot in names)


def _names(program: Program) -> dict[Argument, str]:
    """The stored tensor in each slot that holds one, or a copy of one."""
    names: dict[Argument, str] = {Slot(slot): name for name, slot in program.tensors.items()}
    for step in all_steps(program.body):
        if step.operator in ("assign", "detach") and step.arguments["x"] in names:
            names |= dict.fromkeys(map(Slot, step.results), names[step.arguments["x"]])
    return names
