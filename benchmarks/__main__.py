"""Run the named benchmarks, or all but the 8 GB one, each in a process of its own."""

import subprocess
import sys

USUAL = (
    "descriptors",
    "values",
    "modules",
    "weight_files",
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
)

for name in sys.argv[1:] or USUAL:
    subprocess.run([sys.executable, "-W", "ignore", "-m", f"benchmarks.{name}"], check=True)
