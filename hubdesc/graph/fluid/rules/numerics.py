"""Linear algebra, signals, losses and statistics. Most are operators of the graph under other names."""

from __future__ import annotations

import functools
from typing import Any

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.fluid.schema import (
    IGNORED,
    Attribute,
    Rule,
    Settings,
    dtype,
    each,
    flag,
    integer,
    integers,
    number,
    one_of,
    positive,
)
from hubdesc.graph.fluid.source import DTYPES

_NO_AXIS = 9  # with which `cross` takes the first axis of size 3
_TRIANGLE = one_of("L", "U")
_IGNORED_LABEL = integer(-100)
_REDUCTION = one_of("mean", "sum", "none")
_FOURIER = {
    "axes": integers(),
    "normalization": one_of("backward", "forward", "ortho"),
    "forward": flag(True),
}
_FRAMES = {"hop_length": integer(least=1), "axis": one_of(-1, 0)}


def _is_number(text: object) -> bool:
    try:
        return type(text) is str and float(text) >= 0
    except ValueError:
        return False


def _close(g: Builder, op: Settings, x: Value, y: Value) -> Any:
    limits = (each if isinstance(each, Value) else float(each) for each in (op.rtol, op.atol))
    return g.call(op.type, x, y, *limits, op.equal_nan)


def _matrix_rank(g: Builder, op: Settings, x: Value, tolerance: Value | None) -> Any:
    if tolerance:
        rank = g.matrix_rank_tol(x, tolerance, op.use_default_tol, op.hermitian)
    else:
        rank = g.matrix_rank(x, op.tol, op.use_default_tol, op.hermitian)
    return g.cast(rank, "int32" if op.release < 3_000_000 else "int64")


LINEAR_ALGEBRA = {
    **each("kron solve", Rule("X Y")),
    "bilinear_tensor_product": Rule("X Y Weight Bias?", to="bilinear"),
    "cholesky": Rule(upper=flag(False)),
    "cholesky_solve": Rule("X Y", upper=flag(False)),
    "cross": Rule("X Y", to="cross dim", dim=integer(_NO_AXIS)),
    "determinant": Rule("Input", to="det"),
    "diag_embed": Rule("Input", offset=integer(0), dim1=integer(-2), dim2=integer(-1)),
    "dist": Rule("X Y", p=number(2.0)),
    "eig": Rule("X", "Eigenvalues Eigenvectors"),
    "eigh": Rule("X", "Eigenvalues Eigenvectors", UPLO=_TRIANGLE),
    "eigvals": Rule(),
    "eigvalsh": Rule(
        "X", "Eigenvalues", to=lambda g, op, x: g.one("eigvalsh", x, op.UPLO, False), UPLO=_TRIANGLE
    ),
    "fill_diagonal": Rule(value=number(0.0), offset=integer(0), wrap=flag(False)),
    "fill_diagonal_tensor": Rule("X Y", offset=integer(0), dim1=integer(0), dim2=integer(1)),
    "lstsq": Rule(
        "X Y",
        "Solution Residuals? Rank? SingularValues?",
        rcond=number(0.0),
        driver=one_of("gels", "gelsy", "gelsd", "gelss"),
    ),
    "lu": Rule("X", "Out Pivots Infos", to="lu pivots", pivots=flag(True)),
    "lu_unpack": Rule("X Pivots", "Pmat L U", unpack_ludata=one_of(True), unpack_pivots=one_of(True)),
    "matrix_power": Rule(n=integer()),
    "matrix_rank": Rule(
        "X TolTensor?", to=_matrix_rank, tol=number(0.0), use_default_tol=flag(True), hermitian=flag(False)
    ),
    "multi_dot": Rule("X*"),
    "qr": Rule("X", "Q R", mode=one_of("reduced", "complete", "r")),
    "renorm": Rule(p=number(), axis=integer(), max_norm=number()),
    "slogdeterminant": Rule("Input", to="slogdet"),
    "svd": Rule("X", "U S VH", full_matrices=flag(False)),
    "trace": Rule("Input", offset=integer(0), axis1=integer(0), axis2=integer(1)),
    "tril_indices": Rule(
        "", "out", rows=integer(0, 0), cols=integer(0, 0), offset=integer(0), dtype=dtype(3)
    ),
    "triu_indices": Rule("", "out", row=integer(0, 0), col=integer(0, 0), offset=integer(0), dtype=dtype(3)),
    "triangular_solve": Rule("X Y", upper=flag(True), transpose=flag(False), unitriangular=flag(False)),
}

