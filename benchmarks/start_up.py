"""`hubdesc inspect` on a ResNet-50, from start to exit, beside `import paddle`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable

import paddle

import hubdesc
from benchmarks.timing import race, report


def python(*arguments: str) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        hubdesc.save(paddle.vision.models.resnet50(), folder)
        times = race(
            {"inspect": python("-m", "hubdesc", "inspect", folder), "paddle": python("-c", "import paddle")}
        )
    report("hubdesc inspect", "time over import paddle", times["inspect"] / times["paddle"], at_most=0.333)


if __name__ == "__main__":
    main()
