"""Norms and dropout."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.fluid.schema import (
    IGNORED,
    LAYOUT,
    Rule,
    Settings,
    channels_first,
    each,
    flag,
    integer,
    number,
    one_of,
)


def _batch_norm(
    g: Builder, op: Settings, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> Any:
    # Channels come first because a traced channel-last norm can leave later predictors in that layout.
    settings = op.momentum, op.epsilon, "NCHW", op.use_global_stats, op.trainable_statistics
    return g.one("batch_norm", x, mean, variance, scale, bias, True, *settings)


def _affine_channel(g: Builder, op: Settings, x: Value, scale: Value, bias: Value) -> Any:
    axis = 1 if op.data_layout == "NCHW" else x.rank - 1
    return x * g.along(scale, axis, x.rank) + g.along(bias, axis, x.rank)


def _local_response_norm(g: Builder, op: Settings, x: Value) -> Any:
    require(x.rank == 4, "the input must have 4 axes")
    squares = g.unsqueeze(g.flatten(x * x, 2, -1), [1])
    means = g.pool2d(
        squares, [op.n, 1], [1, 1], [op.n // 2, 0], False, False, "NCHW", "avg", False, False, "EXPLICIT"
    )
    return x * g.pow(g.reshape(means, g.shape64(x)) * float(op.n) * op.alpha + op.k, -op.beta)


def _norm(g: Builder, op: Settings, x: Value) -> Any:
    length = g.sqrt(g.sum(x * x, [op.axis], None, True) + op.epsilon)
    return x / length, length


def _spectral_norm(g: Builder, op: Settings, weight: Value, left: Value, right: Value) -> Any:
    def unit(vector: Value) -> Any:
        return vector / (g.sqrt(g.sum(vector * vector, (), None, False)) + op.eps)

    matrix = g.flatten(g.moved(weight, op.dim, 0), 1, -1)
    # Each apart, so that unfreezing a vector does not change the weight's gradient.
    fixed, left, right = map(g.detach, (matrix, left, right))
    for _ in range(op.power_iters):
        right = unit(g.matmul(left, fixed, False, False))
        left = unit(g.matmul(fixed, right, False, False))
    return weight / g.sum(left * g.matmul(matrix, right, False, False), (), None, False)


NORMALIZATIONS = {
    **each(
        "batch_norm sync_batch_norm",
        Rule(
            "X Scale? Bias? Mean Variance",
            "Y",
            to=channels_first(_batch_norm),
            momentum=number(0.9),
            epsilon=number(1e-5),
            data_layout=one_of("NCHW", "NHWC"),
            use_global_stats=flag(False),
            trainable_statistics=flag(False),
        ),
    ),
    "affine_channel": Rule(
        "X Scale Bias", to=_affine_channel, data_layout=one_of("AnyLayout", "NCHW", "NHWC")
    ),
    "dropout": Rule(
        to=lambda g, op, x: g.dropout(x, None, op.dropout_prob, True, op.dropout_implementation, 0, False),
        dropout_prob=number(0.5, lambda rate: 0 <= rate <= 1).fed(),
        dropout_implementation=one_of("downgrade_in_infer", "upscale_in_train"),
        fix_seed=IGNORED,
        seed=IGNORED,
    ),
    "group_norm": Rule(
        "X Scale? Bias?",
        "Y",
        to=channels_first("group_norm"),
        groups=integer(least=1),
        epsilon=number(1e-5),
        data_layout=LAYOUT,
    ),
    "instance_norm": Rule("X Scale? Bias?", "Y", epsilon=number(1e-5)),
    "layer_norm": Rule("X Scale? Bias?", "Y", begin_norm_axis=integer(1, 0), epsilon=number(1e-5)),
    "lrn": Rule(
        to=channels_first(_local_response_norm),
        conflict=lambda op: op.n % 2 == 0 and "an even n",
        n=integer(5, 1),
        k=number(2.0),
        alpha=number(1e-4),
        beta=number(0.75),
        data_format=LAYOUT,
    ),
    "norm": Rule("X", "Out Norm?", to=_norm, passes_lod=False, axis=integer(), epsilon=number(1e-10)),
    "spectral_norm": Rule(
        "Weight U V", to=_spectral_norm, dim=one_of(0, 1), power_iters=integer(1, 0, 1000), eps=number(1e-12)
    ),
}
