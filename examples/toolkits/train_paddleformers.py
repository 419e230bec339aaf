"""Train a tiny Llama with PaddleFormers' Trainer. Stop it at any time, and run it again to go on."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddleformers.data import DefaultDataCollator
from paddleformers.trainer import Trainer, TrainerCallback, TrainerState, TrainingArguments
from paddleformers.transformers import LlamaConfig, LlamaForCausalLM

import hubdesc

STEPS, WORDS, WINDOW = 12, 64, 16


class Windows(paddle.io.Dataset):
    """A random window of each of sixteen generated documents."""

    documents = np.random.default_rng(0).integers(0, WORDS, (16, 100))

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        words = self.documents[index, np.random.randint(50) :]
        return {"input_ids": words[:WINDOW], "labels": words[1 : WINDOW + 1]}


class ResumableTrainer(Trainer):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.batches = hubdesc.ResumableLoader(super().get_train_dataloader())
        self.create_optimizer_and_scheduler(self.args.max_steps)

    def get_train_dataloader(self) -> hubdesc.ResumableLoader:
        return self.batches


class Checkpointing(TrainerCallback):
    def __init__(self, run: hubdesc.Checkpoints, batches: hubdesc.ResumableLoader, step: int) -> None:
        self.run, self.batches, self.first_step = run, batches, step

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        state.global_step = self.first_step

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        # The Trainer has just given the sampler its own count of epochs, which each process begins at 0.
        steps_in_epoch = len(self.batches) // args.gradient_accumulation_steps
        self.batches.batch_sampler.set_epoch(state.global_step // steps_in_epoch)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self.run.after_step(state.global_step, every=3)


def train(folder: Path, seed: int) -> None:
    settings = TrainingArguments(
        output_dir=str(folder),
        device="cpu",  # GPU kernels do not repeat bit for bit
        amp_master_grad=False,
        max_steps=STEPS,
        per_device_train_batch_size=4,
        dataloader_num_workers=2,
        learning_rate=0.003,
        warmup_steps=3,
        weight_decay=0.01,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    paddle.seed(seed)
    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        attention_dropout=0.1,
        fuse_rms_norm=False,  # the fused kernels are for GPUs
    )
    model = LlamaForCausalLM(config)
    collator = DefaultDataCollator(return_tensors="np")  # with tensors, the Trainer's workers crash
    trainer = ResumableTrainer(model=model, args=settings, train_dataset=Windows(), data_collator=collator)

    state = {"data": trainer.batches}
    with hubdesc.Checkpoints(folder / "run", model, optimizer=trainer.optimizer, state=state, keep=2) as run:
        step = run.resume()
        if step < STEPS:  # the Trainer would take one more step before it looked
            trainer.add_callback(Checkpointing(run, trainer.batches, step))
            trainer.train()
    paddle.save(model.state_dict(), str(folder / "model.pdparams"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoints and the trained weights")
    parser.add_argument("--seed", type=int, default=0, help="for the first weights")
    arguments = parser.parse_args()
    train(arguments.folder, arguments.seed)
