"""Run the named benchmarks, or all but the 8 GB one, each in a process of its own."""

import subprocess
import sys

USUAL = (
    "descriptors",
    "values",
    "modules",
    "weight_files",
    "pytorch",
    "inspecting",
    "checkpoints",
    "loader",
    "ranks",
    "transfers",
    "publishing",
    "scaling",
    "refusals",
    "start_up",
    "zero_grad",
    "graphs",
    "tracing",
    "fluid",
    "exports",
    "training_step",
    "serving",
)

for name in sys.argv[1:] or USUAL:
    python = "build/torch/bin/python" if name == "pytorch" else sys.executable
    subprocess.run([python, "-W", "ignore", "-m", f"benchmarks.{name}"], check=True)
