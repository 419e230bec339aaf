"""How much faster a selection zeroes its gradients than Paddle does: `python -m benchmarks.zero_grad`."""

from collections.abc import Callable

import paddle

import hubdesc
from benchmarks.timing import race, report

DTYPES = ("float32", "float64", "float16", "bfloat16")


def with_gradients(count: int, size: int) -> paddle.nn.Layer:
    model = paddle.nn.Layer()
    zeros = paddle.nn.initializer.Constant(0.0)
    for at in range(count):
        param = model.create_parameter([size], dtype=DTYPES[at % len(DTYPES)], default_initializer=zeros)
        model.add_parameter(f"p{at}", param)
    paddle.add_n([param.astype("float32") for param in model.parameters()]).sum().backward()
    return model


def contenders(model: paddle.nn.Layer) -> dict[str, Callable[[], object]]:
    return {
        "zero_grad": hubdesc.select(model).zero_grad,
        "Layer.clear_gradients": model.clear_gradients,
        "Optimizer.clear_grad": paddle.optimizer.SGD(parameters=model.parameters()).clear_grad,
    }


def main() -> None:
    for count, size, target in ((2000, 64, 2), (200, 64, 0), (200, 65536, 0)):
        seconds = race(contenders(with_gradients(count, size)), rounds=15, calls=5)
        ours = seconds.pop("zero_grad")
        for peer, theirs in seconds.items():
            report(
                f"zero {count:,} x {size:,} ({ours * 1e3:.2f} ms)",
                f"times as fast as {peer}",
                theirs / ours,
                at_least=target if peer == "Layer.clear_gradients" else 0,
            )


if __name__ == "__main__":
    main()
