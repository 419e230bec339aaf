"""The operators' arithmetic, one file per family."""

from hubdesc.graphs.fluid.kernels import (  # noqa: F401  (importing a family fills the table)
    activations,
    arithmetic,
    boxes,
    images,
    normalization,
    proposals,
    recurrent,
    sequences,
    tensors,
)
from hubdesc.graphs.fluid.kernels.common import KERNELS

__all__ = ["KERNELS"]
