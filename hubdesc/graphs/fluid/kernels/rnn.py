"""The recurrent layers of Paddle 2, and its decoders, which work on padded batches."""

from __future__ import annotations

from collections.abc import Callable

import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    kernel,
    on_host,
    plain,
    require,
)
from hubdesc.live.compat import fluid as native

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


@kernel("rnn")
def rnn(
    op: Settings,
    x: Tensor,
    first_states: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    dropout: Callable[[Tensor], Tensor],
    training: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Layer by layer, so that the dropout between two is the layer's own. All matrices precede all biases."""
    ways, layers = 1 + op.is_bidirec, op.num_layers
    require(len(weights) == 4 * ways * layers, "the number of weights does not fit the layers")
    require(len(first_states) == 1 + (op.mode == "LSTM"), "the number of states does not fit the mode")
    if paddle.in_dynamic_mode():
        _require_fit(op, x, first_states, weights, lengths)
    is_test = not (paddle.is_grad_enabled() if paddle.in_dynamic_mode() else training)
    last_states = []
    for layer in range(layers):
        starts = 2 * ways * layer, 2 * ways * (layers + layer)
        own = [weight for start in starts for weight in weights[start : start + 2 * ways]]
        states = [state[ways * layer : ways * (layer + 1)] for state in first_states]
        x, states = native.recurrent_layer(
            dropout(x) if layer else x, states, own, lengths, op.mode, op.hidden_size, is_test
        )
        last_states.append(states)
    return x, [paddle.concat(list(parts)) for parts in zip(*last_states, strict=True)]


def _require_fit(
    op: Settings, x: Tensor, states: list[Tensor], weights: list[Tensor], lengths: Tensor | None
) -> None:
    """Paddle's kernel reads out of bounds where these disagree."""
    require(x.ndim == 3 and 0 not in x.shape, "the input needs steps, a batch and features")
    steps, batch, features = x.shape
    ways, width, rows = 1 + op.is_bidirec, op.hidden_size, _GATES[op.mode] * op.hidden_size
    fans = [features] * ways + [ways * width] * (ways * (op.num_layers - 1))
    shapes = [[rows, n] for fan in fans for n in (fan, width)] + [[rows]] * (2 * len(fans))
    require([list(weight.shape) for weight in weights] == shapes, "the weights do not fit the input")
    require(all(list(s.shape) == [len(fans), batch, width] for s in states), "a state does not fit the input")
    if lengths is not None:
        counts = on_host(lengths)
        require(counts.shape == (batch,), "it needs one length for each sequence")
        require(((counts >= 0) & (counts <= steps)).all(), "a length is negative, or beyond the input's")


@kernel("viterbi_decode")
def viterbi_decode(
    op: Settings, scores: Tensor, transitions: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    if paddle.in_dynamic_mode():
        batch, steps, tags = scores.shape
        counts = on_host(lengths)
        require(list(transitions.shape) == [tags, tags] and counts.shape == (batch,), "the shapes disagree")
        require(counts.min() >= 0 and 0 < counts.max() <= steps, "a length does not fit the input")
    best, path = paddle.text.viterbi_decode(scores, transitions, lengths, op.include_bos_eos_tag)
    return best, path


plain({"gather_tree": functional.gather_tree})
