"""Fuzzes the compiled codec against the Python one, under the address and undefined-behaviour sanitizers.

Needs gcc on Linux. Run it from the root: python -m tests.slow.codec.sanitized [--cpu-minutes 30]
"""

import argparse
import importlib.util
import itertools
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

SOURCES = sorted(Path(__file__).parents[3].glob("hubdesc/values/c/*.c"))
FLAGS = "-shared -fPIC -g -O1 -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"


def build_and_run():
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/_compiled.abi3.so"
        include = sysconfig.get_path("include")
        subprocess.run(["gcc", *FLAGS.split(), "-isystem", include, *SOURCES, "-o", library], check=True)
        # Protobuf and NumPy are C++, whose runtime the sanitizer must find as it starts.
        runtimes = [
            subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so.6")
        ]
        environment = os.environ | {
            "LD_PRELOAD": " ".join(runtimes),
            "PYTHONMALLOC": "malloc",  # or the sanitizer would not see where small objects end
            "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",  # Python frees little as it exits
        }
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--library", library]
        return subprocess.run(command, env=environment).returncode


def fuzz(options):
    spec = importlib.util.spec_from_file_location("hubdesc.values._compiled", options.library)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    from tests.fuzz.two_codecs import compare_large, compare_once

    compare_large()
    cases, next_report = 0, time.monotonic() + 60
    for done, seed in enumerate(itertools.count(options.first_seed), 1):
        try:
            cases += compare_once(random.Random(seed))
        except Exception as error:
            raise AssertionError(f"FAILED at seed {seed}") from error
        minutes = time.process_time() / 60
        is_over = minutes >= options.cpu_minutes if options.cpu_minutes else done >= options.seeds
        if is_over or time.monotonic() > next_report:
            print(f"{minutes:.1f} CPU minutes, {cases:,} cases, up to seed {seed}: no difference", flush=True)
            next_report = time.monotonic() + 60
        if is_over:
            print("Finished.")
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--cpu-minutes", type=float, help="run for so long, instead of for --seeds")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.exit(fuzz(options) if options.library else build_and_run())
