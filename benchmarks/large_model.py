"""Extra memory on 8 GB of weights, as a share of one shard. Needs 9 GB of memory and 25 GB of disk."""

import tempfile
from pathlib import Path

import hubdesc
from benchmarks.memory import extra_memory
from benchmarks.modules import MIB, model_of
from benchmarks.timing import report

SHARD = 2 * 10**9


def main() -> None:
    model = model_of(8 * 10**9 // MIB + 4)
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "module")
        steps = {
            "save": lambda: hubdesc.save(model, saved),
            "verify": lambda: hubdesc.load(saved),
            "convert to .zip": lambda: hubdesc.load(saved).save(Path(folder, "module.zip")),
            "convert to other shards": lambda: hubdesc.load(saved).save(
                saved, overwrite=True, max_shard_size=SHARD // 2
            ),
            "restore": lambda: hubdesc.load(saved).restore(model),
        }
        for name, step in steps.items():
            report(f"8 GB: {name}", "extra memory over one 2 GB shard", extra_memory(step) / SHARD, at_most=1)


if __name__ == "__main__":
    main()
