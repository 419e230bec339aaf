"""Where PyTorch's layers differ from Paddle's. The model's layers decide, never a tensor's shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from paddle import nn
from paddle.distributed.fleet.meta_parallel import ColumnParallelLinear, RowParallelLinear
from paddle.distributed.fleet.utils import sequence_parallel_utils
from paddle.incubate.nn import FusedLinear
from paddle.nn.quant import qat, quant_layers

from hubdesc.descriptor.dtypes import Shape
from hubdesc.errors import UsageError
from hubdesc.model import internals
from hubdesc.model.internals import Layer
from hubdesc.model.models import GraphFlags, ModelView, open_model

MEAN, COUNTER = "running_mean", "num_batches_tracked"
QKV = "qkv"


class Rule(NamedTuple):
    """One tensor as each framework has it. A rule says nothing of the direction in which it is used.

    A tensor has a rule for each of PyTorch's spellings. All are read, and the first is written.
    """

    ours: str | None  # None where Paddle has no use for it
    theirs: str | None  # None for a second name that only Paddle gives a tensor
    transposed: bool = False
    shape: Shape | None = None  # PyTorch's, where it has the same values in another
    block: int | None = None  # PyTorch joins the rows of the query's, the key's and the value's
    refusal: str = ""  # why it cannot be converted
    prefix: str = ""  # of the layer, for both names

    @property
    def name(self) -> str:
        return f"{self.prefix}{self.ours}"


_LINEARS = (
    *(nn.Linear, ColumnParallelLinear, RowParallelLinear),
    sequence_parallel_utils.ColumnSequenceParallelLinear,
    sequence_parallel_utils.RowSequenceParallelLinear,
    *(qat.QuantedLinear, quant_layers.QuantizedLinear),
    *(quant_layers.QuantizedColumnParallelLinear, quant_layers.QuantizedRowParallelLinear),
)
_MEAN, _VARIANCE = internals.STATISTIC_SLOTS[0]


def _is_linear(layer: Layer) -> bool:
    return not layer.transpose_weight if isinstance(layer, FusedLinear) else isinstance(layer, _LINEARS)


def _by_slots(layer: Layer) -> Iterator[Rule]:
    """Whatever the layer's class is."""
    parameters = internals.slots(layer)[0]
    if _MEAN in parameters:
        yield from (Rule(_MEAN, MEAN), Rule(_VARIANCE, "running_var"), Rule(None, COUNTER))
    if "q_proj_weight" in parameters:  # the attention of paddle.compat, whose matrices are PyTorch's
        yield from (Rule(f"{each}_proj_bias", "in_proj_bias", block=i) for i, each in enumerate(QKV))
    for hook in internals.deriving_hooks(layer):
        is_turned, sizes = _is_linear(layer) and hook.name == "weight", getattr(layer, hook.name).shape
        if internals.is_spectral(hook):
            yield from _spectral_norm(hook.name, hook.dim, sizes, is_turned)
        elif internals.is_weight_norm(hook):
            yield from _weight_norm(hook.name, hook.dim, sizes, is_turned)
    if _is_linear(layer):  # a subclass may compute a norm itself
        yield from (Rule(key, key, transposed=True) for key in ("weight", "weight_v", "weight_orig"))


def _weight_norm(key: str, axis: int, sizes: Shape, is_turned: bool) -> Iterator[Rule]:
    """PyTorch's lengths keep the weight's rank, so their shape shows whether both took the same axis."""
    shape = tuple(size if each == axis else 1 for each, size in enumerate(sizes)) if axis >= 0 else ()
    new = f"parametrizations.{key}.original"
    for lengths, directions in ((f"{key}_g", f"{key}_v"), (f"{new}0", f"{new}1")):
        yield Rule(f"{key}_g", lengths, shape=shape[::-1] if is_turned else shape)
        yield Rule(f"{key}_v", directions, transposed=is_turned)


def _spectral_norm(key: str, axis: int, sizes: Shape, is_turned: bool) -> Iterator[Rule]:
    is_doubtful = is_turned and axis == 0 and sizes[0] == sizes[1]
    refusal = "spectral_norm(dim=0) of a square Linear swaps PyTorch's usual u and v; use dim=1" * is_doubtful
    for ending, new in (("orig", "original"), ("u", "0._u"), ("v", "0._v")):
        for theirs in (f"{key}_{ending}", f"parametrizations.{key}.{new}"):
            yield Rule(f"{key}_{ending}", theirs, is_turned and ending == "orig", refusal=refusal)


