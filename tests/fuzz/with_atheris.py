"""Fuzz one reader with coverage: `python -m tests.fuzz.with_atheris TARGET CORPUS -max_total_time=600`."""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hubdesc"]):
    from tests.fuzz.targets import TARGETS


def main(name, corpus, *options):
    target = TARGETS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["hubdesc"]):  # most readers are imported on first use
        seeds = target.seeds()
        for index, seed in enumerate(seeds):
            Path(corpus, f"seed-{index}").write_bytes(seed)
            target(seed)

    def mutate(data, max_size, seed):
        if seed % 2:  # most of a corpus is refused early, and so would its children be
            data = random.Random(seed).choice(seeds)
        if target.mutate and seed % 3:
            return target.mutate(data, random.Random(seed))[:max_size]
        return atheris.Mutate(data, max_size)

    def run(data):
        target(data)

    limits = ["-timeout=10", "-rss_limit_mb=2048", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], corpus, *limits, *options], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
