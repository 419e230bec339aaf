"""Fine-tune a ResNet-18 with dropout and random augmentation, kill it while it saves, and resume it.

Prints how far each way of resuming ends from a run that was never interrupted.
"""

import argparse
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import hubdesc

warnings.filterwarnings("ignore", "No ccache found|When training, we now always track")

import paddle  # noqa: E402
from paddle.vision import transforms  # noqa: E402

CLASSES, STEPS, KILLED_AT = 10, 10, 4
ROUTES = ("hubdesc", "state dict")


class Images(paddle.io.Dataset):
    """Noise, which stands in for pictures. Each is cropped, flipped and tinted anew whenever it is read."""

    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(64),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.4, 0.4, 0.4),
            transforms.Transpose(),
            transforms.Normalize(127.5, 64),
        ]
    )

    def __len__(self) -> int:
        return 40

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        picture = Image.fromarray(np.random.default_rng(index).integers(0, 256, (96, 96, 3), np.uint8))
        return self.augment(picture).astype(np.float32), index % CLASSES


def load_imagenet_weights(model: paddle.nn.Layer) -> None:
    """All but the head, from timm's ResNet-18. Needs `pip install huggingface_hub`."""
    from huggingface_hub import hf_hub_download

    logging.disable(logging.INFO)  # Paddle turns on every library's request log
    weights = hubdesc.load(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights.restore(model, layout="torch", exclude="fc")


class Training:
    """What every process builds. A resuming one knows nothing of `prepare`, and has another seed."""

    def __init__(self, seed: int) -> None:
        paddle.seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        self.model = paddle.vision.models.resnet18(num_classes=CLASSES)
        self.model.fc = paddle.nn.Sequential(paddle.nn.Dropout(0.2), self.model.fc)
        clip = paddle.nn.ClipGradByGlobalNorm(1.0)
        self.optimizer = paddle.optimizer.Momentum(0.01, parameters=self.model.parameters(), grad_clip=clip)
        loader = paddle.io.DataLoader(Images(), batch_size=8, shuffle=True, num_workers=2)
        self.batches = hubdesc.ResumableLoader(loader)

    def prepare(self, pretrained: bool) -> None:
        model = self.model
        if pretrained:
            load_imagenet_weights(model)
        hubdesc.select(model, "conv1", "bn1", "layer1").freeze()
        hubdesc.select(model, "layer2", "layer3").set(learning_rate=0.1)
        hubdesc.select(model, "*.conv?.weight").set(regularizer=paddle.regularizer.L2Decay(1e-4))
        hubdesc.select(model, "fc").set(learning_rate=2.0, need_clip=False)

    def checkpoints(self, folder: Path) -> hubdesc.Checkpoints:
        state = {"data": self.batches}
        return hubdesc.Checkpoints(folder / "run", self.model, optimizer=self.optimizer, state=state, keep=2)

    def steps(self, step: int) -> Iterator[int]:
        """Train on from this step, and give the number of each that is done."""
        while step < STEPS:
            for images, labels in self.batches:
                paddle.nn.functional.cross_entropy(self.model(images), labels).backward()
                self.optimizer.step()
                self.optimizer.clear_grad()
                step += 1
                yield step
                if step == STEPS:
                    return

    def finish(self, step: int) -> np.ndarray:
        for _ in self.steps(step):
            pass
        return self.weights()

    def weights(self) -> np.ndarray:
        """Without the batch-norm statistics, which no optimizer moves."""
        named = self.model.named_parameters()
        return np.concatenate(
            [p.numpy().ravel() for name, p in named if not name.endswith(("_mean", "_variance"))]
        )


def start_and_die(folder: Path, pretrained: bool) -> None:
    training = Training(seed=0)
    training.prepare(pretrained)
    with training.checkpoints(folder) as run:
        for step in training.steps(run.resume()):
            if step == KILLED_AT:
                paddle.save(training.model.state_dict(), str(folder / "state.pdparams"))
            if step % 2 == 0:
                run.save(step)
            if step == KILLED_AT:  # while that checkpoint is being written in the background
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


def resume(folder: Path) -> None:
    training = Training(seed=1)
    with training.checkpoints(folder) as run:
        step = run.resume()
    print(f"Killed while saving step {KILLED_AT}, and resumed from step {step}.")
    np.save(folder / "hubdesc.npy", training.finish(step))

    training = Training(seed=1)
    training.model.set_state_dict(paddle.load(str(folder / "state.pdparams")))
    np.save(folder / "state dict.npy", training.finish(KILLED_AT))


def compare(folder: Path, pretrained: bool) -> dict[str, float]:
    training = Training(seed=0)
    training.prepare(pretrained)
    start, end = training.weights(), training.finish(0)
    command = [sys.executable, __file__, *sys.argv[1:]]
    subprocess.run([*command, "--start", str(folder)], check=False)
    subprocess.run([*command, "--resume", str(folder)], check=True)
    moved = np.linalg.norm(end - start)
    return {route: float(np.linalg.norm(np.load(folder / f"{route}.npy") - end) / moved) for route in ROUTES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", action="store_true", help="start from timm/resnet18.a1_in1k")
    parser.add_argument("--start", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--resume", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    paddle.set_device("cpu")  # GPU kernels do not repeat bit for bit
    if arguments.start:
        start_and_die(arguments.start, arguments.pretrained)
    elif arguments.resume:
        resume(arguments.resume)
    else:
        with tempfile.TemporaryDirectory() as folder:
            distances = compare(Path(folder), arguments.pretrained)
        print(f"Distance from the uninterrupted run after {STEPS} steps (1 = as far as that run moved):")
        for route, distance in distances.items():
            print(f"  {route:<12}{distance:.3g}")
        if distances["hubdesc"] != 0:
            raise SystemExit("The resumed run did not end where the uninterrupted one did.")


if __name__ == "__main__":
    main()
