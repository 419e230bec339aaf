"""The dropouts of an export, whose rates its user may change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hubdesc.programs.pir.program import Argument, Graph, Program, Step, all_steps, with_arguments

_UPSCALE, _DOWNSCALE, _STORED_DOWNSCALE = "upscale_in_train", "downscale_in_infer", "downgrade_in_infer"


class Rate(NamedTuple):
    p: float
    mode: str  # as paddle.nn.Dropout spells it
    training: bool | None = None  # None follows the program's mode


def rates(graph: Graph) -> list[Rate]:
    """In running order. An RNN with several layers counts, for the dropout between them."""
    modes = next(iter(graph.programs.values()), None) if graph.is_export else None
    return list(filter(None, map(_rate, all_steps(modes["eval"].body)))) if modes else []


def with_rates(program: Program, new: Sequence[Rate]) -> Program:
    remaining = iter(new)

    def changes(step: Step) -> dict[str, Argument]:
        rate = next(remaining, None) if _rate(step) else None
        if rate is None:
            return {}
        if step.operator == "rnn":  # its is_test also decides whether it has a gradient
            return {"dropout_prob": 0.0 if rate.training is False else rate.p}
        is_test = step.arguments["is_test"] if rate.training is None else not rate.training
        mode = _UPSCALE if rate.mode == _UPSCALE else _STORED_DOWNSCALE
        return {"p": rate.p, "mode": mode, "is_test": is_test}

    return replace(program, body=with_arguments(program.body, changes))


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
