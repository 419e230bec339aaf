"""Where Paddle 2 computes otherwise than the graph, or an engine's passes do: a function and its inputs."""

import itertools
from typing import NamedTuple

import numpy as np

from hubdesc.graph.program import Block


class Stored(NamedTuple):
    values: np.ndarray


_generator = np.random.default_rng(0)


def drawn(*shape):
    return _generator.uniform(-2, 2, shape).astype("float32")


def floats(*values):
    return np.array(values, "float32")


def whole(*values):
    return np.array(values, "int64")


X, IMAGE, LINE = drawn(4, 5), drawn(2, 3, 10, 7), drawn(2, 3, 10)
MASK = X > 0
SIGNED, DIVISORS = whole([7, -7, 7, -7, 6], [1, -1, 0, 9, -8]), whole(2, 2, -2, -2, -3)
HALVES = floats(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609, np.inf, -1.25, 35, 25)
TINY = floats(0, 1e-9, np.inf, np.nan, 1), floats(1e-9, 1e-9, np.inf, np.nan, 2)
BOUNDS = (-9, -5, -1, 0, 2, 9, 2**63 - 1)
NORM = [Stored(drawn(3)), Stored(drawn(3) + 3), Stored(drawn(3)), Stored(drawn(3))]


def block(g, write, *inputs):
    with g.inner_steps() as steps:
        outputs = write(*inputs)
    return Block(tuple(v.slot for v in inputs), tuple(steps), tuple(v.slot for v in outputs)), outputs


def branch(g, condition, then, otherwise):
    (first, outputs), (second, _) = block(g, then), block(g, otherwise)
    return _typed(g, g.step("if", [condition], len(outputs), (first, second)), outputs)


def loop(g, count, turn, *carried):
    """`turn` takes the turn's number and the carried values."""

    def body(at, *values):
        return [at + 1 < count, at + 1, *turn(at, *values)]

    carried = [g.constant(0, "int64"), *carried]
    inner, outputs = block(g, body, *(g.value(value.type) for value in carried))
    results = g.step("while", [carried[0] < count, carried], len(carried), (inner,))
    return _typed(g, results, outputs[1:])[1:]


def _typed(g, results, likes):
    g.types |= {result.slot: like.type for result, like in zip(results, likes, strict=True)}
    return results


def _branches(g, x):
    def inner():
        return [*branch(g, g.max(x, (), False) > 9, lambda: [x * 2], lambda: [x]), x]

    return [
        value
        for limit in (-99, 99)
        for value in branch(g, g.sum(x, (), None, False) > limit, inner, lambda: [g.relu(x), x + 1])
    ]


def _dropped_before_a_branch(g, x, weight):
    hidden = g.dropout(g.matmul(x, weight, False, False), None, 0.5, True, "upscale_in_train", 0, False)
    return branch(g, g.sum(x, (), None, False) > -99, lambda: [hidden * 2], lambda: [hidden + 1])


def _nested_loops(g, x, count):
    def turn(at, a, b):
        (c,) = loop(g, at, lambda _, c: branch(g, at > 1, lambda: [c + 1], lambda: [c]), a)
        return b, c * 0.5

    return loop(g, count, turn, x, x * 3)


def _lists(g, x, count):
    def turn(at, items, last):
        longer = g.array_write(items, x * at.astype("float32"), g.array_length(items))
        return longer, g.array_read(longer, g.constant(-1, "int64"))

    first = g.array_write(g.create_array(), x, g.constant(0, "int64"))
    items, last = loop(g, count, turn, first, x)
    changed = g.array_write(items, x + 7, g.constant(1, "int64"))
    return [last, *(g.array_to_tensor(each, 0, True) for each in (first, items, changed))]


def _ranges(step):
    """All but those whose bounds cross only at this size, which Paddle 2 reports as an error."""
    for start, end in itertools.product(BOUNDS, BOUNDS):
        first, last, _ = slice(start, end, step).indices(5)
        if ((start < 0) == (end < 0) and (step > 0 or start < 9)) or (last - first) * step > 0:
            yield [start], [end]


def _slices(g, x):
    return [g.slice(x, [1], *bounds, [1], []) for bounds in _ranges(1)]


def _strides(step):
    return lambda g, x: [g.strided_slice(x, [1], *bounds, [step]) for bounds in _ranges(step)]


def _filled(step):
    return lambda g, x: [g.set_value(x, *bounds, [step], [1], [], [], [1], [9.0]) for bounds in _ranges(step)]


def _resized(method, size=(), scale=(), corners=False, mode=0, layout="NCHW"):
    known = [-1] * (3 - len(size)) + list(size)
    settings = layout, *known, scale, method, corners, mode
    return lambda g, x: g.call(f"{method}_interp", x, None, None, None, *settings)


def _resized_as_told(method):
    def write(g, x, size, scale):
        settings = "NCHW", -1, -1, -1, (), method, False, 0
        given = (size, None, None), (None, None, scale)
        return [g.call(f"{method}_interp", x, *tensors, *settings) for tensors in given]

    return write


