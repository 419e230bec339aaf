"""How much faster a selection zeroes its gradients than Paddle does: `python -m benchmarks.zero_grad`."""

from collections.abc import Callable

import paddle

import hubdesc
from benchmarks.timing import race, report

DTYPES = ("float32", "float64", "float16", "bfloat16")


def with_gradients(count: int, size: int, per_layer: int) -> paddle.nn.Layer:
    model = paddle.nn.LayerList([paddle.nn.Layer() for _ in range(count // per_layer)])
    zeros = paddle.nn.initializer.Constant(0.0)
    for at in range(count):
        param = model.create_parameter([size], dtype=DTYPES[at % len(DTYPES)], default_initializer=zeros)
        model[at // per_layer].add_parameter(f"p{at}", param)
    paddle.add_n([param.astype("float32") for param in model.parameters()]).sum().backward()
    return model


def contenders(model: paddle.nn.Layer) -> dict[str, Callable[[], object]]:
    return {
        "zero_grad": hubdesc.select(model).zero_grad,
        "Layer.clear_gradients": model.clear_gradients,
        "Optimizer.clear_grad": paddle.optimizer.SGD(parameters=model.parameters()).clear_grad,
    }


def main() -> None:
    # Two to a layer, as weight and bias are. All in one layer is Paddle's best case.
    for count, size, per_layer, target in ((2000, 64, 2, 2), (2000, 64, 2000, 2), (200, 65536, 2, 0)):
        seconds = race(contenders(with_gradients(count, size, per_layer)), rounds=15, calls=5)
        ours = seconds.pop("zero_grad")
        for peer, theirs in seconds.items():
            report(
                f"zero {count:,} x {size:,}, {per_layer:,} a layer",
                f"times as fast as {peer}",
                theirs / ours,
                at_least=target if peer == "Layer.clear_gradients" else 0,
            )


if __name__ == "__main__":
    main()
