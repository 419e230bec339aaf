"""The runs in tests/data/loader-release-2. Release 2 wrote them, by running this file with that folder."""

import json
import random
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import io

import hubdesc

ROWS = [np.array([number]) for number in range(12)]


class OwnGenerator(io.Sampler):
    def __init__(self):
        self.generator = np.random.default_rng(np.random.randint(1000))

    def __len__(self):
        return len(ROWS)

    def __iter__(self):
        return iter(self.generator.permutation(len(ROWS)).tolist())


KINDS = {
    "shuffled": lambda: {"batch_size": 3, "shuffle": True},
    "workers": lambda: {"batch_size": 3, "shuffle": True, "num_workers": 2},
    "distributed": lambda: {"batch_sampler": io.DistributedBatchSampler(ROWS, 3, 1, 0, shuffle=True)},
    "generator": lambda: {"batch_sampler": io.BatchSampler(sampler=OwnGenerator(), batch_size=3)},
}


def rest_of_run(folder, options, *, save_at=6):
    """The batches after those of the step that is resumed or saved."""
    batches, rest = hubdesc.ResumableLoader(io.DataLoader(ROWS, **options)), []
    with hubdesc.Checkpoints(folder, paddle.nn.Identity(), state={"data": batches}) as run:
        step = run.resume()
        for _ in batches.epochs(4):
            for batch in batches:
                step += 1
                rest.append(batch.flatten().tolist())
                if step == save_at:
                    run.save(step)
                    rest.clear()
    return rest


if __name__ == "__main__":
    root, rests = Path(sys.argv[1]), {}
    for kind, options in KINDS.items():
        random.seed(0), np.random.seed(0), paddle.seed(0)
        rests[kind] = rest_of_run(root / kind, options())
    (root / "rests.json").write_text(json.dumps(rests) + "\n")
