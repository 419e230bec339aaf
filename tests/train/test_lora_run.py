"""A LoRA run that is stopped, resumed from other seeds, and saved as an adapter."""

import numpy as np
import paddle
from paddle import io, nn

import hubdesc
from tests.train.optimizers.scenarios import weights

WIDTH = 256


class Rows(io.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return np.sin(np.arange(WIDTH, dtype="float32") * index)


class LoRA(nn.Layer):
    def __init__(self, linear):
        super().__init__()
        self.linear, self.drop = linear, nn.Dropout(0.3)
        self.lora_A = self.create_parameter([WIDTH, 1])
        self.lora_B = self.create_parameter([1, WIDTH], is_bias=True)

    def forward(self, x):
        return self.linear(x) + self.drop(x) @ self.lora_A @ self.lora_B


def tune(base, folder, seed, stop=None):
    paddle.seed(seed)
    np.random.seed(seed)
    model = LoRA(nn.Linear(WIDTH, WIDTH))
    hubdesc.load(base).restore(model.linear)
    hubdesc.select(model, "linear").freeze()
    optimizer = hubdesc.make_optimizer(paddle.optimizer.AdamW, model, parameters="lora_?")
    batches = hubdesc.ResumableLoader(io.DataLoader(Rows(), batch_size=4, shuffle=True))
    with hubdesc.Checkpoints(folder, model, optimizer=optimizer, state={"data": batches}) as run:
        step = run.resume()
        for _ in batches.epochs(2):
            for x in batches:
                model(x).square().mean().backward()
                optimizer.step()
                optimizer.clear_grad()
                step += 1
                run.save(step)
                if step == stop:
                    return model
    return model


def test_it_ends_as_the_uninterrupted_run_and_the_adapter_is_small(tmp_path):
    base = tmp_path / "base"
    hubdesc.save(nn.Linear(WIDTH, WIDTH), base)
    expected = weights(tune(base, tmp_path / "whole", seed=0))
    assert weights(tune(base, tmp_path / "run", seed=0, stop=2)) != expected
    model = tune(base, tmp_path / "run", seed=1)
    assert weights(model) == expected

    hubdesc.save(model, tmp_path / "adapter", base=base)
    assert sum(file.stat().st_size for file in (tmp_path / "adapter").iterdir()) < 4 * WIDTH**2 / 20
    served = LoRA(nn.Linear(WIDTH, WIDTH))
    hubdesc.load(tmp_path / "adapter", base=base).restore(served)
    assert weights(served) == expected
