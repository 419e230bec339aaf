"""The operands for which Paddle's kernels have no gradient, and formulas that give them one."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.spellings import SPELLINGS
from hubdesc.graph.spellings.common import Spelling, count_to, pick


class Lack(NamedTuple):
    operands: tuple[str, ...]
    # It has the operator's gradient for these operands, and broadcasts to its result.
    formula: Spelling | None = None


def with_gradient(g: Builder, step: Any) -> tuple[Value, ...]:
    """The kernel's own results, and its own gradients for the other operands."""
    operands, formula = LACKS[step.operator]
    assert formula
    fixed = {name: g.detach(value) for name, value in vars(step).items() if isinstance(value, Value)}
    results = g.again(step, **{name: fixed[name] for name in operands if name in fixed})
    others = {name: value for name, value in fixed.items() if name not in operands}
    spelled = formula(g, SimpleNamespace(**{**vars(step), **others}))
    pairs = zip(results, spelled, strict=True) if isinstance(results, tuple) else [(results, spelled)]
    return tuple(kept - _zero(g, value).astype(kept.dtype) for kept, value in pairs)


def _zero(g: Builder, value: Value) -> Value:
    """Subtracting it changes no value, not even the sign of a zero, and passes a gradient on."""
    return pick(g.isfinite(value), g.detach(value) - value, 0)


def _number(g: Builder, number: Any, like: Value) -> Value:
    return g.one("reshape", g.constant(number, like.dtype), ())


def _clip(g: Builder, s: Any) -> Any:
    low, high = (g.full_like(s.x, 0, s.x.dtype) + _number(g, bound, s.x) for bound in (s.min, s.max))
    return pick(g.greater_than(s.x, high), high, pick(g.less_than(s.x, low), low, 0))


def _scale(g: Builder, s: Any) -> Any:
    factor, bias = _number(g, s.scale, s.x), _number(g, s.bias, s.x)
    return factor * s.x + bias if s.bias_after_scale else factor * (s.x + bias)


def _clip_by_norm(g: Builder, s: Any) -> Any:
    squares = g.sum(s.x * s.x, (), None, False)
    return s.x * g.rsqrt(g.maximum(squares, _number(g, s.max_norm**2, s.x))) * s.max_norm


def _arange(g: Builder, s: Any) -> Any:
    places = count_to(g, g.numel(g.again(s))).astype(s.step.dtype)
    return places * _number(g, s.step, s.step) + _number(g, s.start, s.step)


def _log_odds(g: Builder, chance: Value, margin: float) -> Any:
    return g.log(chance * -1 + (1 + margin)) - g.log(chance + margin)


def _divergence(g: Builder, s: Any) -> Any:
    if s.log_target:
        loss = g.exp(s.label) * (s.label - s.x)
    else:
        loss = pick(s.label > 0, s.label * (g.log(pick(s.label > 0, s.label, 1)) - s.x), 0)
    if s.reduction == "batchmean":
        return g.mean(g.sum(g.reshape(loss, [0, -1]), [1], None, False), (), False)
    return {"mean": g.mean_all(loss), "sum": g.sum(loss, (), None, False)}.get(s.reduction, loss)


def _filler(g: Builder, s: Any) -> Value:
    return _number(g, s.value, s.value)


def _spelled(operator: str, *operands: str) -> dict[str, Lack]:
    return {operator: Lack(operands, SPELLINGS[operator])}


LACKS: Mapping[str, Lack] = {
    **_spelled("box_coder", "prior_box", "prior_box_var", "target_box"),
    **_spelled("cross_entropy_with_softmax", "label"),
    **_spelled("diag_embed", "input"),
    **_spelled("increment", "x"),
    **_spelled("lerp", "weight"),
    **_spelled("linspace", "start", "stop"),
    **_spelled("range_v2", "start", "end", "step"),
    **_spelled("sigmoid_cross_entropy_with_logits", "label", "pos_weight"),
    **_spelled("yolo_box", "x"),
    **dict.fromkeys(("fill", "full", "full_like", "full_with_tensor"), Lack(("value",), _filler)),
    "arange": Lack(("start", "end", "step"), _arange),
    "bce_loss": Lack(("label",), lambda g, s: s.label * _log_odds(g, s.input, 0)),
    "clip": Lack(("min", "max"), _clip),
    "clip_by_norm": Lack(("x",), _clip_by_norm),
    "kldiv_loss": Lack(("label",), _divergence),
    "log_loss": Lack(("label",), lambda g, s: s.label * _log_odds(g, s.input, s.epsilon)),
    "pad": Lack(("pad_value",), lambda g, s: g.pad(s.x * 0, s.paddings, 1.0) * _number(g, s.pad_value, s.x)),
    "pow": Lack(("y",), lambda g, s: g.elementwise_pow(s.x, _number(g, s.y, s.x))),
    "scale": Lack(("scale", "bias"), _scale),
    # Nothing learns through these.
    **dict.fromkeys(("psroi_pool", "roi_align", "roi_pool"), Lack(("boxes",))),
    **dict.fromkeys(("eigvals", "gammaincc", "standard_gamma"), Lack(("x",))),
    **dict.fromkeys(("lstsq", "nextafter"), Lack(("x", "y"))),
    "dirichlet": Lack(("alpha",)),
    "fill_diagonal_tensor": Lack(("y",)),
    "hinge_loss": Lack(("labels",)),
    "logspace": Lack(("start", "stop", "base")),
    "nll_loss": Lack(("weight",)),
    "stft": Lack(("window",)),
    "yolo_loss": Lack(("gt_box", "gt_score")),
}
WITHOUT_FORMULA = frozenset(operator for operator, lack in LACKS.items() if not lack.formula)
