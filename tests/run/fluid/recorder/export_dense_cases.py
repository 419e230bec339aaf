"""Calls of Paddle 2's tensor functions. The size of a dynamic axis makes an attribute a tensor."""

import numpy as np
import paddle
import paddle.nn.functional as F
from case import Call, distinct, float32, int32, int64, normal, positive

TIES = float32([0, 1, -1], [1, 1, 0])
ODD = float32(-np.inf, -2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 7.2, np.inf, np.nan)


def raw(kind, inputs, dtype="float32", **attrs):
    """An operator that earlier releases wrote, or only a tool does."""
    helper = paddle.base.layer_helper.LayerHelper(kind)
    result = helper.create_variable_for_type_inference(dtype)
    helper.append_op(type=kind, inputs=inputs, outputs={"Out": result}, attrs=attrs)
    return result


def count(x):
    return paddle.shape(x)[0]


def named(module, names, *inputs, **options):
    for name in names.split():
        yield Call(
            name, (lambda function: lambda *xs: function(*xs))(getattr(module, name)), *inputs, **options
        )


def activations():
    unit = positive(2, 3, low=0.1, high=0.9)
    yield from named(paddle, "acos asin atanh log10 log1p log2 reciprocal rsqrt", unit)
    yield from named(paddle, "acosh", unit + 1)
    yield from named(paddle, "asinh atan ceil cos cosh erf expm1 floor sign sin sinh tan trunc", normal(2, 3))
    yield from named(paddle, "round isfinite isinf isnan", ODD, grad=False)
    yield from named(
        F, "log_sigmoid silu swish tanhshrink mish selu hardswish hardsigmoid relu6", normal(2, 3, scale=4)
    )
    x = normal(2, 4)
    yield Call("hardtanh", lambda x: F.hardtanh(x, -0.5, 0.7), x)
    yield Call("celu", lambda x: F.celu(x, 0.7), x)
    yield Call("shrink", lambda x: F.hardshrink(x, 0.3) + 2 * F.softshrink(x, 0.6), x)
    yield Call("shrink_at_the_threshold", lambda x: F.hardshrink(x, 0.5), float32(-0.5, 0.5, 0.4, 2))
    yield Call("softplus", lambda x: F.softplus(x, 2, 1), x)
    yield Call("stanh", lambda x: paddle.stanh(x, 0.5, 2.0), x)
    yield Call("thresholded_relu", lambda x: F.thresholded_relu(x, 0.2), x)
    yield Call("log_softmax", lambda x: F.log_softmax(x, 0), x)
    yield Call("logit", lambda x: paddle.logit(x, 0.2), unit)
    yield Call("maxout", lambda x: F.maxout(x, 2), normal(1, 4, 2, 2))
    yield Call("clip_at_bounds", lambda x: paddle.clip(x, 0, 1), TIES)
    yield Call("clip_by_tensors", lambda x, a: paddle.clip(x, -a, a), x, float32(0.5), grad=False)
    yield Call("clip_integers", lambda x: paddle.clip(x, min=0), int64(-3, 2**40))
    yield Call("leaky_relu", lambda x: F.leaky_relu(x, 0.2), TIES)
    yield Call("prelu", lambda x, a: F.prelu(x, a), normal(2, 3, 2), normal(3))
    yield Call("prelu_last", lambda x, a: F.prelu(x, a, "NHWC"), normal(1, 2, 2, 3), normal(3))


