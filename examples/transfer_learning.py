"""Prepare a ResNet-18 for transfer learning, store it, and train it on in a new process.

Prints how far each way of storing it ends from a run that was never interrupted.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import hubdesc

warnings.filterwarnings("ignore", "No ccache found|When training, we now always track")

import paddle  # noqa: E402

CLASSES, STEPS = 10, 10
ROUTES = ("hubdesc", "state dict")


def new_model() -> paddle.nn.Layer:
    return paddle.vision.models.resnet18(num_classes=CLASSES)


def load_imagenet_weights(model: paddle.nn.Layer) -> None:
    """All but the head, from timm's ResNet-18. Needs `pip install huggingface_hub`."""
    from huggingface_hub import hf_hub_download

    logging.disable(logging.INFO)  # Paddle turns on every library's request log
    weights = hubdesc.load(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights.restore(model, layout="torch", exclude="fc")


def prepare(model: paddle.nn.Layer) -> None:
    hubdesc.select(model, "conv1", "bn1", "layer1").set(trainable=False)
    hubdesc.select(model, "layer2", "layer3").set(learning_rate=0.1)
    hubdesc.select(model, "*.conv?.weight", "fc.weight").set(regularizer=paddle.regularizer.L2Decay(1e-4))
    hubdesc.select(model, "fc").set(learning_rate=2.0, need_clip=False)


def weights_of(model: paddle.nn.Layer) -> np.ndarray:
    """Without the batch-norm statistics, which move in every run."""
    named = model.named_parameters()
    return np.concatenate(
        [p.numpy().ravel() for name, p in named if not name.endswith(("_mean", "_variance"))]
    )


def train(model: paddle.nn.Layer) -> np.ndarray:
    clip = paddle.nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.Momentum(0.01, parameters=model.parameters(), grad_clip=clip)
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        images = paddle.to_tensor(rng.standard_normal((8, 3, 64, 64), np.float32))
        labels = paddle.to_tensor(rng.integers(0, CLASSES, 8))
        paddle.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.clear_grad()
    return weights_of(model)


def resume(folder: Path) -> None:
    """Runs in the new process, which knows nothing of `prepare`."""
    for route in ROUTES:
        model = new_model()
        if route == "hubdesc":
            hubdesc.load(folder / "module").restore(model)
        else:
            model.set_state_dict(paddle.load(str(folder / "state.pdparams")))
        np.save(folder / f"{route}.npy", train(model))


def compare(folder: Path, pretrained: bool) -> dict[str, float]:
    paddle.seed(0)
    model = new_model()
    if pretrained:
        load_imagenet_weights(model)
    prepare(model)
    hubdesc.save(model, folder / "module", info={"name": "resnet18-transfer", "version": "1.0"})
    paddle.save(model.state_dict(), str(folder / "state.pdparams"))
    start = weights_of(model)
    end = train(model)
    subprocess.run([sys.executable, __file__, "--resume", str(folder)], check=True)
    moved = np.linalg.norm(end - start)
    return {route: float(np.linalg.norm(np.load(folder / f"{route}.npy") - end) / moved) for route in ROUTES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", action="store_true", help="start from timm/resnet18.a1_in1k")
    parser.add_argument("--resume", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    paddle.set_device("cpu")  # GPU kernels do not repeat bit for bit
    if arguments.resume:
        resume(arguments.resume)
        return
    with tempfile.TemporaryDirectory() as folder:
        distances = compare(Path(folder), arguments.pretrained)
    print(f"Distance from the uninterrupted run after {STEPS} steps (1 = as far as that run moved):")
    for route, distance in distances.items():
        print(f"  {route:<12}{distance:.3g}")
    if distances["hubdesc"] != 0:
        raise SystemExit("The restored model did not train as the original did.")


if __name__ == "__main__":
    main()
