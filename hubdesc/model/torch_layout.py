"""Where PyTorch's layers differ from Paddle's. The model's layers decide, never a tensor's shape."""

from __future__ import annotations

from paddle import nn
from paddle.distributed.fleet.meta_parallel import ColumnParallelLinear, RowParallelLinear
from paddle.incubate.nn import FusedLinear

from hubdesc.errors import UsageError
from hubdesc.model import internals
from hubdesc.model.internals import Layer
from hubdesc.model.internals.norms import STATISTIC_SLOTS
from hubdesc.model.models import GraphFlags, ModelView

_MEAN, _VARIANCE = STATISTIC_SLOTS[0]
_LINEAR_WEIGHTS = ("weight", "weight_v", "weight_orig")  # plain, under weight_norm, under spectral_norm


def torch_names(view: ModelView) -> dict[str, str | None]:
    """The model's name for each of PyTorch's that differs, and None for what Paddle has no use for."""
    names = {}
    for prefix, layer in view.named_layers():
        for theirs, ours in _slot_names(layer).items():
            if prefix + theirs not in view.parameters and prefix + theirs not in view.variables:
                names[prefix + theirs] = ours and prefix + ours
    return names


def _slot_names(layer: Layer) -> dict[str, str | None]:
    if _MEAN in internals.slots(layer)[0]:
        return {"running_mean": _MEAN, "running_var": _VARIANCE, "num_batches_tracked": None}
    if isinstance(layer, nn.InstanceNorm1D | nn.InstanceNorm2D | nn.InstanceNorm3D):
        return {"weight": "scale"}
    return {"weight": internals.PRELU_SLOT} if isinstance(layer, nn.PReLU) else {}


def linear_weights(view: ModelView) -> set[str]:
    """The names of the matrices that PyTorch stores the other way round."""
    return {
        prefix + key for prefix, layer in view.named_layers() if _is_linear(layer) for key in _LINEAR_WEIGHTS
    }


def _is_linear(layer: Layer) -> bool:
    if isinstance(layer, FusedLinear):
        return not layer.transpose_weight
    return isinstance(layer, nn.Linear | ColumnParallelLinear | RowParallelLinear)


def require_layer_types(view: ModelView, names: set[str]) -> None:
    """A graph does not tell which of its matrices were a Linear's."""
    in_graphs = set(view.parameters) if view.is_program else set()
    for prefix, layer in view.named_layers():
        if isinstance(layer, GraphFlags):
            in_graphs.update(prefix + key for key in internals.slots(layer)[0])
    if any(len(view.parameters[name].shape) == 2 for name in names & in_graphs):
        raise UsageError(
            "layout='torch' goes by the model's layer types, and a Program or a stored graph has none",
            hint="Restore into the model's class.",
        )