def arithmetic():
    a, b, signed = normal(2, 3), normal(3), (int64(7, -7, 7, -7, 6), int64(2, 2, -2, -2, -3))
    yield from named(paddle, "floor_divide mod bitwise_and bitwise_or bitwise_xor maximum", *signed)
    yield from named(paddle, "bitwise_not", signed[0])
    yield from named(paddle, "mod", a, b, grad=False)
    yield from named(paddle, "fmax fmin atan2 equal_all dot", a, normal(2, 3), dynamic=())
    yield from named(paddle, "maximum minimum", TIES, float32(0, 1, 0))
    yield from named(paddle, "pow", positive(2, 3), b)
    yield from named(paddle, "mv", a, b)
    yield from named(paddle, "lerp", a, normal(2, 3), positive(3), dynamic=())
    yield from named(paddle, "bmm matmul", normal(2, 2, 3), normal(2, 3, 2))
    yield from named(paddle, "inverse", normal(2, 2, 2) + 3 * np.eye(2, dtype="float32"))
    yield Call("matmul_turned", lambda x, y: paddle.matmul(x, y, True, True), normal(2, 3, 2), normal(4, 3))
    yield Call("matmul_of_vectors", lambda x, y: x @ y, b, normal(3))
    yield Call(
        "addmm", lambda c, x, y: paddle.addmm(c, x, y, 0.5, 2.0), normal(2, 2), a, normal(3, 2), dynamic=()
    )
    yield Call("einsum", lambda x, y: paddle.einsum("bij,bkj->bik", x, y), normal(2, 2, 3), normal(2, 4, 3))
    yield Call("einsum_ellipsis", lambda x, y: paddle.einsum("...j,j", x, y), normal(2, 2, 3), b, grad=False)
    yield Call("scale_by_tensor", lambda x, s: paddle.scale(x, s, 2.0, False), a, float32(3), grad=False)
    yield Call("small_integers", lambda x: x.astype("uint8") * 3, int32(1, 80))
    yield Call("sizes", lambda x: [count(x) // 2, count(x) * 1.5, count(x) % 2, count(x) > 1], normal(3, 2))


def reductions():
    x = distinct(2, 3, 2)
    yield from named(paddle, "sum mean max min prod amax amin logsumexp argmax argmin cumsum", x)
    yield Call("two_without_axes", lambda x: paddle.stack([x.mean(), x.sum()]), x)
    yield Call("sum_without_axes", lambda x: x.sum().sum() * 2, x)
    yield Call("sum_of_bools", lambda x: [(x > 0.5).sum(1), (x > 0.5).astype("int32").sum()], x)
    yield Call("sum_as_double", lambda x: x.sum(-1, "float64", True), x, grad=False)
    yield Call("sum_on_computed_axis", lambda x, axis: x.sum(axis), x, int64(1), grad=False)
    yield Call("max_of_ties", lambda x: x.max(1), TIES)
    yield Call("amax_of_ties", lambda x: paddle.amax(x, 1), TIES)
    yield Call("prod_on_axes", lambda x: x.prod([0, 2], keepdim=True), x)
    yield Call("all_and_any", lambda x: [(x > 0.2).all(1), (x > 0.9).any(), (x > 0.5).any(0, True)], x)
    yield Call("logsumexp_on_axis", lambda x: paddle.logsumexp(x, 1, True), x)
    yield Call("mean_of_all", lambda x: raw("mean", {"X": x}), x, grad=False)
    yield Call("argmin_on_axis", lambda x: [x.argmin(1, True, "int32"), x.argmax(None, True)], x)
    yield Call("frobenius_norm", lambda x: paddle.linalg.norm(x, "fro", [1, 2]), x)
    yield Call("p_norm", lambda x: [paddle.linalg.norm(x, p, 1, p == 1) for p in (3, 1, np.inf)], x)
    yield Call("normalize", lambda x: [F.normalize(x, axis=-1), paddle.linalg.norm(x, 1)], x)
    yield Call("cumsum_on_axis", lambda x: [x.cumsum(1), (x * 9).astype("int32").cumsum(-1)], x)
    yield Call(
        "cumsum_backwards",
        lambda x: raw("cumsum", {"X": x}, axis=1, exclusive=True, reverse=True),
        x,
        grad=False,
    )
    yield Call("cumprod", lambda x: paddle.cumprod(x, 1), x)
    yield Call("sort", lambda x: [paddle.sort(x, 1, True), paddle.argsort(x)], x)
    yield Call("topk", lambda x: [*paddle.topk(x, 2, 1, False), *paddle.topk(x, count(x))], x)
    yield Call(
        "searchsorted",
        lambda a, x: paddle.searchsorted(a, x, right=True),
        float32(0, 1, 2),
        float32(1, 5, -1),
    )
    yield Call("unique", lambda x: paddle.unique(x, True, True, True), int64(3, 1, 3, 2))
    yield Call(
        "unique_rows", lambda x: paddle.unique(x, return_counts=True, axis=0), int64([1, 2], [0, 5], [1, 2])
    )


def creation():
    x = normal(2, 3)
    yield Call(
        "not_finite", lambda x: [x + paddle.full([3], v) for v in (-np.inf, np.inf, np.nan)], x, grad=False
    )
    yield Call("full", lambda x: [paddle.full([count(x), 2], 7, t) for t in ("int32", "bool", "float64")], x)
    yield Call(
        "full_of_tensor",
        lambda x: [paddle.full([2], x.sum()), paddle.full([], count(x), "int64")],
        x,
        grad=False,
    )
    yield Call("full_like", lambda x: [paddle.full_like(x, -1e4), paddle.ones_like(x, "int64")], x)
    yield Call("zeros_like", lambda x: raw("fill_zeros_like", {"X": x}), x, grad=False)
    yield Call(
        "assign", lambda x: [x + paddle.assign(x0) for x0 in (float32(1, 2, 3), np.float32(2)[...])], x
    )
    yield Call(
        "assign_types", lambda x: [x, paddle.assign(np.array([True, False])), paddle.assign(int64(2**40))], x
    )
    yield Call("arange", lambda x: [paddle.arange(count(x)), paddle.arange(1, 0, -0.3, "float32")], x)
    yield Call("linspace", lambda x: paddle.linspace(-1, 1, count(x) + 3), x)
    yield Call("eye", lambda x: [paddle.eye(count(x).reshape([1])), paddle.eye(2, 3, "int64")], x)
    yield Call("meshgrid", lambda a, b: paddle.stack(paddle.meshgrid(a, b)), normal(2), normal(3))
    yield Call("one_hot", lambda x: [F.one_hot(x, 4), F.one_hot(x, count(x) + 2)], int64([0, 3], [1, 1]))
    yield Call("sequence_mask", lambda x: [F.sequence_mask(x), F.sequence_mask(x, 4, "float32")], int64(1, 3))
    yield Call("numel", lambda x: [paddle.numel(x), paddle.is_empty(x)], x)
    yield Call("empty", lambda x: paddle.shape(paddle.empty([count(x), 2])), x)
    yield Call("gaussian", lambda x: paddle.tensor.random.gaussian([count(x), 2], 3.0, 1e-9), x)
    yield Call(
        "uniform", lambda x: [paddle.uniform([count(x)], min=2, max=2.000001), paddle.randint(4, 5, [2])], x
    )


def tensors():
    x = normal(2, 3, 2)
    yield Call("detach", lambda x: x * x.detach(), x)
    yield Call("memcpy", lambda x: raw("memcpy", {"X": x}, dst_place_type=0), x, grad=False)
    yield Call("flatten", lambda x: [x.flatten(1), x.flatten(0, -2), x.sum().flatten()], x)
    yield Call(
        "reshape", lambda x: [x.reshape([count(x), -1]), x.reshape([0, 6]), x[0, 0, :1].reshape([])], x
    )
    yield Call(
        "squeeze",
        lambda x: [x.squeeze([1, 2]), x.sum().unsqueeze(0).squeeze(), x.unsqueeze([-1, 0])],
        x[:, :1],
    )
    yield Call("unsqueeze_computed", lambda x, axis: x.unsqueeze(axis), x, int32(1), grad=False)
    yield Call("transpose", lambda x: [x.transpose([0, 2, 1]), paddle.moveaxis(x, 0, -1)], x)
    yield Call("flip", lambda x: paddle.flip(x, [0, -1]), x)
    yield Call("reverse", lambda x: raw("reverse", {"X": x}, axis=[1]), x, grad=False)
    yield Call(
        "expand",
        lambda x, y: [y.expand([count(x), -1, 3]), y.expand(paddle.shape(x)), y.expand_as(x)],
        x,
        normal(3, 1),
    )
    yield Call(
        "broadcast",
        lambda a, b: paddle.stack(paddle.broadcast_tensors([a, b])),
        normal(2, 1),
        normal(3),
        dynamic=(),
    )
    yield Call("tile", lambda x: [x.tile([2, 1]), x.tile([count(x), 1, 1, 1])], x)
    yield Call("repeat", lambda x, n: [x.repeat_interleave(2, 1), x.repeat_interleave(n, 0)], x, int32(1, 2))
    yield Call("roll", lambda x: [x.roll([1, -1], [1, 2]), x.roll(2), x.roll(count(x).reshape([1]), 1)], x)
    yield Call("triangles", lambda x: [paddle.tril(x), paddle.triu(x, 1)], x)
    yield Call("diagonals", lambda x: [paddle.diagonal(x, 0, 1, 2), paddle.diag(x[0, 0], 1, 9)], x)
    yield Call("unbind", lambda x: [*paddle.unbind(x, 1), *paddle.unstack(x, -1)], x)
    yield Call("split", lambda x: [*paddle.split(x, [count(x), -1], 1), *paddle.chunk(x, 2, -1)], x)
    yield Call("concat_computed", lambda x, axis: paddle.concat([x, x], axis), x, int32(1), grad=False)
    yield Call("pad", lambda x: F.pad(x, [0, 0, 1, 0, 0, 2], value=3.0), x)


def assigned(place, value=None):
    """`x[place] = value`, where the value is the second input if there is one."""

    def assign(x, y=value):
        x = x * 2
        x[place(x)] = y
        return x

    return lambda *inputs: assign(*inputs)


def indexing():
    x, rows = normal(3, 4), int64(2, 0, 2)
    yield Call("slice", lambda x: [x[1:, -1], x[0, 1], x[: count(x) - 1], x[..., None, 5:]], x)
    yield Call("slice_at_tensor", lambda x: [x[count(x) - 4], x[::2, count(x) - 4], x[:, count(x)]], x)
    yield Call("slice_fixed_and_at_tensor", lambda x: x[..., None][1:2, :, count(x) - 3], x, served=False)
    yield Call(
        "strided_slice", lambda x: [x[::2, 1::2], x[::-1], x[:, 2::-1], x[1, 3:0:-2], x[:: count(x) - 1]], x
    )
    yield Call("to_the_start", lambda x: paddle.strided_slice(x, [1], [2], [-1], [-1]), x, grad=False)
    yield Call("set_tensor", assigned(lambda x: np.s_[:, 1:3]), x, normal(2))
    yield Call("set_number", assigned(lambda x: np.s_[::2, -1], -np.inf), x, grad=False)
    yield Call("set_array", assigned(lambda x: np.s_[1, ::-2], float32(5, 6)), x)
    yield Call("set_at_tensor", assigned(lambda x: np.s_[:, count(x) - 1, None]), x, normal(3, 1))
    yield Call("set_integer", assigned(lambda x: np.s_[1:], 2**40 + 1), int64(1, 2, 3))
    yield Call("set_by_index", assigned(lambda x: paddle.assign(int64(0, 2))), x, normal(4))
    yield Call("set_by_mask", assigned(lambda x: x > 0, 0.5), x, grad=False)
    yield Call(
        "crop",
        lambda x: [paddle.crop(x, [2, -1], [1, 1]), paddle.crop(x, [1, count(x)], [count(x) - 2, 0])],
        x,
    )
    yield Call(
        "gather",
        lambda x, i: [
            paddle.gather(x, i),
            paddle.gather(x, i, 1),
            paddle.gather(x, i[1]),
            paddle.gather(x, i[:0]),
        ],
        x,
        rows,
    )
    yield Call(
        "gather_nd",
        lambda x, i: [paddle.gather_nd(x, i), paddle.gather_nd(x, i[:, :1])],
        x,
        int64([2, 3], [0, 1]),
    )
    yield Call("index_select", lambda x, i: [paddle.index_select(x, i, -1), x[i]], x, rows)
    yield Call("index_sample", lambda x, i: paddle.index_sample(x, i), x, int64([0, 0], [3, 1], [2, 0]))
    yield Call("index_add", lambda x, i, y: paddle.index_add(x, i, 0, y), x, rows, normal(3, 4))
    yield Call("take_along_axis", lambda x, i: paddle.take_along_axis(x, i, 1), x, rows[:, None], dynamic=())
    for kind in ("assign", "add", "mul"):
        put = lambda x, i, y, kind=kind: paddle.put_along_axis(x, i, y, 1, kind)  # noqa: E731
        yield Call(f"put_{kind}", put, x, rows[:, None], normal(3, 1), dynamic=(), grad=kind == "assign")
    yield Call("scatter", lambda x, i, y: paddle.scatter(x, i, y), x, rows[:2], normal(2, 4))
    yield Call(
        "scatter_sum", lambda x, i, y: paddle.scatter(x, i, y, False), x, rows, normal(3, 4), grad=False
    )
    yield Call(
        "scatter_nd_add", lambda x, i, y: paddle.scatter_nd_add(x, i, y), x, rows[:, None], normal(3, 4)
    )
    yield Call("where", lambda x, y: paddle.where(x > 0, x, y), x, normal(4))
    yield Call("masks", lambda x: [paddle.masked_select(x, x > 0), paddle.nonzero(x > 0), x[x[:, 0] > 0]], x)
    yield Call(
        "nothing_chosen",
        lambda x: paddle.concat([paddle.gather_nd(x, paddle.nonzero(x[:, 0] > 9)), x]),
        x,
        grad=False,
    )


def cases():
    for family in (activations, arithmetic, reductions, creation, tensors, indexing):
        yield from family()
