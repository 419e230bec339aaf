"""Train PP-YOLO Tiny with PaddleDetection's Trainer. Stop it at any time, and run it again to go on."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from PIL import Image
from ppdet.core.workspace import load_config
from ppdet.engine import Trainer, set_random_seed

import hubdesc


class CheckpointedBatches:
    """Takes the place of the Trainer's loader.

    A step is whole when the Trainer asks for the next batch. A callback would come too early,
    because the Trainer updates its average of the weights after `on_step_end`.
    """

    def __init__(self, batches: hubdesc.ResumableLoader, epochs: int, run: hubdesc.Checkpoints) -> None:
        self.batches, self.dataset, self.run = batches, batches.dataset, run
        self.step = run.resume()
        self.epochs = batches.epochs(epochs)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        next(self.epochs)  # so an epoch that was saved at its last batch comes again, for its snapshot
        for batch in self.batches:
            yield batch
            self.step += 1
            self.run.after_step(self.step, every=3)


def train(folder: Path) -> None:
    config = load_config(str(Path(__file__).with_name("ppyolo_tiny.yml")))
    config.TrainDataset["dataset_dir"] = str(folder / "data")
    config.save_dir = str(folder)
    trainer = Trainer(config)

    batches = hubdesc.ResumableLoader(trainer.loader.dataloader)
    state = {"data": batches, "ema": hubdesc.StateOf(trainer.ema, "step", "epoch", "state_dict", "_decay")}
    model, optimizer = trainer.model, trainer.optimizer
    with hubdesc.Checkpoints(folder / "run", model, optimizer=optimizer, state=state, keep=2) as run:
        trainer.loader = CheckpointedBatches(batches, config.epoch, run)
        trainer.start_epoch, _ = batches.position
        trainer.train()


def write_data(folder: Path) -> None:
    """Sixteen pictures of a red or a green square on noise, with COCO annotations."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    images, boxes = [], []
    for number in range(16):
        pixels = generator.integers(0, 128, (96, 96, 3), np.uint8)
        x, y, side = generator.integers(16, 48, 3).tolist()
        pixels[y : y + side, x : x + side, number % 2] = 255
        Image.fromarray(pixels).save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 96, "height": 96})
        box = {"bbox": [x, y, side, side], "area": side * side, "iscrowd": 0}
        boxes.append({"id": number, "image_id": number, "category_id": number % 2, **box})
    categories = [{"id": 0, "name": "red"}, {"id": 1, "name": "green"}]
    annotations = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(annotations))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data, the checkpoints and the trained weights")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paddle.set_device("cpu")  # GPU kernels do not repeat bit for bit
    set_random_seed(arguments.seed)
    write_data(arguments.folder / "data")
    train(arguments.folder)
