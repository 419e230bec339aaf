"""Graphs with sub-blocks, as Fluid's own layers write them."""

from case import float32, int64, normal
from paddle import fluid
from paddle.fluid import layers


def cases():
    return [loop(3), loop(0), nested_loops, branch(1), branch(-1), switch(1), switch(7), branch_in_loop]


def declare(**feed):
    return feed, [fluid.data(name, value.shape, value.dtype.name) for name, value in feed.items()]


def counter(value=0):
    return layers.fill_constant([1], "int64", value)


def loop(times):
    def counted_loop():
        feed, (x, limit) = declare(x=normal(2, 3), limit=int64(times))
        step, state = counter(), layers.assign(x)
        going = layers.less_than(step, limit)
        with layers.While(going).block():
            layers.assign(layers.tanh(state * x + 1), state)
            layers.less_than(layers.increment(step), limit, cond=going)
        return feed, [state, step], []

    return counted_loop


def nested_loops():
    feed, (x,) = declare(x=normal(2, 3))

    def outer(i, total):
        _, total = layers.while_loop(
            lambda j, _: j <= i, lambda j, t: [j + 1, t * 0.5 + x], [counter(), total]
        )
        return [i + 1, total]

    _, total = layers.while_loop(lambda i, _: i < counter(3), outer, [counter(), x * 2])
    return feed, [total], []


def branch(sign):
    def two_branches():
        feed, (x, test) = declare(x=normal(2, 3), test=float32(sign))
        chosen = layers.cond(test > 0, lambda: (layers.exp(x), x + 1), lambda: (layers.relu(x), x - 1))
        return feed, list(chosen), []

    return two_branches


def switch(step):
    def switch_with_default():
        feed, (at,) = declare(at=int64(step))
        rate = layers.fill_constant([1], "float32", 1.0)
        with layers.Switch() as options:
            for bound in (2, 5):
                with options.case(at < counter(bound)):
                    layers.assign(rate * bound, rate)
            with options.default():
                layers.assign(rate - 3, rate)
        return feed, [rate], []

    return switch_with_default


def branch_in_loop():
    feed, (x,) = declare(x=normal(2, 3))

    def body(i, state):
        return [i + 1, layers.cond(i < counter(2), lambda: state * x, lambda: state - 1)]

    _, state = layers.while_loop(lambda i, _: i < counter(4), body, [counter(), x + 1])
    return feed, [state], []
