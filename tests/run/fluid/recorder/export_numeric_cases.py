"""Calls of Paddle 2's linear algebra, signals, losses and quantizers, and of what later releases changed."""

import numpy as np
import paddle
import paddle.nn.functional as F
from case import Call, distinct, float32, int32, int64, normal, positive
from export_dense_cases import named, raw
from paddle import fft, linalg, signal


def through_complex(function):
    return lambda x: paddle.as_real(function(paddle.as_complex(x)))


def several(kind, inputs, outputs, **attrs):
    helper = paddle.base.layer_helper.LayerHelper(kind)
    results = {name: helper.create_variable_for_type_inference("float32") for name in outputs.split()}
    helper.append_op(type=kind, inputs=inputs, outputs=results, attrs=attrs)
    return next(iter(results.values()))


def linear_algebra():
    a, b, fixed = normal(3, 3), normal(3, 2), {"dynamic": ()}
    sound = (a @ a.T + 2 * np.eye(3)).astype("float32")
    yield from named(linalg, "cholesky det slogdet eigvalsh", sound, **fixed)
    yield from named(linalg, "solve triangular_solve", sound, b, **fixed)
    yield from named(linalg, "cholesky_solve", b, sound, **fixed)
    yield Call("kron", lambda a, b: paddle.kron(a, b), a, b, **fixed)
    yield Call("bilinear", lambda *xs: F.bilinear(*xs), a, b, normal(4, 3, 2), normal(1, 4))
    yield Call("cross", lambda a, b: paddle.cross(a, b) + paddle.cross(a, b, 1), a, sound, **fixed)
    yield Call("diag_embed", lambda a: paddle.diag_embed(a, 1), b)
    yield Call("dist", lambda a, b: paddle.dist(a, b, 3), a, normal(3))
    yield Call("eig", lambda a: paddle.sort(linalg.eig(a)[0].real()), sound, grad=False, **fixed)
    yield Call("eigvals", lambda a: paddle.sort(linalg.eigvals(a).real()), sound, grad=False, **fixed)
    yield Call("eigh", lambda a: [x.abs() for x in linalg.eigh(a, "U")], sound, grad=False, **fixed)
    yield Call("qr", lambda a: [x.abs() for x in linalg.qr(a)], b, grad=False, **fixed)
    yield Call("svd", lambda a: [x.abs() for x in linalg.svd(a)], b, grad=False, **fixed)
    yield Call("lu", lambda a: linalg.lu_unpack(*linalg.lu(a))[::-1], a, grad=False, **fixed)
    yield Call("fill_diagonal", lambda a: raw("fill_diagonal", {"X": a}, value=2.0, offset=1), a, grad=False)
    yield Call(
        "fill_tensor",
        lambda a, v: raw("fill_diagonal_tensor", {"X": a, "Y": v}),
        a,
        normal(3),
        grad=False,
        **fixed,
    )
    yield Call("matrix_power", lambda a: linalg.matrix_power(a, 3), a, **fixed)
    yield Call("multi_dot", lambda a, b: linalg.multi_dot([a, a, b]), a, b, **fixed)
    yield Call("renorm", lambda a: paddle.renorm(a, 2.0, 0, 1.0), a, grad=False)
    yield Call("trace", lambda a: paddle.trace(a, 1), a)


def signals():
    wave, pairs = normal(2, 12), normal(2, 6, 2)
    yield Call("rfft", lambda x: paddle.as_real(fft.rfft(x, norm="ortho")), wave)
    yield Call("fft", through_complex(lambda x: fft.ifft(fft.fft2(x)).conj()), pairs, dynamic=())
    yield Call("irfft", lambda x: fft.irfft(paddle.as_complex(x), 9), pairs)
    yield Call(
        "parts",
        lambda a, b: (lambda z: z.angle() + z.real() * z.imag())(paddle.complex(a, b)),
        wave,
        normal(12),
    )
    yield Call("frame", lambda x: signal.frame(x, 4, 3), wave)
    yield Call("overlap_add", lambda x: signal.overlap_add(x, 2), normal(2, 4, 3))
    settings = {"n_fft": 4, "hop_length": 2, "normalized": False, "onesided": True}
    yield Call(
        "stft",
        lambda x, w: raw("stft", {"X": x, "Window": w}, "complex64", **settings).abs(),
        wave,
        normal(4),
        grad=False,
        dynamic=(),
    )


