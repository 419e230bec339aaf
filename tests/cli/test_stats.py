"""`inspect --stats`, against Python's exact arithmetic."""

import statistics
import tracemalloc
from fractions import Fraction

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

import hubdesc
from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from tests.building import flip, write

RANDOM = np.random.default_rng(0)
ARRAYS = {
    **{dtype: np.array([[0, 1], [2, 4]]).astype(dtype) for dtype in SAFETENSORS_CODES if "e8m0" not in dtype},
    "pieces": np.sort(RANDOM.normal(1e4, 0.01, 70_000)).astype("float32"),
    "half": np.float16([65504, 65504, -65504]),
    "huge": np.float64([1.7e308, 1.7e308, -1.7e308]),
    "tiny": np.float64([1e-320, 3e-320]),
    "close": np.int64([2**62, 2**62 + 1, 2**62 + 5]),
    "wide": np.int64([-(2**63), 2**63 - 1, 2**62]),
    "unsigned": np.uint64([2**64 - 1, 2**64 - 3]),
    "negative": np.int8([-128, 127, -3]),
    "constant": np.full(1000, 0.1, "float32"),
    "scalar": np.array(-0.0),
    "mixed": np.float32([*[np.nan] * 40_000, np.inf, -np.inf, 0, 3]),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_the_figures_are_right(run, tmp_path, name):
    array = ARRAYS[name].reshape(-1)
    exact = array.tolist() if array.dtype.kind in "biu" else array.astype(complex).real.tolist()
    values = [Fraction(value) for value in exact if abs(value) < float("inf")]
    write(tmp_path / "m", {name: ARRAYS[name]})
    found = run("inspect", tmp_path / "m", "--stats", "--json", "--html", tmp_path / "p.html").json["stats"][
        name
    ]
    assert (found["min"], found["max"]) == (min(values), max(values))
    assert found["mean"] == pytest.approx(float(statistics.mean(values)), rel=1e-12, abs=0)
    scale = max(map(abs, values)) or 1
    deviation = statistics.pvariance([value / scale for value in values]) ** 0.5 * scale
    assert found["std"] == pytest.approx(deviation, rel=1e-9, abs=0)
    assert found["zero_share"] == values.count(0) / array.size
    assert sum(found["histogram"]) == array.size - found["nan"] - found["inf"] == len(values)


def test_the_table(run, tmp_path):
    arrays = {
        "fc.weight": np.float32([[0, 1], [2, np.nan]]),
        "phase": np.complex64([3 + 4j, -1j]),
        "mask": np.array([True, False, False]),
        "empty": np.zeros((0, 3), "float32"),
        "lost": np.float32([np.inf]),
    }
    tied = {"alias": hubdesc.ParamSpec(shape=(2, 2))}
    write(tmp_path, arrays, specs=tied, ties={"alias": "fc.weight"})
    assert run("inspect", tmp_path, "--stats").lines[4:] == [
        "Tensor     Shape        Min  Max    Mean     Std  Zeros",
        "fc.weight  2×2            0    2       1  0.8165  25.0%  1 NaN",
        "phase      2 complex64    1    5       3       2     0%",
        "mask       3 bool         0    1  0.3333  0.4714  66.7%",
        "empty      0×3            -    -       -       -      -",
        "lost       1              -    -       -       -     0%  1 infinite",
    ]
    assert list(run("inspect", tmp_path, "--stats", "--select", "alias", "--json").json["stats"]) == [
        "fc.weight"
    ]
    assert run("inspect", tmp_path, "--stats", "--json").json["stats"]["empty"]["mean"] is None
    flip(next(tmp_path.glob("weights-*")), -1)
    assert run("inspect", tmp_path, "--stats", status=2).out == ""


def test_buffers_are_measured(run, tmp_path):
    variables = {"steps": hubdesc.VarSpec(shape=(2,), dtype="int64"), "inner": hubdesc.VarSpec()}
    hubdesc.pack(hubdesc.ModuleDesc(variables=variables), {"steps": np.int64([1, 3])}, tmp_path)
    assert run("inspect", tmp_path, "--stats", "--json").json["stats"]["steps"]["mean"] == 2


@pytest.mark.parametrize("command", [["inspect", "--stats"], ["verify", "--finite"]])
def test_one_tensor_is_in_memory_at_a_time(run, tmp_path, command):
    array = RANDOM.random(2**22, "float32").astype("float16")
    run(*command, write(tmp_path, dict.fromkeys("abc", array)))
    tracemalloc.start()
    try:
        run(*command, tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 1.25 * array.nbytes
    finally:
        tracemalloc.stop()