def _attention(layer: Layer) -> Iterator[Rule]:
    for block, each in enumerate(QKV):
        if layer.kdim == layer.vdim == layer.embed_dim:
            yield Rule(f"{each}_proj.weight", "in_proj_weight", transposed=True, block=block)
        else:
            yield Rule(f"{each}_proj.weight", f"{each}_proj_weight", transposed=True)
        yield Rule(f"{each}_proj.bias", "in_proj_bias", block=block)


def _decoder(layer: Layer) -> Iterator[Rule]:
    if "cross_attn" in internals.slots(layer)[3]:
        inner = open_model(layer.cross_attn, added=False)
        for rule in (*rules_for(inner), *(Rule(name, name) for name in inner.names_with_values())):
            theirs = rule.theirs and f"multihead_attn.{rule.prefix}{rule.theirs}"
            yield rule._replace(ours=rule.ours and f"cross_attn.{rule.name}", theirs=theirs)


def _recurrent(layer: Layer) -> Iterator[Rule]:
    """Paddle gives the cells' tensors PyTorch's names too, but the wrong ones if a cell has five."""
    yield from (Rule(key, None) for key in internals.slots(layer)[0] if key.startswith(("weight_", "bias_")))
    for index in range(layer.num_layers):
        for cell, ending in (
            ("cell", f"l{index}"),
            ("cell_fw", f"l{index}"),
            ("cell_bw", f"l{index}_reverse"),
        ):
            for key in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                yield Rule(f"{index}.{cell}.{key}", f"{key}_{ending}")
            yield Rule(f"{index}.{cell}.weight_ho", f"weight_hr_{ending}", transposed=True)


def _adaptive_softmax(layer: Layer) -> list[Rule]:
    refusal = "Paddle's AdaptiveLogSoftmaxWithLoss keeps its tails' weights out of its state_dict()"
    return [Rule(f"head_{key}", f"head.{key}", refusal=refusal) for key in ("weight", "bias")]


# The rules for each kind of layer, by the names that its tensors have in it. Any other layer is the same.
_TABLE: dict[type | tuple[type, ...], Callable[[Layer], Iterable[Rule]]] = {
    nn.Layer: _by_slots,
    nn.PReLU: lambda _: [Rule(internals.PRELU_SLOT, "weight")],
    (nn.InstanceNorm1D, nn.InstanceNorm2D, nn.InstanceNorm3D): lambda _: [Rule("scale", "weight")],
    nn.LayerNorm: lambda layer: [
        Rule(k, k, shape=internals.normalized_shape(layer)) for k in ("weight", "bias")
    ],
    nn.Bilinear: lambda layer: [Rule("bias", "bias", shape=(layer.weight.shape[0],))],
    nn.MultiHeadAttention: _attention,
    nn.TransformerDecoderLayer: _decoder,
    (nn.SimpleRNN, nn.LSTM, nn.GRU): _recurrent,
    nn.AdaptiveLogSoftmaxWithLoss: _adaptive_softmax,
}


def rules_for(view: ModelView) -> list[Rule]:
    """For the tensors that the model has. An outer layer's rules come first."""
    rules = (
        rule._replace(prefix=prefix)
        for prefix, layer in view.named_layers()
        for classes, rules_of in _TABLE.items()
        if isinstance(layer, classes)
        for rule in rules_of(layer)
    )
    return [
        rule for rule in rules if not rule.ours or rule.name in view.parameters or rule.name in view.stored
    ]


def linear_weights(view: ModelView) -> list[str]:
    names = (f"{prefix}weight" for prefix, layer in view.named_layers() if _is_linear(layer))
    return [name for name in names if name in view.parameters]


def require_layer_types(view: ModelView, names: Iterable[str]) -> None:
    """A graph does not tell which of its matrices were a Linear's."""
    in_graphs = set(view.parameters) if view.is_program else set()
    graphs = view.layers_of(GraphFlags, *internals.FROM_JIT_LOAD)
    in_graphs.update(prefix + key for prefix, graph in graphs for key in internals.slots(graph)[0])
    if any(len(view.parameters[name].shape) == 2 for name in in_graphs.intersection(names)):
        raise UsageError(
            "layout='torch' goes by the model's layer types, and a Program or a stored graph has none",
            hint="Use the model's class.",
        )
