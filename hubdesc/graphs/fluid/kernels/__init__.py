"""The operators' arithmetic, one file per family."""

from hubdesc.graphs.fluid.kernels import (  # noqa: F401  (importing a family fills the table)
    activations,
    arithmetic,
    boxes,
    creation,
    images,
    indexing,
    lists,
    normalization,
    proposals,
    quantization,
    recurrent,
    reductions,
    regions,
    resizing,
    rnn,
    sequences,
    tensors,
)
from hubdesc.graphs.fluid.kernels.common import KERNELS

__all__ = ["KERNELS"]
