"""Train PaddleSeg's Fast-SCNN. Stop it at any time, and run it again to go on.

PaddleSeg's `train` function has no hooks, so this is a loop of the same parts.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import paddle
from paddleseg import datasets, models, transforms, utils
from paddleseg.core.train import loss_computation
from PIL import Image

import hubdesc


def make_loader(folder: Path) -> paddle.io.DataLoader:
    augmentation = [
        transforms.ResizeStepScaling(0.75, 1.5, 0.25),
        transforms.RandomPaddingCrop((64, 64)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomDistort(),
        transforms.Normalize(),
    ]
    dataset = datasets.Dataset("train", str(folder), augmentation, 2, train_path=str(folder / "train.txt"))
    sampler = paddle.io.DistributedBatchSampler(dataset, batch_size=4, shuffle=True, drop_last=True)
    return paddle.io.DataLoader(
        dataset, batch_sampler=sampler, num_workers=2, worker_init_fn=utils.worker_init_fn
    )


def train(folder: Path) -> None:
    model = models.FastSCNN(num_classes=2)
    average = copy.deepcopy(model)
    # PaddleSeg 2.8's own cross entropy does not run on Paddle 3.
    losses = {"types": [paddle.nn.CrossEntropyLoss(ignore_index=255, axis=1)] * 2, "coef": [1, 0.4]}
    schedule = paddle.optimizer.lr.PolynomialDecay(0.01, decay_steps=12, end_lr=0, power=0.9)
    optimizer = paddle.optimizer.Momentum(schedule, parameters=model.parameters(), weight_decay=4e-5)

    batches = hubdesc.ResumableLoader(make_loader(folder / "data"))
    state = {"data": batches, "ema": average}
    with hubdesc.Checkpoints(folder / "run", model, optimizer=optimizer, state=state, keep=2) as run:
        step = run.resume()
        for _ in batches.epochs(3):
            for batch in batches:
                labels = batch["label"].astype("int64")
                loss = sum(loss_computation(model(batch["img"]), labels, None, losses))
                loss.backward()
                optimizer.step()
                schedule.step()
                model.clear_gradients()
                step += 1
                utils.update_ema_model(average, model, step=step)
                utils.logger.info(f"step {step}, loss {float(loss):.4f}")
                run.after_step(step, every=3)
    paddle.save(model.state_dict(), str(folder / "model.pdparams"))
    paddle.save(average.state_dict(), str(folder / "ema_model.pdparams"))


def write_data(folder: Path) -> None:
    """Sixteen pictures of a red square on noise, each with its mask."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    for number in range(16):
        pixels = generator.integers(0, 128, (64, 64, 3), np.uint8)
        x, y, side = generator.integers(8, 32, 3)
        pixels[y : y + side, x : x + side, 0] = 255
        Image.fromarray(pixels).save(folder / f"{number}.png")
        Image.fromarray(pixels[..., 0] // 255).save(folder / f"{number}-mask.png")
    (folder / "train.txt").write_text("".join(f"{number}.png {number}-mask.png\n" for number in range(16)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data, the checkpoints and the trained weights")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paddle.set_device("cpu")  # GPU kernels do not repeat bit for bit
    utils.set_seed(arguments.seed)
    write_data(arguments.folder / "data")
    train(arguments.folder)