def losses():
    x, odds, labels = normal(3, 4), positive(3, 4, low=0.1, high=0.9), int64(0, 3, 1)
    target = positive(3, 4, low=0.1, high=0.9)
    for name, function, first in [
        ("bce", F.binary_cross_entropy, odds),
        ("bce_with_logits", F.binary_cross_entropy_with_logits, x),
        ("huber", F.smooth_l1_loss, x),
        ("kl_div", F.kl_div, x),
        ("soft_labels", lambda x, y: F.cross_entropy(x, y, soft_label=True), x),
        ("log_loss", lambda x, y: F.log_loss(x[:, :1], y[:, :1]), odds),
        ("hinge", lambda x, y: several("hinge_loss", {"Logits": x[:, :1], "Labels": y[:, :1]}, "Loss"), x),
    ]:
        yield Call(name, (lambda f: lambda x, y: f(x, y))(function), first, target, grad=False, dynamic=())
    yield Call("cross_entropy", lambda x, y: F.cross_entropy(x, y), x, labels)
    yield Call("nll", lambda x, y: F.nll_loss(x, y, ignore_index=3), x, labels)
    yield Call("label_smooth", lambda x: F.label_smooth(x, epsilon=0.2), odds)


def statistics():
    x, unit = distinct(3, 4), positive(3, 4, low=0.1, high=0.9)
    yield from named(paddle, "digamma erfinv lgamma i0 i0e i1 i1e logcumsumexp", unit)
    yield from named(paddle, "cummax cummin mode", x, grad=False, dynamic=())
    yield from named(
        paddle, "allclose isclose heaviside nextafter", x, x * float32(1, 1 + 1e-6, 2, 0), grad=False
    )
    for kind in ("l1_norm", "squared_l2_norm"):
        yield Call(kind, (lambda each: lambda x: raw(each, {"X": x}))(kind), x, grad=False)
    yield Call("clip_by_norm", lambda x: raw("clip_by_norm", {"X": x}, max_norm=1.0), x, grad=False)
    yield Call("bincount", lambda x: paddle.bincount(x, minlength=6), int64(1, 3, 1))
    yield Call("kthvalue", lambda x: paddle.kthvalue(x, 2), x)
    yield Call(
        "multiplex", lambda a, b, i: paddle.multiplex([a, b], i), x, unit, int32([1], [0], [1]), dynamic=()
    )
    yield Call("polygamma", lambda x: paddle.polygamma(x, 1), unit + 1)
    yield Call("segment_pool", lambda x, i: paddle.geometric.segment_mean(x, i), x, int32(0, 0, 1))
    for kind, start, length in [("concat", 1, 2), ("concat", -2, -1), ("concat", -2, 2), ("sum", 1, -1)]:
        options = {"start_index": start, "length": length}
        call = (lambda k, o: lambda a, b: raw(f"partial_{k}", {"X": [a, b]}, **o))(kind, options)
        yield Call(f"partial_{kind}", call, x, unit, grad=False, dynamic=())


def random_draws():
    """Each with only one possible result."""
    sure = float32([0, 1, 0], [1, 0, 0])
    yield from named(paddle, "bernoulli multinomial", sure, grad=False)
    yield Call("poisson", lambda x: paddle.poisson(x * 0), sure, grad=False)
    yield Call("dirichlet", lambda x: raw("dirichlet", {"Alpha": x + 1}).sum(-1), sure, grad=False)
    yield Call("gumbel_softmax", lambda x: F.gumbel_softmax(x * 1000, hard=True), sure, grad=False)
    yield Call("randperm", lambda x: paddle.sort(paddle.randperm(3)) + x, int64(1, 2, 3))


def quantizers():
    x, scale, scales = normal(2, 3, 2), float32(1.3), positive(3)

    def quantized(kind, **attrs):
        return lambda x, s: (
            several(
                kind, {"X": x, **({"InScale": s} if attrs.get("is_test") else {})}, "Out OutScale", **attrs
            )
            + s * 0
        )

    for kind in ("range_abs_max", "moving_average_abs_max"):
        yield Call(kind, quantized(f"fake_quantize_{kind}", is_test=True), x, scale, grad=False)
    yield Call("abs_max", quantized("fake_quantize_abs_max", bit_length=4), x, scale, grad=False)
    yield Call(
        "dequantize",
        lambda x, s: raw("fake_dequantize_max_abs", {"X": x, "Scale": s}, max_range=127.0),
        x,
        scale,
        grad=False,
    )
    yield Call(
        "dequantize_by_channel",
        lambda x, *s: raw(
            "fake_channel_wise_dequantize_max_abs", {"X": x, "Scales": list(s)}, quant_bits=[8, 8]
        ),
        *(x, scales, scale),
        grad=False,
    )


