"""Norms, recurrent layers and quantizers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from hubdesc.graph.building import require
from hubdesc.graph.onnx.rules.common import Rule
from hubdesc.graph.onnx.writer import Wire, Writer
from hubdesc.graph.spellings.layers import uses_running_statistics

_ZERO = 128  # as an unsigned code
# For each of ONNX's gates, which one of Paddle's it is.
_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN_TANH": [0], "RNN_RELU": [0]}


def _affine(w: Writer, s: Any, shape: Wire) -> list[Wire]:
    """The scale and the bias, which Paddle may lack."""
    pairs = ((s.scale, 1), (s.bias, 0))
    return [
        given.astype(s.x.dtype) if given else w.Expand(w.constant(n, s.x.dtype), shape) for given, n in pairs
    ]


def _batch_norm(w: Writer, s: Any) -> Any:
    require(uses_running_statistics(s), "it uses the batch's statistics")
    require(s.x.dtype == s.mean.dtype, "its operands have two dtypes")
    return w.BatchNormalization(s.x, *_affine(w, s, w.Shape(s.mean)), s.mean, s.variance, epsilon=s.epsilon)


def _instance_norm(w: Writer, s: Any) -> Any:
    require(s.x.dtype == "float32" and s.x.rank > 2, "it is no map of float32")
    return w.InstanceNormalization(s.x, *_affine(w, s, w.size(s.x, 1)), epsilon=s.epsilon)


def _layer_norm(w: Writer, s: Any) -> Any:
    dtype, axis = s.x.dtype, s.begin_norm_axis % s.x.rank
    s.x = s.x.astype("float64" if dtype == "float64" else "float32")
    shape = w.Shape(s.x, start=axis)
    affine = [part if axis == s.x.rank - 1 else w.Reshape(part, shape) for part in _affine(w, s, shape)]
    return w.LayerNormalization(s.x, *affine, axis=axis - s.x.rank, epsilon=s.epsilon).astype(dtype)


def _prelu(w: Writer, s: Any) -> Any:
    if s.mode == "channel" and not s.data_format.endswith("C"):
        return w.PRelu(s.x, w.Reshape(s.alpha, [-1] + [1] * (s.x.rank - 2)))
    return w.PRelu(s.x, w.Reshape(s.alpha, []) if s.mode == "all" else s.alpha)


def _rnn(w: Writer, s: Any) -> Any:
    require(s.is_test or not s.dropout_prob or s.num_layers == 1, "it drops out in eval mode")
    x, ways, order = s.x, 1 + s.is_bidirec, _GATES[s.mode]
    lengths = s.sequence_length and s.sequence_length.astype("int32")
    settings = {"hidden_size": s.hidden_size, "direction": "bidirectional" if s.is_bidirec else "forward"}
    settings |= {"linear_before_reset": 1} if s.mode == "GRU" else {}
    settings |= {"activations": ["Relu"] * ways} if s.mode == "RNN_RELU" else {}
    rows = [gate * s.hidden_size + at for gate in order for at in range(s.hidden_size)]

    def joined(first: int) -> Any:
        """For both directions, with the gates in ONNX's order."""
        parts = s.weight_list[first : first + 2 * ways : 2]
        return w.Concat(*(w.Unsqueeze(w.Gather(part, rows), [0]) for part in parts), axis=0)

    lasts = []
    for layer in range(s.num_layers):
        at, biases = 2 * ways * layer, 2 * ways * (layer + s.num_layers)
        weights = joined(at), joined(at + 1), w.Concat(joined(biases), joined(biases + 1), axis=1)
        firsts = [w.Slice(state, [ways * layer], [ways * (layer + 1)]) for state in s.pre_state]
        x, *states = w.node(
            s.mode.partition("_")[0], [x, *weights, lengths, *firsts], 1 + len(firsts), **settings
        )
        x = w.Reshape(w.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, ways * s.hidden_size])
        states = [state.astype(x.dtype) for state in states]
        if lengths:  # an empty sequence keeps its first state
            states = [
                w.Where(w.Unsqueeze(lengths > 0, [1]), *pair) for pair in zip(states, firsts, strict=True)
            ]
        lasts.append(states)
    return (
        x,
        s.dropout_state_in.astype("uint8"),
        [w.Concat(*states, axis=0) for states in zip(*lasts, strict=True)],
    )


def _require_int8(s: Any) -> None:
    """Paddle's kernels ignore the zero point."""
    require(s.is_test and s.scale, "its scale is not fixed")
    is_int8 = (s.scale.dtype, s.qmax, s.round_type) == ("float32", 127, 0)
    require(is_int8 and not s.only_observer, "its levels are not those of int8")


def _coded(w: Writer, s: Any, operator: str, x: Wire, scale: Wire) -> Any:
    """The codes are unsigned, because onnxruntime's products of signed ones overflow on many processors."""
    step = w.Reshape(scale / s.qmax, [] if s.quant_axis < 0 else [-1])
    zero = w.Expand(w.constant(_ZERO, "uint8"), w.Shape(step))
    found = getattr(w, operator)(x, step, zero, axis=max(s.quant_axis, 0))
    return replace(found, dtype="uint8" if x.is_float else "float32")


def _quantize(w: Writer, s: Any) -> Any:
    _require_int8(s)
    require(s.x.dtype == "float32", "it is not of float32")
    codes = _coded(w, s, "QuantizeLinear", s.x, w.Where(s.scale > 1e-30, s.scale, s.scale + 1e-6))
    return replace(codes.astype("float32") - _ZERO, origin={"codes": codes})


def _dequantize(w: Writer, s: Any) -> Any:
    """Only a product takes the DequantizeLinear. Around other operators, onnxruntime would round anew."""
    _require_int8(s)
    scale = w.Reshape(s.scale, [] if s.quant_axis < 0 else [-1] + [1] * (s.x.rank - 1 - s.quant_axis))
    plain = s.x.astype("float32") * scale / s.qmax
    codes = (s.x.astype("int32") + _ZERO).astype("uint8") if s.x.dtype == "int8" else s.x.origin.get("codes")
    if not codes:
        return plain
    return replace(plain, origin={"decoded": _coded(w, s, "DequantizeLinear", codes, s.scale)})


RULES: dict[str, Rule] = {
    "batch_norm": _batch_norm,
    "dequantize_linear": _dequantize,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "prelu": _prelu,
    "quantize_linear": _quantize,
    "rnn": _rnn,
}