SIGNALS = {
    **each("angle as_complex as_real conj imag real", Rule()),
    "complex": Rule("X Y"),
    "fft_c2c": Rule("X", "Out", _FOURIER),
    "fft_c2r": Rule("X", "Out", _FOURIER, last_dim_size=integer(0, 0)),
    "fft_r2c": Rule("X", "Out", _FOURIER, onesided=flag(True)),
    "frame": Rule("X", "Out", _FRAMES, frame_length=integer(least=1)),
    "overlap_add": Rule("X", "Out", _FRAMES),
    "stft": Rule(
        "X Window",
        n_fft=integer(least=1),
        hop_length=integer(least=1),
        normalized=flag(False),
        onesided=flag(True),
    ),
}


def _accuracy(g: Builder, op: Settings, _: Value, guesses: Value, labels: Value) -> Any:
    """Paddle's own declares its counts as floats."""
    hits = g.any(g.equal(guesses, g.reshape(labels, [-1, 1])), [1], False)
    correct, total = g.sum(hits.astype("int32"), (), "int32", False), g.numel(hits).astype("int32")
    return (
        correct.astype("float32") / g.maximum(total, g.constant(1, "int32")).astype("float32"),
        correct,
        total,
    )


def _hierarchical(g: Builder, op: Settings, *tensors: Value | None) -> Value:
    return g.one("hsigmoid_loss", *tensors, op.num_classes, False)


LOSSES = {
    "accuracy": Rule("Out Indices Label", "Accuracy Correct Total", to=_accuracy, passes_lod=False),
    "bce_loss": Rule("X Label"),
    "hierarchical_sigmoid": Rule(
        "X Label W Bias? PathTable? PathCode?",
        "Out",
        dict.fromkeys(
            ("is_sparse", "remote_prefetch", "trainer_id", "height_sections", "epmap", "table_names"), IGNORED
        ),
        to=_hierarchical,
        num_classes=integer(2, -1),
    ),
    "hinge_loss": Rule("Logits Labels", "Loss"),
    "huber_loss": Rule("X Y", delta=number()),
    "kldiv_loss": Rule(
        "X Target", "Loss", reduction=one_of("mean", "sum", "none", "batchmean"), log_target=flag(False)
    ),
    "label_smooth": Rule("X PriorDist?", epsilon=number(0.0)),
    "log_loss": Rule("Predicted Labels", "Loss", epsilon=number()),
    "nll_loss": Rule(
        "X Label Weight?", "Out Total_weight?", ignore_index=_IGNORED_LABEL, reduction=_REDUCTION
    ),
    "sigmoid_cross_entropy_with_logits": Rule(
        "X Label pos_weight?", normalize=flag(False), ignore_index=_IGNORED_LABEL
    ),
    "softmax_with_cross_entropy": Rule(
        "Logits Label",
        "Softmax Loss",
        to="cross_entropy_with_softmax",
        soft_label=flag(False),
        use_softmax=flag(True),
        numeric_stable_mode=flag(True),
        ignore_index=_IGNORED_LABEL,
        axis=integer(-1),
    ),
    "warpctc": Rule(
        "Logits Label LogitsLength LabelLength", "Loss", blank=integer(0, 0), norm_by_times=flag(False)
    ),
    "warprnnt": Rule(
        "input label input_lengths label_lengths", "loss", blank=integer(0, 0), fastemit_lambda=number(0.0)
    ),
}


def _columns(g: Builder, op: Settings, parts: list[Value]) -> list[Value]:
    end = op.start_index + op.length
    end = end if op.length >= 0 and (op.start_index >= 0 or end < 0) else 2**31 - 1
    return [g.slice(part, [1], [op.start_index], [end], [1], []) for part in parts]


_POOLING, _JOINING = one_of("SUM", "MEAN", "MIN", "MAX"), one_of("ADD", "MUL")
_MESSAGES = {"reduce_op": _POOLING, "out_size": integers((0,), sizes=[1]).fed("Out_size")}
_COLUMNS = {"start_index": integer(0), "length": integer(-1, -1)}
_TOLERANCES = {
    "rtol": Attribute("1e-5", lambda value: type(value) is float or _is_number(value)).fed("Rtol"),
    "atol": Attribute("1e-8", lambda value: type(value) is float or _is_number(value)).fed("Atol"),
}

