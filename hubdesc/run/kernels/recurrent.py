"""GRU, LSTM and Viterbi decoding. All sequences advance together, the longest first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.ragged import Ragged
from hubdesc.run.internals import whole_gru
from hubdesc.run.kernels.common import (
    Array,
    Kernel,
    Tensor,
    constant,
    dense,
    layout,
    on_host,
    require,
    sequences,
    take_rows,
)

_ACTIVATIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": functional.sigmoid,
    "tanh": paddle.tanh,
    "relu": functional.relu,
    "identity": lambda x: x,
}


class _Schedule:
    """Rows in order of time. The sequences that are still running are always the first ones."""

    def __init__(self, lengths: Sequence[int] | Array, reverse: bool = False) -> None:
        counts = np.asarray(lengths, "int64")
        _, owners, times = layout(counts)
        if reverse:
            times = counts[owners] - 1 - times
        self.sequences = np.argsort(-counts, kind="stable")
        self.rows = np.lexsort((np.argsort(self.sequences)[owners], times))
        self.sizes: list[int] = np.bincount(times).tolist()

    def by_time(self, x: Tensor) -> list[Tensor]:
        return list(paddle.split(take_rows(x, self.rows), self.sizes)) if self.sizes else []

    def by_sequence(self, steps: list[Tensor], state: Tensor) -> Tensor:
        return take_rows(paddle.concat(steps) if steps else state, np.argsort(self.rows))

    def first_state(self, given: Tensor | None, width: int, like: Tensor) -> Tensor:
        shape = [len(self.sequences), width]
        if given is None:
            return paddle.zeros(shape, like.dtype)
        require(given.shape == shape, f"the initial state must have shape {shape}")
        return take_rows(given, self.sequences)


def _running(state: Tensor, step: Tensor) -> Tensor:
    return state if state.shape[0] == step.shape[0] else state[: step.shape[0]]


def gru(x: Ragged, weight: Tensor, bias: Tensor | None, initial: Tensor | None, *options: Any) -> Tensor:
    width = weight.shape[0]
    fitting = sequences(x).data.shape[1:] == weight.shape[1:] == [3 * width]
    require(
        fitting and (bias is None or bias.shape == [1, 3 * width]), "the input, weight and bias do not fit"
    )
    if initial is None and x.data.size and all(_is_plain(t) for t in (x.data, weight, bias) if t is not None):
        # A step is a dozen small operations, so stepping in Python takes more than twice as long.
        return whole_gru(x.data, x.lengths, weight, bias, *options)

    # The weight is declared [D, 3D], but holds a [D, 2D] block and then a [D, D] block.
    for_gates, for_candidate = paddle.split(paddle.flatten(weight), [2 * width * width, width * width])
    for_update, for_reset = (w.contiguous() for w in paddle.split(for_gates.reshape([width, -1]), 2, 1))
    for_candidate = for_candidate.reshape([width, width])
    (activation, gate), (is_reverse, origin_mode) = map(_ACTIVATIONS.__getitem__, options[:2]), options[2:]

    schedule = _Schedule(x.lengths, is_reverse)
    inputs = paddle.split(x.data if bias is None else x.data + bias, 3, 1)
    state, states = schedule.first_state(initial, width, weight), []
    for to_update, to_reset, to_candidate in zip(*map(schedule.by_time, inputs), strict=True):
        state = _running(state, to_update)
        update = gate(to_update + state @ for_update)
        reset = gate(to_reset + state @ for_reset)
        candidate = activation(to_candidate + (reset * state) @ for_candidate)
        start, end = (candidate, state) if origin_mode else (state, candidate)
        state = start + update * (end - start)  # paddle.lerp gives its weight no gradient
        states.append(state)
    return schedule.by_sequence(states, state)


def _is_plain(x: Tensor) -> bool:
    """Float32 on the CPU, with no gradient to record."""
    recording = paddle.is_grad_enabled() and not x.stop_gradient
    return bool(x.place.is_cpu_place() and x.dtype == paddle.float32 and not recording)


def _clipped(x: Tensor, bound: float) -> Tensor:
    return paddle.clip(x, -bound, bound) if bound > 0 else x


def lstm(
    x: Ragged,
    weight: Tensor,
    bias: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    projection: Tensor | None,
    use_peepholes: bool,
    is_reverse: bool,
    *options: Any,
) -> tuple[Tensor, Tensor]:
    require((hidden is None) == (cell is None), "H0 and C0 must be given together")
    gate, squash, activation, projecting = map(_ACTIVATIONS.__getitem__, options[:4])
    cell_clip, projection_clip = options[4:]
    width = weight.shape[1] // 4
    require(
        sequences(x).data.shape[1:] == weight.shape[1:] == [4 * width],
        "the input must be four times the cell's width",
    )
    gate_bias, *peepholes = paddle.split(paddle.flatten(bias), [4 * width] + [width] * 3 * use_peepholes)

    schedule = _Schedule(x.lengths, is_reverse)
    hidden = schedule.first_state(hidden, weight.shape[0], weight)
    cell = schedule.first_state(cell, width, weight)
    hiddens, cells = [], []
    for step in schedule.by_time(x.data + gate_bias):
        cell = _running(cell, step)
        candidate, admit, forget, emit = paddle.split(
            step + paddle.matmul(_running(hidden, step), weight), 4, 1
        )
        if peepholes:
            admit, forget = admit + cell * peepholes[0], forget + cell * peepholes[1]
        cell = activation(candidate) * gate(admit) + cell * gate(forget)
        cell = _clipped(cell, cell_clip)
        hidden = gate(emit + cell * peepholes[2] if peepholes else emit) * squash(cell)
        if projection is not None:
            hidden = _clipped(projecting(paddle.matmul(hidden, projection)), projection_clip)
        hiddens.append(hidden)
        cells.append(cell)
    return schedule.by_sequence(hiddens, hidden), schedule.by_sequence(cells, cell)


def crf_decoding(emission: Tensor | Ragged, transition: Tensor, given: Tensor | None) -> Tensor:
    if given is None:
        require(isinstance(emission, Ragged), "Emission has neither LoD nor Length")
        return constant(_viterbi(on_host(emission.data), emission.lengths, on_host(transition))[:, None])
    scores, lengths = on_host(dense(emission)), on_host(given).ravel()
    real = np.arange(scores.shape[1]) < lengths[:, None]
    require((real.sum(1) == lengths).all(), "the lengths do not fit the padded batch")
    path = np.zeros(real.shape, "int64")
    path[real] = _viterbi(scores[real], lengths, on_host(transition))
    return constant(path)


def _viterbi(emission: Array, lengths: Sequence[int] | Array, transition: Array) -> Array:
    _, tags = emission.shape
    require(transition.shape == (tags + 2, tags), "Transition does not fit the number of tags")
    first, last, moves = transition[0], transition[1], transition[2:]
    schedule = _Schedule(lengths)
    path = np.zeros(len(emission), "int64")
    if not schedule.sizes:
        return path
    rows = np.split(schedule.rows, np.cumsum(schedule.sizes)[:-1])
    scores = [first + emission[rows[0]]]
    # [score, 1] @ [1, move] is score + move exactly, and several times faster than broadcasting.
    left = np.ones((tags, len(rows[0]), 2), emission.dtype)
    right = np.stack([np.ones_like(moves), moves], 1)
    for step in rows[1:]:
        left[:, : len(step), 0] = scores[-1][: len(step)].T
        scores.append((left[:, : len(step)] @ right).max(0) + emission[step])
    # Only the chosen tag's predecessor is looked for, which spares an argmax over every pair of tags.
    chosen = path[:0]
    for step, score in zip(reversed(rows), reversed(scores), strict=True):
        onward = np.concatenate([moves.T[chosen], np.broadcast_to(last, (len(step) - len(chosen), tags))])
        path[step] = chosen = (score + onward).argmax(1)
    return path


KERNELS: Mapping[str, Kernel] = {"crf_decoding": crf_decoding, "gru": gru, "lstm": lstm}
