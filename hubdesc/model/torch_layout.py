"""Where PyTorch's layers differ from Paddle's. The model's layers decide, never a tensor's shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from paddle import nn
from paddle.distributed.fleet.meta_parallel import ColumnParallelLinear, RowParallelLinear
from paddle.incubate.nn import FusedLinear

from hubdesc.errors import UsageError
from hubdesc.model import internals
from hubdesc.model.internals import Layer
from hubdesc.model.models import ModelView


class Rule(NamedTuple):
    """One tensor as each framework has it. A rule says nothing of the direction in which it is used."""

    ours: str | None  # None where Paddle has no use for it
    theirs: str
    transposed: bool = False


def _is_linear(layer: Layer) -> bool:
    if isinstance(layer, FusedLinear):
        return not layer.transpose_weight
    return isinstance(layer, nn.Linear | ColumnParallelLinear | RowParallelLinear)


_MEAN, _VARIANCE = internals.STATISTIC_SLOTS[0]
_INSTANCE_NORMS = nn.InstanceNorm1D | nn.InstanceNorm2D | nn.InstanceNorm3D
# The rules for each kind of layer, by the names of its own tensors.
_TABLE: dict[Callable[[Layer], bool], list[Rule]] = {
    # Plain, under weight_norm, and under spectral_norm.
    _is_linear: [Rule(key, key, transposed=True) for key in ("weight", "weight_v", "weight_orig")],
    lambda layer: isinstance(layer, nn.PReLU): [Rule(internals.PRELU_SLOT, "weight")],
    lambda layer: isinstance(layer, _INSTANCE_NORMS): [Rule("scale", "weight")],
    lambda layer: _MEAN in internals.slots(layer)[0]: [
        Rule(_MEAN, "running_mean"),
        Rule(_VARIANCE, "running_var"),
        Rule(None, "num_batches_tracked"),
    ],
}


def rules_for(view: ModelView) -> list[Rule]:
    """Under the model's whole names. A layer need not have all the tensors that its rules name."""
    return [
        Rule(ours and prefix + ours, prefix + theirs, transposed)
        for prefix, layer in view.named_layers()
        for applies, rules in _TABLE.items()
        if applies(layer)
        for ours, theirs, transposed in rules
    ]


def require_layer_types(view: ModelView, names: Iterable[str]) -> None:
    """A graph does not tell which of its matrices were a Linear's."""
    in_graphs = set(view.parameters) if view.is_program else set()
    in_graphs.update(
        prefix + key for prefix, graph in view.graph_layers() for key in internals.slots(graph)[0]
    )
    if any(len(view.parameters[name].shape) == 2 for name in in_graphs.intersection(names)):
        raise UsageError(
            "layout='torch' goes by the model's layer types, and a Program or a stored graph has none",
            hint="Restore into the model's class.",
        )
