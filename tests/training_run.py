"""A run with dropout, shuffling, NumPy noise and two optimizers. `python -c` runs it in a process to kill."""

import hashlib
import os
import random

import numpy as np
import paddle
from paddle import nn

import hubdesc

STEPS = 12


def train(path, seed):
    """Returns a digest of the final weights."""
    for set_seed in (random.seed, np.random.seed, paddle.seed):
        set_seed(seed)
    model = nn.LayerDict(
        {
            "body": nn.Linear(4, 8),
            "g": nn.Sequential(nn.Dropout(0.3), nn.Linear(8, 8), nn.BatchNorm1D(8)),
            "d": nn.Linear(8, 1),
        }
    )
    hubdesc.select(model, "body").freeze()
    schedule = paddle.optimizer.lr.StepDecay(0.01, 3)
    optimizers = {
        "g": paddle.optimizer.Adam(schedule, parameters=model["g"].parameters()),
        "d": paddle.optimizer.Momentum(0.01, parameters=model["d"].parameters()),
    }
    rows = list(np.linspace(-1, 1, 80, dtype="float32").reshape(20, 4))
    batches = hubdesc.ResumableLoader(paddle.io.DataLoader(rows, batch_size=4, shuffle=True))
    with hubdesc.Checkpoints(
        path, model, optimizer=optimizers, state={"data": batches}, keep=2, best="min"
    ) as run:
        step = run.resume()
        while step < STEPS:
            for batch in batches:
                noise = paddle.to_tensor(np.random.rand(4, 4).astype("float32")) * random.random()
                loss = model["d"](model["g"](model["body"](batch + noise))).square().mean()
                loss.backward()
                for optimizer in optimizers.values():
                    optimizer.step()
                    optimizer.clear_grad()
                schedule.step()
                step += 1
                run.save(step, metric=loss)
                if step == STEPS:
                    break
    values = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.sha256(values).hexdigest(), run.steps, run.best_step


def die_at_change(count):
    """Ends the process, as a kill would, just before its count-th change to a folder's entries."""
    left = [count]

    def watching(change):
        def watched(*arguments, **options):
            left[0] -= 1
            if not left[0]:
                os._exit(9)
            return change(*arguments, **options)

        return watched

    for name in ("replace", "rename", "link", "unlink", "rmdir", "mkdir"):
        setattr(os, name, watching(getattr(os, name)))
