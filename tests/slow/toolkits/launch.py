"""Runs an example in the toolkits' environment, and does to it what a test asks."""

import argparse
import os
import runpy
import signal
import sys
from pathlib import Path

from tests.slow.toolkits.offline import stay_on_loopback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("example")
parser.add_argument("folder", type=Path)
parser.add_argument("--seed", required=True)
parser.add_argument("--stop-after", type=int)
parser.add_argument("--signal", type=signal.Signals.__getitem__)
parser.add_argument("--other-augmentation", action="store_true")
arguments = parser.parse_args()
stay_on_loopback(arguments.folder / "hosts.txt")

import hubdesc  # noqa: E402

after_step = hubdesc.Checkpoints.after_step


def note_and_stop(run, step, **options):
    with (arguments.folder / "steps.txt").open("a") as file:
        print(step, file=file)
    after_step(run, step, **options)
    if step == arguments.stop_after:
        run.wait()  # so that the test knows which step is the last on the disk
        os.killpg(0, arguments.signal)  # the workers too, as a scheduler does


hubdesc.Checkpoints.after_step = note_and_stop
if arguments.other_augmentation:
    restore = hubdesc.ResumableLoader.set_state_dict
    hubdesc.ResumableLoader.set_state_dict = lambda self, state: restore(self, {**state, "seed": "other"})
sys.argv = [arguments.example, str(arguments.folder), "--seed", arguments.seed]
runpy.run_path(arguments.example, run_name="__main__")