STATISTICS = {
    **each("allclose isclose", Rule("Input Other", "Out", _TOLERANCES, to=_close, equal_nan=flag(False))),
    **each("cummax cummin", Rule("x", "out indices", axis=integer(-1), dtype=one_of(3, 2))),
    **each("digamma erfinv l1_norm lgamma squared_l2_norm", Rule()),
    **each("isinf isnan", Rule(to=lambda g, op, x: g.any(g.call(op.type, x), (), False), passes_lod=False)),
    **each("i0 i0e i1 i1e", Rule("x", "out")),
    "bincount": Rule("X Weights?", minlength=integer(0, 0).fed()),
    "clip_by_norm": Rule(max_norm=number()),
    "elementwise_heaviside": Rule("X Y", to="heaviside", axis=one_of(-1)),
    "edit_distance": Rule("Hyps Refs HypsLength RefsLength", "SequenceNum Out", normalized=flag(False)),
    "graph_send_recv": Rule("X Src_index Dst_index", "Out", _MESSAGES, to="send_u_recv"),
    "graph_send_ue_recv": Rule(
        "X Y Src_index Dst_index", "Out", _MESSAGES, to="send_ue_recv", message_op=_JOINING
    ),
    "graph_send_uv": Rule("x y src_index dst_index", "out", to="send_uv", message_op=_JOINING),
    "histogram": Rule(bins=integer(100, 1), min=number(0), max=number(0), density=flag(False)),
    "logspace": Rule("Start Stop Num Base", dtype=dtype()),
    "kthvalue": Rule("X", "Out Indices", k=integer(1, 1), axis=integer(-1), keepdim=flag(False)),
    "logcumsumexp": Rule(axis=integer(-1), flatten=flag(False), exclusive=flag(False), reverse=flag(False)),
    "mode": Rule("X", "Out Indices", axis=integer(-1), keepdim=flag(False)),
    "multiplex": Rule("X* Ids"),
    "nanmedian": Rule(axis=integers(()), keepdim=flag(True), mode=one_of("avg", "min")),
    "nextafter": Rule("x y", "out"),
    "partial_concat": Rule("X*", "Out", _COLUMNS, to=lambda g, op, x: g.concat(_columns(g, op, x), 1)),
    "partial_sum": Rule(
        "X*", "Out", _COLUMNS, to=lambda g, op, x: functools.reduce(Value.__add__, _columns(g, op, x))
    ),
    "polygamma": Rule("x", "out", n=integer(least=0)),
    "segment_pool": Rule("X SegmentIds", pooltype=_POOLING),
    "shard_index": Rule(
        index_num=integer(least=1),
        nshards=integer(least=1),
        shard_id=integer(least=0),
        ignore_value=integer(-1),
    ),
    "unique_consecutive": Rule(
        "X",
        "Out Index? Counts?",
        dict.fromkeys(("return_inverse", "return_counts"), IGNORED),
        to=lambda g, op, x: g.unique_consecutive(x, True, True, op.axis, DTYPES[op.dtype]),
        axis=integers((), sizes=[0, 1]),
        dtype=one_of(3, 2),
    ),
}


def _truncated(g: Builder, op: Settings) -> Any:
    """Before Paddle 3 it had no bounds of its own, and kept within two deviations."""
    bounds = (op.mean - 2 * op.std, op.mean + 2 * op.std) if None in (op.a, op.b) else (op.a, op.b)
    return g.truncated_gaussian_random(op.shape, op.mean, op.std, 0, *bounds, DTYPES[op.dtype])


def _uniform_by_batch(g: Builder, op: Settings, x: Value) -> Any:
    shape = list(op.shape)
    shape[op.output_dim_idx] = g.size(x, op.input_dim_idx)
    return g.uniform(shape, DTYPES[op.dtype], op.min, op.max, 0)


_NORMAL = {"mean": number(0.0), "std": number(1.0), "seed": IGNORED}
_UNIFORM = {
    **dict.fromkeys(("seed", "diag_step", "diag_val"), IGNORED),
    "min": number(-1.0),
    "max": number(1.0),
    "diag_num": one_of(0),
}

RANDOM = {
    **each("bernoulli poisson", Rule()),
    "dirichlet": Rule("Alpha"),
    "exponential": Rule("X", "Out", {"lambda": number(1.0, positive)}, to="exponential_ lambda"),
    "gaussian_inplace": Rule(
        "x", "out", _NORMAL, to=lambda g, op, x: g.gaussian_inplace(x, op.mean, op.std, 0)
    ),
    "gumbel_softmax": Rule(temperature=number(1.0), hard=flag(False), axis=integer(-1)),
    "multinomial": Rule(num_samples=integer(1, 1).fed(), replacement=flag(False)),
    "randperm": Rule("", n=integer(least=1), dtype=dtype(3), seed=IGNORED),
    "truncated_gaussian_random": Rule(
        "",
        "Out",
        _NORMAL,
        to=_truncated,
        shape=integers(least=0),
        a=number(None),
        b=number(None),
        dtype=dtype(5),
    ),
    "uniform_random_batch_size_like": Rule(
        "Input",
        "Out",
        _UNIFORM,
        to=_uniform_by_batch,
        passes_lod=False,
        shape=integers(least=-1),
        input_dim_idx=integer(0, 0),
        output_dim_idx=integer(0, 0),
        dtype=dtype(5),
    ),
    "uniform_random_inplace": Rule(
        "X", "Out", _UNIFORM, to=lambda g, op, x: g.uniform_inplace(x, op.min, op.max, 0, 0, 0, 1.0)
    ),
}