def changed_since():
    near = float32(1e-9, 2e-8, np.inf, np.inf, np.nan, 1e-8), float32(0, 0, np.inf, -np.inf, np.nan, 0)
    yield Call("equal_nearly", lambda x, y: (x == y, x != y), *near, grad=False)
    yield Call(
        "equal_all_nearly",
        lambda x, y: [paddle.equal_all(x[:n], y[:m]) for n, m in ((1, 1), (2, 2), (1, 2))],
        *near,
        grad=False,
    )
    image = normal(1, 2, 3, 5)
    halves = np.stack(np.meshgrid(np.arange(-14, 15) / 4, np.arange(-6, 7) / 2), -1)[None].astype("float32")
    for padding in ("zeros", "border", "reflection"):
        for corners, pixels in ((True, image), (False, image[..., :2, :4].copy())):
            call = (lambda *how: lambda x, g: F.grid_sample(x, g.detach(), "nearest", *how))(padding, corners)
            yield Call(f"sample_halves_{padding}", call, pixels, halves, grad=False)
    line, volume = normal(2, 2, 4), normal(1, 2, 4, 3, 10)
    yield Call("linear_to_one", lambda x: F.interpolate(x, [1], mode="linear", data_format="NCW"), line)
    by_volume = {"mode": "trilinear", "data_format": "NCDHW"}
    yield Call("trilinear_to_one", lambda x: F.interpolate(x, [1, 2, 1], **by_volume), volume)
    yield Call(
        "trilinear_scaled",
        lambda x: F.interpolate(x, scale_factor=[0.3, 2.0, 0.7], **by_volume),
        volume,
        grad=False,
    )
    yield Call(
        "scaled_by_a_tensor",
        lambda x, s: F.interpolate(x, scale_factor=s, mode="bilinear"),
        normal(1, 1, 10, 10),
        float32(0.7, 1.3),
        grad=False,
    )


def counting_and_graphs():
    x, fixed = normal(3, 4), {"grad": False, "dynamic": ()}
    ends = int32(0, 1, 2, 0), int32(1, 2, 1, 0)
    yield Call("lstsq", lambda a, b: linalg.lstsq(a, b)[0], normal(4, 3), normal(4, 2), **fixed)
    yield Call(
        "indices", lambda n: (paddle.tril_indices(3, 4, -1) + n, paddle.triu_indices(3, 4, 1)), int64(1)
    )
    yield Call("histogram", lambda x: paddle.histogram(x, 4, -1, 2), x, **fixed)
    yield Call("logspace", lambda a: paddle.logspace(a, 2, 4, 3.0), float32(0.5), **fixed)
    yield Call("shard_index", lambda i: paddle.shard_index(i, 8, 2, 1), int64([1], [5], [7]))
    yield Call("runs", lambda i: paddle.unique_consecutive(i, True, True), int64(1, 1, 2, 1, 1), **fixed)
    yield Call("send_recv", lambda x, *e: paddle.geometric.send_u_recv(x, *e, "max"), x, *ends)
    yield Call(
        "send_ue",
        lambda x, y, *e: paddle.geometric.send_ue_recv(x, y, *e, "mul"),
        x,
        normal(4, 4),
        *ends,
        dynamic=(),
    )
    yield Call("send_uv", lambda x, y, *e: paddle.geometric.send_uv(x, y, *e), x, normal(3, 4), *ends)
    words, lengths = int64([1, 2, 3], [2, 2, 0]), int64(3, 2)
    distance = paddle.nn.functional.loss.edit_distance
    yield Call(
        "edit_distance",
        lambda a, b, n: distance(a, b, False, None, n, n),
        words,
        words[::-1].copy(),
        lengths,
        **fixed,
    )
    labels = int32([1, 2], [2, 0])
    yield Call("ctc", lambda *xs: F.ctc_loss(*xs), normal(3, 2, 3), labels, lengths, int64(2, 1), **fixed)
    yield Call(
        "rnnt", lambda *xs: F.rnnt_loss(*xs), normal(2, 2, 3, 3), labels, int32(2, 2), int32(2, 1), **fixed
    )
    yield Call(
        "unpool3d",
        lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2),
        distinct(1, 1, 2, 4, 2),
        dynamic=(),
    )


def cases():
    for family in (linear_algebra, signals, losses, statistics, random_draws, quantizers, changed_since):
        yield from family()
    yield from counting_and_graphs()
