"""`inspect --stats` and `verify --finite` beside NumPy over safetensors, and a large module's page."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import safetensors

import hubdesc
from benchmarks.memory import extra_memory
from benchmarks.timing import race, report
from hubdesc.cli import showing

TENSOR_BYTES, TENSORS = 32 * 2**20, 8


def packed(path: Path, arrays: dict[str, np.ndarray]) -> str:
    params = {name: hubdesc.ParamSpec(shape=array.shape) for name, array in arrays.items()}
    hubdesc.pack(hubdesc.ModuleDesc(params=params), arrays, path)
    return str(path)


def inspect(path: str, **options: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        showing.inspect(path, **options)


def figures(folder: Path) -> None:
    array = np.random.default_rng(0).standard_normal(TENSOR_BYTES // 4, "float32")
    path = packed(folder / "large", {f"layer{n}.weight": array for n in range(TENSORS)})
    (file,) = Path(path).glob("*.safetensors")

    def by_numpy(dtype: str) -> None:
        with safetensors.safe_open(file, "np") as opened:
            for name in opened.keys():  # noqa: SIM118
                x = opened.get_tensor(name)
                x.min(), x.max(), x.mean(dtype=dtype), x.std(dtype=dtype), np.count_nonzero(x == 0)

    def finite_by_numpy() -> None:
        with safetensors.safe_open(file, "np") as opened:
            for name in opened.keys():  # noqa: SIM118
                np.isfinite(opened.get_tensor(name)).all()

    contenders = {
        "stats": lambda: inspect(path, stats=True),
        "float64": lambda: by_numpy("float64"),
        "float32": lambda: by_numpy("float32"),
        "finite": lambda: hubdesc.verify(path, finite=True),
        "isfinite": finite_by_numpy,
    }
    times, work = race(contenders, rounds=5), "inspect --stats, 256 MiB"
    report(work, "time over NumPy and safetensors, in float64", times["stats"] / times["float64"], at_most=1)
    report(work, "time over NumPy and safetensors, in float32", times["stats"] / times["float32"])
    report(
        work, "extra memory over one tensor", extra_memory(contenders["stats"]) / TENSOR_BYTES, at_most=1.2
    )
    report(work, "NumPy's extra memory over one tensor", extra_memory(contenders["float64"]) / TENSOR_BYTES)
    report(
        "verify --finite, 256 MiB",
        "time over NumPy, which checks no digest",
        times["finite"] / times["isfinite"],
    )


def pages(folder: Path) -> None:
    array, page = np.random.default_rng(0).standard_normal(256, "float32"), folder / "page.html"
    few, many = (
        packed(folder / str(count), {f"blocks.{n // 10}.fc{n % 10}.weight": array for n in range(count)})
        for count in (1_000, 10_000)
    )
    options = {"html": str(page), "overwrite": True}
    contenders = {
        "plain": lambda: inspect(many, **options),
        "few": lambda: inspect(few, stats=True, **options),
        "many": lambda: inspect(many, stats=True, **options),
    }
    times, work = race(contenders, rounds=3), "inspect --html, 10,000 parameters"
    report(work, "seconds", times["plain"])
    report(work, "seconds with --stats", times["many"])
    report(work, "time over 1,000 parameters, with --stats", times["many"] / times["few"], at_most=12)
    report(work, "MB with --stats", page.stat().st_size / 10**6)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        figures(Path(folder))
        pages(Path(folder))


if __name__ == "__main__":
    main()
