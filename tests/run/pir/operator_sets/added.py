"""For each operator that no stored sample holds yet, a function of a [rows, 4] tensor that uses it."""

from paddle import _C_ops

ADDED = {
    "hinge_loss": lambda x: _C_ops.hinge_loss(x[:, :1], (x[:, 1:2] > 0).astype("float32")),
    "l1_norm": lambda x: _C_ops.l1_norm(x),
}