def _convolved(g, x, weight):
    return g.conv2d(x, weight, [1, 1], [1, 1], "EXPLICIT", [1, 1], 1, "NCHW")


def _normed(g, x, *norm, is_held=True):
    return g.one("batch_norm", x, *norm, True, 0.9, 1e-5, "NCHW", is_held, not is_held)


def _shared(g, x, weight, bias, *norm):
    """A pass that folds a norm into a filter must leave the filter's other uses alone."""

    def layer(x):
        return g.relu(_normed(g, _convolved(g, x, weight) + g.reshape(bias, [1, -1, 1, 1]), *norm))

    return layer(layer(x)), _convolved(g, x * 2, weight)


def _one_norm_twice(g, x, first, second, *norm):
    return [_normed(g, _convolved(g, x, weight), *norm) for weight in (first, second)]


def _residual(operator):
    def write(g, x, weight, bias):
        hidden = g.matmul(x, weight, False, False) + bias
        return g.call(operator, hidden, g.abs(x) + 1) + hidden

    return write


def _both_ways(operator):
    return lambda g, x, y: [g.call(operator, x, y), g.call(operator, y, x * 2 + 1)]


EDGES = {
    "branches": (_branches, X),
    "dropped-before-a-branch": (_dropped_before_a_branch, X, Stored(drawn(5, 5))),
    "nested-loops": (_nested_loops, X, np.array(4)),
    "no-turn": (_nested_loops, X, np.array(0)),
    "lists": (_lists, X, np.array(3)),
    "outputs": (lambda g, x, w: [x, x, w, g.relu(x), g.constant(2, "int32")], X, Stored(X)),
    "slices": (_slices, X),
    **{f"strides{step}": (_strides(step), X) for step in (2, -1, -2)},
    **{f"filled{step}": (_filled(step), X) for step in (1, 2, -1)},
    "computed-end": (lambda g, x, end: g.strided_slice(x, [1], [3], end, [-1]), X, whole(-1)),
    "far-end": (lambda g, x, end: g.slice(x, [1], [1], end, [-1], []), X, whole(2**40)),
    **{f"round{n}": (lambda g, x, n=n: g.round(x, n), HALVES) for n in (0, 1, -1)},
    **{name: (lambda g, x, y, name=name: g.call(name, x, y), *TINY) for name in ("equal", "not_equal")},
    "equal_all": (lambda g, x, y: [g.equal_all(x, y), g.equal_all(x, x)], *(x[:3] for x in TINY)),
    **{
        f"{name}-int": (_both_ways(name), SIGNED, DIVISORS)
        for name in ("floor_divide", "remainder", "trunc_divide")
    },
    **{
        f"{name}-float": (_both_ways(name), SIGNED.astype("float32"), floats(2, 2, -2, -2, -3))
        for name in ("floor_divide", "remainder")
    },
    "powers": (_both_ways("elementwise_pow"), abs(X), floats(1, 2, 3, 0.5, 2)),
    "large-integers": (
        lambda g, x: [g.scale(x, 2**24 + 1, 0, True), g.full([2], 2**62 + 1, "int64")],
        SIGNED,
    ),
    "doubles": (lambda g, x: (g.clip(x * 0.1, -0.1, 0.1) - 0.1) * 1e12, np.array([1.0, 3.0])),
    "listed-doubles": (
        lambda g, x: (g.assign_value([2], "float64", [0.1, 1 / 3]) - x) * 1e18,
        np.array([0.1, 1 / 3]),
    ),
    "clip-integers": (lambda g, x: g.clip(x, -(2.0**31), 2), SIGNED.astype("int32")),
    "sums": (
        lambda g, x: [g.sum(x, [0], dtype, False) for dtype in (None, "int32", "float32")],
        MASK.astype("int32"),
    ),
    "outer-quotient": (lambda g, x, y: [x / y, y / x], X[:, :1], X[:1]),
    "steep-relu": (lambda g, x: g.leaky_relu(x, 2.0), X),
    "shrunk-at-the-threshold": (lambda g, x: g.hardshrink(x, 0.5), HALVES),
    "slope-for-each-item": (lambda g, x, a: g.prelu(x, a, "NHWC", "element"), IMAGE, Stored(IMAGE[1:])),
    "booleans": (
        lambda g, x, at: [g.gather(x, at, 0), g.where(x, x, g.logical_not(x)), g.roll(x, [1], [0])],
        MASK,
        whole(2, 0),
    ),
    "broadcast-where": (
        lambda g, mask, x, y: g.where(mask, x, y),
        MASK[0],
        X[:, :1],
        floats(3).reshape(()),
    ),
    "from-the-end": (
        lambda g, x, at: [
            g.gather(x, at, 1),
            g.index_select(x, at, -1),
            g.gather_nd(x, g.reshape(at, [1, 2])),
            g.put_along_axis(x, g.expand(at, [4, 2]), g.full([4, 2], 9, "float32"), 1, "assign", True),
            g.scatter(x, at, g.full([2, 5], 9, "float32"), True),
            g.index_add(x, at, g.full([2, 5], 9, "float32"), 0),
            g.index_put(x, [at], g.full([2, 5], 9, "float32"), False),
        ],
        X,
        whole(-1, 1),
    ),
    **{
        f"{method}-{name}": (_resized(method, **settings), IMAGE)
        for method in ("nearest", "bilinear", "bicubic")
        for name, settings in {
            "doubled": {"scale": (2.0, 2.0)},
            "doubled-last": {"scale": (2.0, 3.0), "layout": "NHWC"},
            "scaled": {"scale": (0.7, 1.3)},
            "halved": {"scale": (0.5, 1.5), "mode": 1},
            "sized": {"size": (13, 3)},
            "corners": {"size": (19, 5), "corners": True},
            "one-row": {"size": (1, 4)},
            "scaled-to-one": {"scale": (0.15, 0.25)},
        }.items()
    },
    **{
        f"{method}-as-told": (_resized_as_told(method), IMAGE, np.array([4, 9], "int32"), floats(0.7, 1.5))
        for method in ("nearest", "bilinear", "bicubic")
    },
    "linear-to-one": (_resized("linear", size=(1,)), LINE),
    "linear-scaled-to-one": (_resized("linear", scale=(0.125,)), LINE),
    "linear-scaled": (_resized("linear", scale=(0.7,)), LINE),
    "trilinear-to-one": (_resized("trilinear", size=(1, 4, 9)), IMAGE[None]),
    "between-pixels": (
        lambda g, x, grid: [
            g.grid_sample(x, grid, "nearest", edge, True) for edge in ("zeros", "reflection")
        ],
        drawn(1, 2, 5, 5),
        np.arange(-8, 8, dtype="float32").reshape(1, 2, 4, 2) / 4 + 0.25,
    ),
    "no-indices": (
        lambda g, x, at: [g.gather(x, at, 0), *_typed(g, [g.gather_nd(x, g.unsqueeze(at, [1]))], [x])],
        X,
        whole(),
    ),
    **{
        f"{name}-{first.ndim}-{second.ndim}": (
            lambda g, x, y, name=name: [
                g.call(name, *pair)
                for pair in ((x, y), (x, g.full([], 3, "float32")), (g.full([], 3, "float32"), y))
            ],
            first,
            second,
        )
        for name in ("add", "subtract", "multiply", "divide")
        for first, second in itertools.product([floats(1.5).reshape(()), X[0], X], repeat=2)
    },
    **{
        f"ceiled-{kind}-{exclusive}": (
            lambda g, x, kind=kind, exclusive=exclusive: g.pool2d(
                x, [3, 2], [3, 2], [1, 1], True, exclusive, "NCHW", kind, False, False, "EXPLICIT"
            ),
            IMAGE,
        )
        for kind, exclusive in [("max", True), ("avg", False)]
    },
    **{
        f"transposed-{name}": (
            lambda g, x, weight, given=given: g.conv2d_transpose(
                x, weight, [2, 3], *given, "EXPLICIT", 1, [1, 1], "NCHW"
            ),
            IMAGE,
            Stored(drawn(3, 2, 3, 3)),
        )
        for name, given in {"padded": ([1, 1], [1, 2], []), "sized": ([1, 0], [], [20, 22])}.items()
    },
    "transposed-same": (
        lambda g, x, weight: g.conv2d_transpose(x, weight, [2, 3], [0, 0], [], [], "SAME", 1, [2, 1], "NCHW"),
        IMAGE,
        Stored(drawn(3, 2, 3, 4)),
    ),
    "transposed-factor": (lambda g, x: g.matmul(x, g.transpose(x * 2, [0, 1, 3, 2]), False, False), IMAGE),
    "spread-product": (
        lambda g, x, w, y: g.matmul(x, w, False, False) + y,
        X,
        Stored(drawn(5, 5)),
        drawn(2, 4, 5),
    ),
    "scaled-layer": (
        lambda g, x, w, b: g.round(g.matmul(x, w, False, False) + b, 2),
        X,
        Stored(drawn(5, 5)),
        Stored(drawn(5)),
    ),
    "shared-layer": (_shared, IMAGE, Stored(drawn(3, 3, 3, 3)), Stored(drawn(3)), *NORM),
    "shared-norm": (_one_norm_twice, IMAGE, Stored(drawn(3, 3, 3, 3)), Stored(drawn(3, 3, 3, 3)), *NORM),
    "batch-statistics": (
        lambda g, x, weight, *norm: _normed(g, _convolved(g, x, weight), *norm, is_held=False),
        IMAGE,
        Stored(drawn(3, 3, 3, 3)),
        *NORM,
    ),
    **{
        f"residual-{name}": (_residual(name), X, Stored(drawn(5, 5)), Stored(drawn(5)))
        for name in ("divide", "subtract")
    },
}
